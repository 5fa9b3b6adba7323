package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// txnOffsetCommit serves TxnOffsetCommit. v5 adds the group's partition to the transaction by itself (KIP-890), and v6 names
// topics by ID.
func (h *Handlers) txnOffsetCommit(ctx context.Context, r *server.Request, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	return h.Groups.TxnOffsetCommit(withSender(ctx, r), req)
}

// guardTxnOffsetCommit requires Write on the transactional ID, and Read on the group and on each topic.
func (c caller) guardTxnOffsetCommit(req *kmsg.TxnOffsetCommitRequest) verdict {
	err := cmp.Or(c.checkTransactionalID(auth.Write, req.TransactionalID), c.checkGroup(auth.Read, req.Group))
	if err != nil {
		return refuse(&kmsg.TxnOffsetCommitResponse{Topics: failAll(req.Topics, err, failTxnOffsetCommitTopic)})
	}

	check := func(topic kmsg.TxnOffsetCommitRequestTopic) error {
		return c.checkTopicRef(auth.Read, req.Version >= 6, topic.Topic, topic.TopicID)
	}
	refused := removeDenied(&req.Topics, check, failTxnOffsetCommitTopic)
	return amend(func(resp *kmsg.TxnOffsetCommitResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failTxnOffsetCommitTopic(topic kmsg.TxnOffsetCommitRequestTopic, err error) kmsg.TxnOffsetCommitResponseTopic {
	result := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
	for _, asked := range topic.Partitions {
		result.Partitions = append(result.Partitions,
			kmsg.TxnOffsetCommitResponseTopicPartition{Partition: asked.Partition, ErrorCode: protocol.Code(err)})
	}
	return result
}
