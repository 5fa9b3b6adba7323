package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// listTransactions serves versions 0 to 2. Version 1 adds the duration filter, and 2 the pattern.
func (h *Handlers) listTransactions(ctx context.Context, _ *server.Request, req *kmsg.ListTransactionsRequest) kmsg.Response {
	filter := txn.Filter{States: req.StateFilters, ProducerIDs: req.ProducerIDFilters, OlderThanMs: req.DurationFilterMillis}
	if req.TransactionalIDPattern != nil {
		filter.Pattern = *req.TransactionalIDPattern
	}
	found, unknownStates, err := h.Txns.List(ctx, filter)
	resp := req.ResponseKind().(*kmsg.ListTransactionsResponse)
	resp.ErrorCode, resp.UnknownStateFilters = protocol.Code(err), unknownStates
	for _, d := range found {
		s := kmsg.NewListTransactionsResponseTransactionState()
		s.TransactionalID, s.ProducerID, s.TransactionState = d.TransactionalID, d.Producer.ID, d.State
		resp.TransactionStates = append(resp.TransactionStates, s)
	}
	return resp
}
