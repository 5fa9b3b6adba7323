package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
)

// initProducerID serves versions 0 to 5. From 3 a producer names the identity that it holds, to have its epoch bumped.
func (h *Handlers) initProducerID(ctx context.Context, r *server.Request, req *kmsg.InitProducerIDRequest) kmsg.Response {
	held, granted := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, txn.NoProducer()
	var err error
	switch {
	case (held.ID == -1) != (held.Epoch == -1):
		err = kerr.InvalidRequest
	case req.TransactionalID == nil:
		granted, err = h.Txns.NewProducer(ctx)
	default:
		granted, err = h.Txns.InitProducer(withSender(ctx, r), *req.TransactionalID, held, req.TransactionTimeoutMillis)
	}
	resp := req.ResponseKind().(*kmsg.InitProducerIDResponse)
	resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = txnCode(err, req.Version >= 4), granted.ID, granted.Epoch
	return resp
}
