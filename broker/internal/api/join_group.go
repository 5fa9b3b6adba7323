package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// joinGroup serves v0-9. From version 4 a new member first gets its ID, and joins again with it.
func (h *Handlers) joinGroup(ctx context.Context, r *server.Request, req *kmsg.JoinGroupRequest) kmsg.Response {
	return h.Groups.JoinGroup(withSender(ctx, r), groupClient(r), req)
}
