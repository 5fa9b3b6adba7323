package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// shareGroupHeartbeat serves ShareGroupHeartbeat (KIP-932), by which a member joins a share group and stays in it.
func (h *Handlers) shareGroupHeartbeat(ctx context.Context, r *server.Request, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	return h.Groups.ShareGroupHeartbeat(withSender(ctx, r), groupClient(r), req)
}

// guardShareGroupHeartbeat requires Read on the group and Describe on each topic that the member names.
func (c caller) guardShareGroupHeartbeat(req *kmsg.ShareGroupHeartbeatRequest) verdict {
	if err := c.checkSubscription(req.GroupID, req.SubscribedTopicNames); err != nil {
		return refuse(&kmsg.ShareGroupHeartbeatResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return allow()
}
