package api

import (
	"cmp"
	"context"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// describeQuorum serves DescribeQuorum (KIP-595), which presents the Raft log as Kafka's metadata partition. Raft counts
// entries from 1, so an index is also an exclusive end offset.
func (h *Handlers) describeQuorum(ctx context.Context, _ *server.Request, req *kmsg.DescribeQuorumRequest) kmsg.Response {
	// Kafka's messages are never null in this response.
	resp := &kmsg.DescribeQuorumResponse{Version: req.Version, ErrorMessage: new("")}
	if !asksForMetadataPartition(req) {
		resp.Topics = mapSlice(req.Topics, unknownQuorumTopic)
		return resp
	}

	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	status, err := h.Meta.Quorum(ctx)
	if err != nil {
		return failDescribeQuorum(req, controllerError(err))
	}

	partition := kmsg.DescribeQuorumResponseTopicPartition{
		ErrorMessage: new(""), LeaderID: status.LeaderID, LeaderEpoch: int32(status.Term), HighWatermark: int64(status.CommitIndex),
	}
	for _, member := range status.Members {
		if member.Voter {
			partition.CurrentVoters = append(partition.CurrentVoters, quorumReplica(member))
			resp.Nodes = append(resp.Nodes, quorumNode(member))
		} else {
			partition.Observers = append(partition.Observers, quorumReplica(member))
		}
	}
	partitions := []kmsg.DescribeQuorumResponseTopicPartition{partition}
	resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: controller.MetadataTopic, Partitions: partitions}}
	return resp
}

// asksForMetadataPartition reports whether the request names that partition and nothing else.
func asksForMetadataPartition(req *kmsg.DescribeQuorumRequest) bool {
	if len(req.Topics) != 1 {
		return false
	}
	topic := req.Topics[0]
	return topic.Topic == controller.MetadataTopic && len(topic.Partitions) == 1 && topic.Partitions[0].Partition == 0
}

func unknownQuorumTopic(topic kmsg.DescribeQuorumRequestTopic) kmsg.DescribeQuorumResponseTopic {
	result := kmsg.DescribeQuorumResponseTopic{Topic: topic.Topic}
	for _, asked := range topic.Partitions {
		result.Partitions = append(result.Partitions, kmsg.DescribeQuorumResponseTopicPartition{
			Partition: asked.Partition, ErrorCode: kerr.UnknownTopicOrPartition.Code,
			ErrorMessage: new("the only quorum is that of partition 0 of " + controller.MetadataTopic),
		})
	}
	return result
}

// quorumReplica gives -1 for whatever the leader does not know of the member yet.
func quorumReplica(member rpc.QuorumMember) kmsg.DescribeQuorumResponseTopicPartitionReplicaState {
	millis := func(t time.Time) int64 {
		if t.IsZero() {
			return -1
		}
		return t.UnixMilli()
	}
	return kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
		ReplicaID: member.ID, ReplicaDirectoryID: member.DirectoryID, LogEndOffset: cmp.Or(int64(member.LogEnd), -1),
		LastFetchTimestamp: millis(member.LastContact), LastCaughtUpTimestamp: millis(member.LastCaughtUp),
	}
}

// quorumNode lists the member's peer port. A lone broker has none.
func quorumNode(member rpc.QuorumMember) kmsg.DescribeQuorumResponseNode {
	node := kmsg.DescribeQuorumResponseNode{NodeID: member.ID}
	host, portText, _ := net.SplitHostPort(member.Addr)
	if port, err := strconv.ParseUint(portText, 10, 16); err == nil {
		node.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: "CONTROLLER", Host: host, Port: uint16(port)}}
	}
	return node
}

// guardDescribeQuorum requires Describe on the cluster.
func (c caller) guardDescribeQuorum(req *kmsg.DescribeQuorumRequest) verdict {
	return refuseIf(c.checkCluster(auth.Describe), req, failDescribeQuorum)
}

func failDescribeQuorum(req *kmsg.DescribeQuorumRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeQuorumResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}
