package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// consumerGroupHeartbeat serves v0-1. Version 1 has regular expressions, and members make their own IDs.
func (h *Handlers) consumerGroupHeartbeat(ctx context.Context, r *server.Request, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	var visible func(string) bool
	if access := r.Access; access != nil {
		visible = func(topic string) bool { return access.Allows(auth.Describe, auth.Topic, topic) }
	}
	return h.Groups.ConsumerGroupHeartbeat(withSender(ctx, r), groupClient(r), visible, req)
}
