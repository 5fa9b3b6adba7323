package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// deleteGroups serves v0-3.
func (h *Handlers) deleteGroups(ctx context.Context, _ *server.Request, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	return h.Groups.DeleteGroups(ctx, req)
}
