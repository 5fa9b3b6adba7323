package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// txnOffsetCommit serves v0-6. Version 5 adds the group's partition to the
// transaction, and 6 names topics by ID.
func (h *Handlers) txnOffsetCommit(ctx context.Context, r *server.Request, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	return h.Groups.TxnOffsetCommit(withSender(ctx, r), req)
}
