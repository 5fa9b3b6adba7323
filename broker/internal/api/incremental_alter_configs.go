package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// incrementalAlterConfigs serves v0-1.
func (h *Handlers) incrementalAlterConfigs(ctx context.Context, _ *server.Request, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	var result kmsg.IncrementalAlterConfigsResponseResource
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	for _, r := range req.Resources {
		result.ResourceType, result.ResourceName = r.ResourceType, r.ResourceName
		resp.Resources = append(resp.Resources, result)
	}
	return resp
}
