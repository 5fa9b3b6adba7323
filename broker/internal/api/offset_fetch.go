package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// offsetFetch serves v1-10. Version 8 asks about several groups, and 10 names topics by ID.
func (h *Handlers) offsetFetch(ctx context.Context, _ *server.Request, req *kmsg.OffsetFetchRequest) kmsg.Response {
	return h.Groups.OffsetFetch(ctx, req)
}
