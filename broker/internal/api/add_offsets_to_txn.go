package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
)

// addOffsetsToTxn serves versions 0 to 4. Only producers of the older transaction protocol send it.
func (h *Handlers) addOffsetsToTxn(ctx context.Context, _ *server.Request, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	err := h.Txns.AddOffsets(ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Group)
	resp := req.ResponseKind().(*kmsg.AddOffsetsToTxnResponse)
	resp.ErrorCode = txnCode(err, req.Version >= 2)
	return resp
}
