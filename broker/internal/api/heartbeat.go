package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// heartbeat serves v0-4.
func (h *Handlers) heartbeat(ctx context.Context, _ *server.Request, req *kmsg.HeartbeatRequest) kmsg.Response {
	return h.Groups.Heartbeat(ctx, req)
}
