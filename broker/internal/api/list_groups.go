package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// listGroups serves v0-5.
func (h *Handlers) listGroups(ctx context.Context, _ *server.Request, req *kmsg.ListGroupsRequest) kmsg.Response {
	return h.Groups.ListGroups(ctx, req)
}
