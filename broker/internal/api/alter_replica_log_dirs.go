package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// alterReplicaLogDirs serves v1-2. A broker has one directory, so a replica is either there already or cannot be moved.
// As in Kafka, a partition that is named twice gets one answer, for the directory that came last.
func (h *Handlers) alterReplicaLogDirs(_ context.Context, _ *server.Request, req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterReplicaLogDirsResponse)
	topicAt := map[string]int{}
	partitionAt := map[replica.Ref]int{}
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			for _, index := range t.Partitions {
				if _, seen := topicAt[t.Topic]; !seen {
					topicAt[t.Topic] = len(resp.Topics)
					resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic})
				}
				topic := &resp.Topics[topicAt[t.Topic]]
				ref := replica.Ref{Topic: t.Topic, Partition: index}
				if _, seen := partitionAt[ref]; !seen {
					partitionAt[ref] = len(topic.Partitions)
					topic.Partitions = append(topic.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index})
				}
				topic.Partitions[partitionAt[ref]].ErrorCode = protocol.Code(h.checkReplicaIn(dir.Dir, ref))
			}
		}
	}
	return resp
}

func (h *Handlers) checkReplicaIn(dir string, ref replica.Ref) error {
	if dir != h.Config().LogDir {
		return kerr.LogDirNotFound
	}
	_, err := h.Replicas.Lookup(ref)
	if errors.Is(err, kerr.NotLeaderForPartition) {
		return kerr.ReplicaNotAvailable // Kafka's tool asks again on this, until the reassignment has brought the replica
	}
	return err
}
