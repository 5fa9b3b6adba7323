package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// joinGroup serves JoinGroup, and waits for the group's rebalance. From v4 a new member first gets its ID, and then joins
// again with it (KIP-394).
func (h *Handlers) joinGroup(ctx context.Context, r *server.Request, req *kmsg.JoinGroupRequest) kmsg.Response {
	return h.Groups.JoinGroup(withSender(ctx, r), groupClient(r), req)
}

// guardJoinGroup requires Read on the group.
func (c caller) guardJoinGroup(req *kmsg.JoinGroupRequest) verdict {
	if err := c.checkGroup(auth.Read, req.Group); err != nil {
		return refuse(&kmsg.JoinGroupResponse{ErrorCode: protocol.Code(err), Generation: -1})
	}
	return allow()
}
