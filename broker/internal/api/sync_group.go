package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// syncGroup serves SyncGroup, which brings the leader's assignment to the members of a classic group.
func (h *Handlers) syncGroup(ctx context.Context, r *server.Request, req *kmsg.SyncGroupRequest) kmsg.Response {
	return h.Groups.SyncGroup(withSender(ctx, r), req)
}

// guardSyncGroup requires Read on the group.
func (c caller) guardSyncGroup(req *kmsg.SyncGroupRequest) verdict {
	if err := c.checkGroup(auth.Read, req.Group); err != nil {
		return refuse(&kmsg.SyncGroupResponse{ErrorCode: protocol.Code(err)})
	}
	return allow()
}
