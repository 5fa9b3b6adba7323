package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// leaveGroup serves v0-5. Version 3 names several members.
func (h *Handlers) leaveGroup(ctx context.Context, _ *server.Request, req *kmsg.LeaveGroupRequest) kmsg.Response {
	return h.Groups.LeaveGroup(ctx, req)
}
