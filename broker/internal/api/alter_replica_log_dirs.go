package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// alterReplicaLogDirs serves AlterReplicaLogDirs (KIP-113). A broker has one directory, so a replica is either there already
// or cannot be moved. As in Kafka, a partition that is named twice gets one answer, for the directory that came last.
func (h *Handlers) alterReplicaLogDirs(_ context.Context, _ *server.Request, req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterReplicaLogDirsResponse)
	topicAt, partitionAt := map[string]int{}, map[replica.Ref]int{}
	setResult := func(ref replica.Ref, err error) {
		if _, seen := topicAt[ref.Topic]; !seen {
			topicAt[ref.Topic] = len(resp.Topics)
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: ref.Topic})
		}
		topic := &resp.Topics[topicAt[ref.Topic]]
		if _, seen := partitionAt[ref]; !seen {
			partitionAt[ref] = len(topic.Partitions)
			topic.Partitions = append(topic.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: ref.Partition})
		}
		topic.Partitions[partitionAt[ref]].ErrorCode = protocol.Code(err)
	}

	for _, dir := range req.Dirs {
		for _, topic := range dir.Topics {
			for _, index := range topic.Partitions {
				ref := replica.Ref{Topic: topic.Topic, Partition: index}
				setResult(ref, h.checkReplicaIsIn(dir.Dir, ref))
			}
		}
	}
	return resp
}

func (h *Handlers) checkReplicaIsIn(dir string, ref replica.Ref) error {
	if dir != h.Config().LogDir {
		return kerr.LogDirNotFound
	}
	if h.Images.Current().Cordoned(h.NodeID) {
		return kerr.InvalidReplicaAssignment
	}
	_, err := h.Replicas.Lookup(ref)
	if errors.Is(err, kerr.NotLeaderForPartition) {
		// Kafka's tool asks again on this code, until the reassignment has brought the replica here.
		return kerr.ReplicaNotAvailable
	}
	return err
}

// guardAlterReplicaLogDirs requires Alter on the cluster.
func (c caller) guardAlterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest) verdict {
	return refuseIf(c.checkCluster(auth.Alter), req, failAlterReplicaLogDirs)
}

func failAlterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterReplicaLogDirsResponse)
	for _, dir := range req.Dirs {
		for _, topic := range dir.Topics {
			partitions := mapSlice(topic.Partitions, func(index int32) kmsg.AlterReplicaLogDirsResponseTopicPartition {
				return kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: protocol.Code(err)}
			})
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: topic.Topic, Partitions: partitions})
		}
	}
	return resp
}
