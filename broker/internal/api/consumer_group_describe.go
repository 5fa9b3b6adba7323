package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// consumerGroupDescribe serves v0-1.
func (h *Handlers) consumerGroupDescribe(ctx context.Context, _ *server.Request, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp := h.Groups.ConsumerGroupDescribe(ctx, req)
	for i := range resp.Groups {
		if g := &resp.Groups[i]; req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
			g.AuthorizedOperations = allGroupOperations
		}
	}
	return resp
}
