package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// createPartitions serves v0-3.
func (h *Handlers) createPartitions(ctx context.Context, _ *server.Request, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.CreatePartitionsResponse)
	var result kmsg.CreatePartitionsResponseTopic
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	for _, t := range req.Topics {
		result.Topic = t.Topic
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}
