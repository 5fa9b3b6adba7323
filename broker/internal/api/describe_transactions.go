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

// describeTransactions serves DescribeTransactions (KIP-664).
func (h *Handlers) describeTransactions(ctx context.Context, _ *server.Request, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeTransactionsResponse)
	// A repeated ID is looked up once, so that its partitions are copied once.
	described := map[string]kmsg.DescribeTransactionsResponseTransactionState{}
	for _, id := range req.TransactionalIDs {
		if _, seen := described[id]; !seen {
			described[id] = h.describeTransaction(ctx, id)
		}
		resp.TransactionStates = append(resp.TransactionStates, described[id])
	}
	return resp
}

func (h *Handlers) describeTransaction(ctx context.Context, id string) kmsg.DescribeTransactionsResponseTransactionState {
	found, err := h.Txns.Describe(ctx, id)
	result := kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: id, ErrorCode: protocol.Code(err), State: found.State,
		ProducerID: found.Producer.ID, ProducerEpoch: found.Producer.Epoch, TimeoutMillis: found.TimeoutMs, StartTimestamp: found.StartMs,
	}
	for _, topic := range txn.ByTopic(found.Partitions) {
		result.Topics = append(result.Topics,
			kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	return result
}

// guardDescribeTransactions requires Describe on each transactional ID, and leaves out the topics that the caller may not describe.
func (c caller) guardDescribeTransactions(req *kmsg.DescribeTransactionsRequest) verdict {
	check := func(id string) error { return c.checkTransactionalID(auth.Describe, id) }
	refused := removeDenied(&req.TransactionalIDs, check, failDescribeTransaction)

	isHidden := func(topic kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
		return c.cannotDescribe(auth.Topic(topic.Topic))
	}
	return amend(func(resp *kmsg.DescribeTransactionsResponse) {
		for i, state := range resp.TransactionStates {
			// The results of a repeated ID share one list, which must not be filtered in place.
			resp.TransactionStates[i].Topics = slices.DeleteFunc(slices.Clone(state.Topics), isHidden)
		}
		resp.TransactionStates = append(resp.TransactionStates, refused...)
	})
}

func failDescribeTransaction(id string, err error) kmsg.DescribeTransactionsResponseTransactionState {
	return kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: protocol.Code(err)}
}
