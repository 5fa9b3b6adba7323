package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
)

// endTxn serves versions 0 to 5. Version 5 is transaction.version 2: it bumps the epoch and returns the new one.
func (h *Handlers) endTxn(ctx context.Context, _ *server.Request, req *kmsg.EndTxnRequest) kmsg.Response {
	producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	next, err := h.Txns.End(ctx, req.TransactionalID, producer, req.Commit, req.Version >= 5)
	resp := req.ResponseKind().(*kmsg.EndTxnResponse)
	resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = txnCode(err, req.Version >= 2), next.ID, next.Epoch
	return resp
}
