package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// heartbeat serves Heartbeat, which keeps a member in its classic group and tells it of a rebalance.
func (h *Handlers) heartbeat(ctx context.Context, _ *server.Request, req *kmsg.HeartbeatRequest) kmsg.Response {
	return h.Groups.Heartbeat(ctx, req)
}

// guardHeartbeat requires Read on the group.
func (c caller) guardHeartbeat(req *kmsg.HeartbeatRequest) verdict {
	if err := c.checkGroup(auth.Read, req.Group); err != nil {
		return refuse(&kmsg.HeartbeatResponse{ErrorCode: protocol.Code(err)})
	}
	return allow()
}
