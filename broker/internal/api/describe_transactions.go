package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// describeTransactions serves version 0.
func (h *Handlers) describeTransactions(ctx context.Context, _ *server.Request, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeTransactionsResponse)
	// A repeated ID is looked up once, so that its partitions are copied once.
	described := map[string]kmsg.DescribeTransactionsResponseTransactionState{}
	for _, id := range req.TransactionalIDs {
		if _, ok := described[id]; !ok {
			described[id] = h.describeTransaction(ctx, id)
		}
		resp.TransactionStates = append(resp.TransactionStates, described[id])
	}
	return resp
}

func (h *Handlers) describeTransaction(ctx context.Context, id string) kmsg.DescribeTransactionsResponseTransactionState {
	d, err := h.Txns.Describe(ctx, id)
	s := kmsg.NewDescribeTransactionsResponseTransactionState()
	s.TransactionalID, s.ErrorCode, s.State = id, protocol.Code(err), d.State
	s.ProducerID, s.ProducerEpoch, s.TimeoutMillis, s.StartTimestamp = d.Producer.ID, d.Producer.Epoch, d.TimeoutMs, d.StartMs
	for _, t := range txn.ByTopic(d.Partitions) {
		topic := kmsg.NewDescribeTransactionsResponseTransactionStateTopic()
		topic.Topic, topic.Partitions = t.Topic, t.Partitions
		s.Topics = append(s.Topics, topic)
	}
	return s
}
