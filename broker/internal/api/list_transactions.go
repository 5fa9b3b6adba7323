package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// listTransactions serves ListTransactions (KIP-664). v1 adds the filter by duration (KIP-994), and v2 that by pattern (KIP-1152).
func (h *Handlers) listTransactions(ctx context.Context, _ *server.Request, req *kmsg.ListTransactionsRequest) kmsg.Response {
	transactions, unknownStates, err := h.Txns.List(ctx, txn.Filter{
		States: req.StateFilters, ProducerIDs: req.ProducerIDFilters,
		OlderThanMs: req.DurationFilterMillis, Pattern: orEmpty(req.TransactionalIDPattern),
	})

	resp := &kmsg.ListTransactionsResponse{Version: req.Version, ErrorCode: protocol.Code(err), UnknownStateFilters: unknownStates}
	for _, found := range transactions {
		resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
			TransactionalID: found.TransactionalID, ProducerID: found.Producer.ID, TransactionState: found.State,
		})
	}
	return resp
}

// guardListTransactions leaves out the transactional IDs that the caller may not describe.
func (c caller) guardListTransactions(*kmsg.ListTransactionsRequest) verdict {
	isHidden := func(state kmsg.ListTransactionsResponseTransactionState) bool {
		return c.cannotDescribe(auth.TransactionalID(state.TransactionalID))
	}
	return amend(func(resp *kmsg.ListTransactionsResponse) {
		resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates, isHidden)
	})
}
