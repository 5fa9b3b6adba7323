package api

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// describeQuorum serves v0-2. Raft counts entries from 1, so an index is also an exclusive end offset.
func (h *Handlers) describeQuorum(ctx context.Context, _ *server.Request, req *kmsg.DescribeQuorumRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeQuorumResponse)
	resp.ErrorMessage = new(string) // Kafka's messages are never null here
	if len(req.Topics) != 1 || req.Topics[0].Topic != controller.MetadataTopic ||
		len(req.Topics[0].Partitions) != 1 || req.Topics[0].Partitions[0].Partition != 0 {
		for _, t := range req.Topics {
			topic := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.DescribeQuorumResponseTopicPartition{
					Partition: p.Partition, ErrorCode: kerr.UnknownTopicOrPartition.Code,
					ErrorMessage: kmsg.StringPtr("the only quorum is that of partition 0 of " + controller.MetadataTopic),
				})
			}
			resp.Topics = append(resp.Topics, topic)
		}
		return resp
	}
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	q, err := h.Meta.Quorum(ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = controller.Outcome(controllerError(err))
		return resp
	}
	p := kmsg.DescribeQuorumResponseTopicPartition{
		ErrorMessage: new(string), LeaderID: q.LeaderID, LeaderEpoch: int32(q.Term), HighWatermark: int64(q.CommitIndex),
	}
	for _, m := range q.Members {
		if m.Voter {
			p.CurrentVoters, resp.Nodes = append(p.CurrentVoters, quorumReplica(m)), append(resp.Nodes, quorumNode(m))
		} else {
			p.Observers = append(p.Observers, quorumReplica(m))
		}
	}
	resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: controller.MetadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{p}}}
	return resp
}

func quorumReplica(m rpc.QuorumMember) kmsg.DescribeQuorumResponseTopicPartitionReplicaState {
	millis := func(t time.Time) int64 {
		if t.IsZero() {
			return -1
		}
		return t.UnixMilli()
	}
	state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
		ReplicaID: m.ID, ReplicaDirectoryID: m.DirectoryID, LogEndOffset: int64(m.LogEnd),
		LastFetchTimestamp: millis(m.LastContact), LastCaughtUpTimestamp: millis(m.LastCaughtUp),
	}
	if m.LogEnd == 0 {
		state.LogEndOffset = -1
	}
	return state
}

// quorumNode lists the member's peer port. A lone broker has none.
func quorumNode(m rpc.QuorumMember) kmsg.DescribeQuorumResponseNode {
	node := kmsg.DescribeQuorumResponseNode{NodeID: m.ID}
	host, portText, _ := net.SplitHostPort(m.Addr)
	if port, err := strconv.ParseUint(portText, 10, 16); err == nil {
		node.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: "CONTROLLER", Host: host, Port: uint16(port)}}
	}
	return node
}
