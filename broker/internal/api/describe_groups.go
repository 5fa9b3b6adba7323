package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// describeGroups serves v0-6. Before version 6 an unknown group is only reported as Dead.
func (h *Handlers) describeGroups(ctx context.Context, _ *server.Request, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := h.Groups.DescribeGroups(ctx, req)
	for i := range resp.Groups {
		if g := &resp.Groups[i]; req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
			g.AuthorizedOperations = allGroupOperations
		}
	}
	return resp
}
