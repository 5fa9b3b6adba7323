package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// offsetDelete serves OffsetDelete (KIP-496), which deletes a group's offsets of topics that it does not read.
func (h *Handlers) offsetDelete(ctx context.Context, _ *server.Request, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	return h.Groups.OffsetDelete(ctx, req)
}

// guardOffsetDelete requires Delete on the group and Read on each topic.
func (c caller) guardOffsetDelete(req *kmsg.OffsetDeleteRequest) verdict {
	if err := c.checkGroup(auth.Delete, req.Group); err != nil {
		return refuse(&kmsg.OffsetDeleteResponse{ErrorCode: protocol.Code(err)})
	}

	check := func(topic kmsg.OffsetDeleteRequestTopic) error { return c.checkTopic(auth.Read, topic.Topic) }
	refused := removeDenied(&req.Topics, check, failOffsetDeleteTopic)
	return amend(func(resp *kmsg.OffsetDeleteResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failOffsetDeleteTopic(topic kmsg.OffsetDeleteRequestTopic, err error) kmsg.OffsetDeleteResponseTopic {
	partitions := mapSlice(topic.Partitions, func(asked kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
		return kmsg.OffsetDeleteResponseTopicPartition{Partition: asked.Partition, ErrorCode: protocol.Code(err)}
	})
	return kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic, Partitions: partitions}
}

func logOffsetDelete(changes changeLog, req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	for _, topic := range resp.Topics {
		for _, result := range topic.Partitions {
			changes.entry(resp.ErrorCode, result.ErrorCode).Str("group", req.Group).Str("topic", topic.Topic).
				Int32("partition", result.Partition).Msg("deleted a group's offset")
		}
	}
}
