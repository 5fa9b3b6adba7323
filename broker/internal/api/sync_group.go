package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// syncGroup serves v0-5.
func (h *Handlers) syncGroup(ctx context.Context, r *server.Request, req *kmsg.SyncGroupRequest) kmsg.Response {
	return h.Groups.SyncGroup(withSender(ctx, r), req)
}
