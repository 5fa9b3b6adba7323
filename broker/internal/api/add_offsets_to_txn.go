package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// addOffsetsToTxn serves AddOffsetsToTxn. Only producers of the transaction protocol from before KIP-890 send it.
func (h *Handlers) addOffsetsToTxn(ctx context.Context, _ *server.Request, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	err := h.Txns.AddOffsets(ctx, req.TransactionalID, producer, req.Group)
	return &kmsg.AddOffsetsToTxnResponse{Version: req.Version, ErrorCode: txnErrorCode(err, req.Version >= 2)}
}

// guardAddOffsetsToTxn requires Write on the transactional ID and Read on the group.
func (c caller) guardAddOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest) verdict {
	err := cmp.Or(c.checkTransactionalID(auth.Write, req.TransactionalID), c.checkGroup(auth.Read, req.Group))
	if err != nil {
		return refuse(&kmsg.AddOffsetsToTxnResponse{ErrorCode: protocol.Code(err)})
	}
	return allow()
}
