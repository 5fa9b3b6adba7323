package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// offsetDelete serves v0.
func (h *Handlers) offsetDelete(ctx context.Context, _ *server.Request, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	return h.Groups.OffsetDelete(ctx, req)
}
