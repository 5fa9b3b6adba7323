package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// offsetFetch serves v1-10. Version 8 asks about several groups, and 10 names topics by ID.
func (h *Handlers) offsetFetch(ctx context.Context, r *server.Request, req *kmsg.OffsetFetchRequest) kmsg.Response {
	// With an offset of a deleted topic, a consumer would skip the first records of the one that has taken its name.
	if !r.Peer && !h.catchUpWhileLive(ctx) {
		return nil
	}
	return h.Groups.OffsetFetch(ctx, req)
}
