package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// offsetCommit serves v2-10. Version 10 names topics by ID.
func (h *Handlers) offsetCommit(ctx context.Context, r *server.Request, req *kmsg.OffsetCommitRequest) kmsg.Response {
	return h.Groups.OffsetCommit(withSender(ctx, r), req)
}
