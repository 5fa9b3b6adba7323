package txn

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// verificationVersion is the version of AddPartitionsToTxn that brokers send each other. It can carry several transactions.
const verificationVersion = 5

// verification is what a partition's leader asks a coordinator before it takes a transaction's first write (KIP-890).
type verification struct {
	id         string
	producer   Producer
	partitions []protocol.TopicPartition
	mode       Mode
}

// Verify confirms with a transaction's coordinator that the partitions are in the producer's open transaction; with
// add, as in transaction.version 2, it puts them there. It returns one error or nil for each, as Produce reports it.
// The caller turns TRANSACTION_ABORTABLE into INVALID_TXN_STATE for request versions that do not know it.
func (c *Coordinator) Verify(
	ctx context.Context, id string, producerID int64, epoch int16, partitions []protocol.TopicPartition, add bool,
) []error {
	query := verification{id: id, producer: Producer{ID: producerID, Epoch: epoch}, partitions: partitions, mode: VerifyOnly}
	if add {
		query.mode = AddByBroker
	}
	errs := c.askCoordinator(ctx, query)
	for i, err := range errs {
		errs[i] = produceError(err, add)
	}
	return errs
}

// askCoordinator puts the question to the transaction's coordinator, on this broker or another.
func (c *Coordinator) askCoordinator(ctx context.Context, query verification) []error {
	tp := protocol.TopicPartition{Topic: systopic.Transactions, Partition: c.shards.Partition(query.id)}
	partition := partitionOf(c.images.Current(), tp)
	switch {
	case len(query.partitions) == 0:
		return nil
	case partition == nil || partition.Leader == image.NoLeader:
		return repeated(kerr.CoordinatorNotAvailable, len(query.partitions))
	case partition.Leader == c.opts.NodeID:
		return c.AddPartitions(ctx, query.id, query.producer, query.partitions, query.mode)
	}

	// The call can outlive this one, and with it the caller's buffers.
	query.id, query.partitions = strings.Clone(query.id), slices.Clone(query.partitions)
	call := c.peer(partition.Leader).verifications.Send(query, len(query.partitions))
	return call.Wait(ctx, c.images, func(img *image.Image) bool { return leaderChanged(img, tp, partition.LeaderEpoch) })
}

// produceError picks errors that every producer handles. NOT_ENOUGH_REPLICAS makes one retry without asking for metadata.
func produceError(err error, add bool) error {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.ProducerFenced:
		return kerr.InvalidProducerEpoch
	case kerr.ConcurrentTransactions:
		if add { // Only producers of transaction.version 2 know this code in a Produce response.
			return code
		}
	case kerr.NetworkException, kerr.OperationNotAttempted:
	case kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.NotCoordinator:
	default:
		return err
	}
	return protocol.Errorf(kerr.NotEnoughReplicas, "cannot verify that the partition is in the transaction: %s", code.Message)
}

// exchangeVerifications sends several verifications in one request, and returns one error or nil for each of their partitions.
func exchangeVerifications(ctx context.Context, client *protocol.Client, checks []verification) ([]error, error) {
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.Version = verificationVersion
	for _, query := range checks {
		out := kmsg.AddPartitionsToTxnRequestTransaction{
			TransactionalID: query.id, ProducerID: query.producer.ID, ProducerEpoch: query.producer.Epoch,
			VerifyOnly: query.mode == VerifyOnly,
		}
		for _, t := range ByTopic(query.partitions) {
			out.Topics = append(out.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: t.Topic, Partitions: t.Partitions})
		}
		req.Transactions = append(req.Transactions, out)
	}

	reply, err := client.Do(ctx, req)
	if err != nil {
		return nil, err
	}

	resp := reply.(*kmsg.AddPartitionsToTxnResponse)
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, err
	}
	if len(resp.Transactions) != len(checks) {
		return nil, errReplyShape
	}

	var errs []error
	for i, result := range resp.Transactions {
		var answered []protocol.TopicPartition
		for _, topic := range result.Topics {
			for _, p := range topic.Partitions {
				answered = append(answered, protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition})
				errs = append(errs, kerr.ErrorForCode(p.ErrorCode))
			}
		}
		if result.TransactionalID != checks[i].id || !slices.Equal(answered, checks[i].partitions) {
			return nil, errReplyShape
		}
	}
	return errs, nil
}

// AnswerChecks serves the AddPartitionsToTxn (version 4 and up) that another broker's Verify sends. The transactions
// are served side by side, as each may wait for its own shard, and answered in order.
func (c *Coordinator) AnswerChecks(ctx context.Context, req *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	if len(req.Transactions) > link.MaxRequestPartitions {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	}

	resp.Transactions = make([]kmsg.AddPartitionsToTxnResponseTransaction, len(req.Transactions))
	var wg sync.WaitGroup
	for i, in := range req.Transactions {
		answer := func() { resp.Transactions[i] = c.answerCheck(ctx, in) }
		if i < len(req.Transactions)-1 {
			wg.Go(answer)
		} else {
			answer()
		}
	}
	wg.Wait()
	return resp
}

func (c *Coordinator) answerCheck(
	ctx context.Context, in kmsg.AddPartitionsToTxnRequestTransaction,
) kmsg.AddPartitionsToTxnResponseTransaction {
	var partitions []protocol.TopicPartition
	for _, topic := range in.Topics {
		partitions = AppendPartitions(partitions, topic.Topic, topic.Partitions)
	}

	mode := AddByBroker
	if in.VerifyOnly {
		mode = VerifyOnly
	}

	errs := c.AddPartitions(ctx, in.TransactionalID, Producer{ID: in.ProducerID, Epoch: in.ProducerEpoch}, partitions, mode)
	out := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: in.TransactionalID}
	for _, topic := range in.Topics {
		result := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic.Topic}
		for _, partition := range topic.Partitions {
			result.Partitions = append(result.Partitions,
				kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: partition, ErrorCode: protocol.Code(errs[0])})
			errs = errs[1:]
		}
		out.Topics = append(out.Topics, result)
	}
	return out
}
