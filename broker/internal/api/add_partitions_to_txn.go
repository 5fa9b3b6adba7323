package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/protocol"
)

// addPartitionsToTxn serves AddPartitionsToTxn. Producers send v0 to v3. Later versions are for brokers, which verify with them
// that a partition belongs to a transaction (KIP-890).
func (h *Handlers) addPartitionsToTxn(ctx context.Context, _ *server.Request, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	if req.Version >= 4 {
		return h.Txns.AnswerChecks(ctx, req)
	}

	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	var partitions []protocol.TopicPartition
	for _, topic := range req.Topics {
		partitions = txn.AppendPartitions(partitions, topic.Topic, topic.Partitions)
		if len(topic.Partitions) == 0 {
			resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic})
		}
	}
	partitions = txn.SortedSet(partitions)

	producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	errs := h.Txns.AddPartitions(ctx, req.TransactionalID, producer, partitions, txn.AddByClient)

	// There is one error for each partition, and grouping sorted partitions by topic keeps their order.
	for _, topic := range txn.ByTopic(partitions) {
		result := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			code := txnErrorCode(errs[0], req.Version >= 2)
			errs = errs[1:]
			result.Partitions = append(result.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

// guardAddPartitionsToTxn requires Write on the transactional ID and on every topic, and adds all the partitions or none. The
// versions for brokers require ClusterAction on the cluster.
func (c caller) guardAddPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest) verdict {
	if req.Version >= 4 {
		if err := c.checkCluster(auth.ClusterAction); err != nil {
			return refuse(&kmsg.AddPartitionsToTxnResponse{ErrorCode: protocol.Code(err)})
		}
		return allow()
	}

	idErr := c.checkTransactionalID(auth.Write, req.TransactionalID)
	topicErrs := mapSlice(req.Topics, func(topic kmsg.AddPartitionsToTxnRequestTopic) error {
		return c.checkTopic(auth.Write, topic.Topic)
	})
	if idErr == nil && cmp.Or(topicErrs...) == nil {
		return allow()
	}

	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	for i, topic := range req.Topics {
		code := protocol.Code(cmp.Or[error](idErr, topicErrs[i], kerr.OperationNotAttempted))
		partitions := mapSlice(topic.Partitions, func(index int32) kmsg.AddPartitionsToTxnResponseTopicPartition {
			return kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: code}
		})
		resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic, Partitions: partitions})
	}
	return refuse(resp)
}
