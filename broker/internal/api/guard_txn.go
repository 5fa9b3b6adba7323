package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
)

func mayInitProducerID(c caller, req *kmsg.InitProducerIDRequest) verdict {
	var err error
	if req.TransactionalID != nil {
		err = c.transaction(auth.Write, *req.TransactionalID)
	} else if !c.AllowsSome(auth.Write, auth.Topic) {
		err = c.cluster(auth.IdempotentWrite)
	}
	v := refuseIf(req, err)
	if resp, ok := v.refusal.(*kmsg.InitProducerIDResponse); ok {
		resp.ProducerID, resp.ProducerEpoch = -1, -1
	}
	return v
}

// mayAddPartitionsToTxn allows all the partitions or none.
func mayAddPartitionsToTxn(c caller, req *kmsg.AddPartitionsToTxnRequest) verdict {
	if req.Version >= 4 { // for brokers only
		return refuseIf(req, c.cluster(auth.ClusterAction))
	}
	denied := c.transaction(auth.Write, req.TransactionalID)
	if denied == nil && !slices.ContainsFunc(req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return !c.Allows(auth.Write, auth.Topic, t.Topic) }) {
		return verdict{}
	}
	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	resp.Topics = sift[kmsg.AddPartitionsToTxnResponseTopic](&req.Topics, func(t *kmsg.AddPartitionsToTxnRequestTopic) error {
		return cmp.Or[error](denied, c.topic(auth.Write, t.Topic), kerr.OperationNotAttempted)
	})
	return verdict{refusal: resp}
}

func mayAddOffsetsToTxn(c caller, req *kmsg.AddOffsetsToTxnRequest) verdict {
	return refuseIf(req, cmp.Or(c.transaction(auth.Write, req.TransactionalID), c.group(auth.Read, req.Group)))
}

func mayEndTxn(c caller, req *kmsg.EndTxnRequest) verdict {
	return refuseIf(req, c.transaction(auth.Write, req.TransactionalID))
}

func mayDescribeTransactions(c caller, req *kmsg.DescribeTransactionsRequest) verdict {
	v := refuseEach[kmsg.DescribeTransactionsResponseTransactionState](&req.TransactionalIDs, func(id *string) error {
		return c.transaction(auth.Describe, *id)
	})
	return amending(v, func(resp *kmsg.DescribeTransactionsResponse) {
		for i := range resp.TransactionStates {
			s := &resp.TransactionStates[i] // repeated IDs share their lists
			s.Topics = visible(c, auth.Topic, slices.Clone(s.Topics), func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) string { return t.Topic })
		}
	})
}

func mayListTransactions(c caller, _ *kmsg.ListTransactionsRequest) verdict {
	return amending(verdict{}, func(resp *kmsg.ListTransactionsResponse) {
		resp.TransactionStates = visible(c, auth.TransactionalID, resp.TransactionStates,
			func(s kmsg.ListTransactionsResponseTransactionState) string { return s.TransactionalID })
	})
}
