package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// addPartitionsToTxn serves versions 0 to 3 for producers, and 4 and 5 for other brokers.
func (h *Handlers) addPartitionsToTxn(ctx context.Context, _ *server.Request, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	if req.Version >= 4 {
		return h.Txns.AnswerChecks(ctx, req)
	}
	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	var partitions []protocol.TopicPartition
	for _, topic := range req.Topics {
		partitions = txn.AppendPartitions(partitions, topic.Topic, topic.Partitions)
	}
	partitions = txn.SortedSet(partitions)
	for _, topic := range req.Topics {
		if len(topic.Partitions) == 0 {
			resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic})
		}
	}
	producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	errs := h.Txns.AddPartitions(ctx, req.TransactionalID, producer, partitions, txn.AddByClient)
	for _, topic := range txn.ByTopic(partitions) {
		result := kmsg.NewAddPartitionsToTxnResponseTopic()
		result.Topic = topic.Topic
		for _, partition := range topic.Partitions {
			p := kmsg.NewAddPartitionsToTxnResponseTopicPartition()
			p.Partition, p.ErrorCode = partition, txnCode(errs[0], req.Version >= 2)
			result.Partitions, errs = append(result.Partitions, p), errs[1:]
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}
