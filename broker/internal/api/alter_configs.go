package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// alterConfigs serves v0-2.
func (h *Handlers) alterConfigs(ctx context.Context, _ *server.Request, req *kmsg.AlterConfigsRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.AlterConfigsResponse)
	var result kmsg.AlterConfigsResponseResource
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	for _, r := range req.Resources {
		result.ResourceType, result.ResourceName = r.ResourceType, r.ResourceName
		resp.Resources = append(resp.Resources, result)
	}
	return resp
}
