package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// endTxn serves EndTxn, which commits or aborts a transaction. v5 also bumps the epoch and returns the new one (KIP-890).
func (h *Handlers) endTxn(ctx context.Context, _ *server.Request, req *kmsg.EndTxnRequest) kmsg.Response {
	producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	bumpEpoch := req.Version >= 5
	next, err := h.Txns.End(ctx, req.TransactionalID, producer, req.Commit, bumpEpoch)
	return &kmsg.EndTxnResponse{
		Version: req.Version, ErrorCode: txnErrorCode(err, req.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch,
	}
}

// guardEndTxn requires Write on the transactional ID.
func (c caller) guardEndTxn(req *kmsg.EndTxnRequest) verdict {
	if err := c.checkTransactionalID(auth.Write, req.TransactionalID); err != nil {
		return refuse(&kmsg.EndTxnResponse{ErrorCode: protocol.Code(err), ProducerID: -1, ProducerEpoch: -1})
	}
	return allow()
}
