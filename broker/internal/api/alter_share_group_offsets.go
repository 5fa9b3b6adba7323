package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// alterShareOffsets serves AlterShareGroupOffsets (KIP-932), which sets where an empty share group starts to read.
func (h *Handlers) alterShareOffsets(ctx context.Context, r *server.Request, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	return h.Groups.AlterShareGroupOffsets(withSender(ctx, r), req)
}

// guardAlterShareOffsets requires Read on the group and on each topic.
func (c caller) guardAlterShareOffsets(req *kmsg.AlterShareGroupOffsetsRequest) verdict {
	if err := c.checkGroup(auth.Read, req.GroupID); err != nil {
		return refuse(&kmsg.AlterShareGroupOffsetsResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}

	check := func(topic kmsg.AlterShareGroupOffsetsRequestTopic) error { return c.checkTopic(auth.Read, topic.Topic) }
	refused := removeDenied(&req.Topics, check, failAlterShareOffsetsTopic)
	return amend(func(resp *kmsg.AlterShareGroupOffsetsResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failAlterShareOffsetsTopic(topic kmsg.AlterShareGroupOffsetsRequestTopic, err error) kmsg.AlterShareGroupOffsetsResponseTopic {
	code, message := codeAndMessage(err)
	result := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: topic.Topic}
	for _, asked := range topic.Partitions {
		result.Partitions = append(result.Partitions,
			kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: asked.Partition, ErrorCode: code, ErrorMessage: message})
	}
	return result
}

func logAlterShareOffsets(changes changeLog, req *kmsg.AlterShareGroupOffsetsRequest, resp *kmsg.AlterShareGroupOffsetsResponse) {
	codes := map[topicPartition]int16{}
	for _, topic := range resp.Topics {
		for _, result := range topic.Partitions {
			codes[topicPartition{topic.Topic, result.Partition}] = result.ErrorCode
		}
	}

	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			code := codes[topicPartition{topic.Topic, asked.Partition}]
			changes.entry(resp.ErrorCode, code).Str("group", req.GroupID).Str("topic", topic.Topic).
				Int32("partition", asked.Partition).Int64("offset", asked.StartOffset).Msg("set a share group's offset")
		}
	}
}
