package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// deleteTopics serves v0-6. Kafka dropped v0, but older releases of kafka-go send it.
func (h *Handlers) deleteTopics(ctx context.Context, _ *server.Request, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	var result kmsg.DeleteTopicsResponseTopic
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	for _, name := range req.TopicNames {
		result.Topic = &name
		resp.Topics = append(resp.Topics, result)
	}
	for _, t := range req.Topics {
		result.Topic, result.TopicID = t.Topic, t.TopicID
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}
