package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// OffsetForLeaderEpoch v2-4. Consumers use it to detect truncation; followers
// learn of divergence from Fetch.

func (h *Handlers) offsetForLeaderEpoch(_ context.Context, _ *server.Request, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, t := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			reply := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: asked.Partition, LeaderEpoch: -1, EndOffset: -1}
			p, err := h.Replicas.Lookup(replica.Ref{Topic: t.Topic, Partition: asked.Partition})
			if err == nil {
				reply.LeaderEpoch, reply.EndOffset, err = p.EndOfEpoch(asked.CurrentLeaderEpoch, asked.LeaderEpoch)
			}
			reply.ErrorCode = protocol.Code(err)
			topic.Partitions = append(topic.Partitions, reply)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
