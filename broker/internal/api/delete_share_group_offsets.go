package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// deleteShareOffsets serves DeleteShareGroupOffsets (KIP-932), which makes an empty share group forget some topics.
func (h *Handlers) deleteShareOffsets(ctx context.Context, _ *server.Request, req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	return h.Groups.DeleteShareGroupOffsets(ctx, req)
}

// guardDeleteShareOffsets requires Delete on the group and Read on each topic.
func (c caller) guardDeleteShareOffsets(req *kmsg.DeleteShareGroupOffsetsRequest) verdict {
	if err := c.checkGroup(auth.Delete, req.GroupID); err != nil {
		return refuse(&kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}

	check := func(topic kmsg.DeleteShareGroupOffsetsRequestTopic) error {
		return c.checkTopic(auth.Read, topic.Topic)
	}
	refused := removeDenied(&req.Topics, check, failDeleteShareOffsetsTopic)
	return amend(func(resp *kmsg.DeleteShareGroupOffsetsResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failDeleteShareOffsetsTopic(topic kmsg.DeleteShareGroupOffsetsRequestTopic, err error) kmsg.DeleteShareGroupOffsetsResponseTopic {
	return kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: topic.Topic, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}

func logDeleteShareOffsets(changes changeLog, req *kmsg.DeleteShareGroupOffsetsRequest, resp *kmsg.DeleteShareGroupOffsetsResponse) {
	results := indexBy(resp.Topics, func(result kmsg.DeleteShareGroupOffsetsResponseTopic) string { return result.Topic })
	for _, topic := range req.Topics {
		changes.entry(resp.ErrorCode, results[topic.Topic].ErrorCode).Str("group", req.GroupID).Str("topic", topic.Topic).
			Msg("deleted a share group's offsets")
	}
}
