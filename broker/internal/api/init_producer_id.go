package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// initProducerID serves InitProducerId (KIP-98). From v3 a producer can name the ID and the epoch that it holds, to have that
// epoch bumped (KIP-360).
func (h *Handlers) initProducerID(ctx context.Context, r *server.Request, req *kmsg.InitProducerIDRequest) kmsg.Response {
	held := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	hasID, hasEpoch := held.ID != -1, held.Epoch != -1

	granted := txn.NoProducer()
	var err error
	switch {
	case hasID != hasEpoch:
		err = kerr.InvalidRequest
	case req.TransactionalID == nil:
		granted, err = h.Txns.NewProducer(ctx)
	default:
		granted, err = h.Txns.InitProducer(withSender(ctx, r), *req.TransactionalID, held, req.TransactionTimeoutMillis)
	}

	return &kmsg.InitProducerIDResponse{
		Version: req.Version, ErrorCode: txnErrorCode(err, req.Version >= 4), ProducerID: granted.ID, ProducerEpoch: granted.Epoch,
	}
}

// guardInitProducerID requires Write on the transactional ID. A producer without one needs Write on some topic (KIP-679), or
// IdempotentWrite on the cluster.
func (c caller) guardInitProducerID(req *kmsg.InitProducerIDRequest) verdict {
	var err error
	if req.TransactionalID != nil {
		err = c.checkTransactionalID(auth.Write, *req.TransactionalID)
	} else if !c.Allows(auth.Write, auth.AnyTopic()) {
		err = c.checkCluster(auth.IdempotentWrite)
	}

	if err != nil {
		return refuse(&kmsg.InitProducerIDResponse{ErrorCode: protocol.Code(err), ProducerID: -1, ProducerEpoch: -1})
	}
	return allow()
}
