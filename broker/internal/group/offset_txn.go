package group

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// TxnOffsetCommit stores offsets that take effect when the producer's transaction commits.
func (c *Coordinator) TxnOffsetCommit(ctx context.Context, req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	topics := make(topicList, len(req.Topics))
	for i, t := range req.Topics {
		topics[i] = topicEntry{t.Topic, t.TopicID, make([]partitionEntry, len(t.Partitions))}
		for j, p := range t.Partitions {
			topics[i].partitions[j] = partitionEntry{
				index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: orEmpty(p.Metadata),
			}
		}
	}

	op := commitOp{
		group: req.Group, memberID: req.MemberID, instanceID: req.InstanceID, generation: req.Generation,
		version: req.Version, image: c.runtime.Image(), retentionMs: -1,
		producer: &producer{id: req.ProducerID, epoch: req.ProducerEpoch},
	}
	var unknown topicList
	op.topics, unknown = topics.resolve(op.image, req.Version >= 6)
	if len(op.topics) > 0 {
		op.topics.fail(txnCommitError(c.commitInTransaction(ctx, req.TransactionalID, &op), req.Version))
	}

	resp := &kmsg.TxnOffsetCommitResponse{Version: req.Version}
	for _, t := range unknown.merge(op.topics) {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.name, TopicID: t.id}
		for _, p := range t.partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.index, ErrorCode: p.code})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// commitInTransaction first makes sure that the transaction is open and includes the shard's partition (KIP-890). Otherwise no
// marker might ever follow, and the offsets would stay pending for good. A marker that arrives between the check and the write
// voids the guard, and the log then refuses the write.
func (c *Coordinator) commitInTransaction(ctx context.Context, transactionalID string, op *commitOp) error {
	if op.group == "" {
		return kerr.InvalidGroupID
	}

	// From version 5 on, the producer sends no AddOffsetsToTxn, and this request adds the partition.
	sender, implicitAdd := op.producer, op.version >= 5
	var guarded *shard
	var unverified bool
	err := c.runtime.DoWithoutWait(ctx, c.runtime.Partition(op.group), func(s *shard) (err error) {
		guarded = s
		sender.guard, unverified, err = s.log().BeginVerification(sender.id, sender.epoch, -1, implicitAdd)
		return err
	})
	if err == nil && unverified {
		partitions := []protocol.TopicPartition{{Topic: systopic.Offsets, Partition: guarded.Partition()}}
		err = c.opts.Verify(ctx, transactionalID, sender.id, sender.epoch, partitions, implicitAdd)[0]
	}
	if err != nil {
		return err
	}

	return c.do(ctx, op.group, func(s *shard) error {
		if s != guarded { // The shard was loaded again, and the guard is that of its earlier log.
			return kerr.NotCoordinator
		}
		return op.apply(s)
	})
}

// txnCommitError picks the code that a client of that version understands.
func txnCommitError(err error, version int16) error {
	switch {
	case errors.Is(err, kerr.NotLeaderForPartition), errors.Is(err, kerr.KafkaStorageError):
		return kerr.NotCoordinator
	case errors.Is(err, kerr.NotEnoughReplicas), errors.Is(err, kerr.NetworkException), errors.Is(err, kerr.RequestTimedOut),
		errors.Is(err, kerr.CoordinatorLoadInProgress) && version < 2:
		return kerr.CoordinatorNotAvailable
	case errors.Is(err, kerr.TransactionAbortable) && version < 4:
		return kerr.InvalidTxnState
	}
	return err
}

// WriteMarker ends a transaction on a partition of __consumer_offsets and waits until that is committed.
// Its errors are a partition's, as for any other marker.
func (c *Coordinator) WriteMarker(ctx context.Context, m replica.Marker) error {
	err := c.runtime.Do(ctx, m.Partition, func(s *shard) error {
		if m.LeaderEpoch >= 0 && m.LeaderEpoch != s.Epoch() {
			return kerr.NotLeaderForPartition
		}
		a := storage.Append{
			Batch:  batch.BuildMarker(m.ProducerID, m.ProducerEpoch, m.CoordinatorEpoch, m.Commit, s.nowMs()),
			Origin: storage.Coordinator, TxnVersion: m.TxnVersion, Decision: m.Decision,
		}
		err := s.AppendMarker(&a)
		if err == nil && !a.Duplicate {
			s.ReplayMarker(m.ProducerID, m.Commit)
		}
		return err
	})

	unavailable := errors.Is(err, kerr.CoordinatorLoadInProgress) || errors.Is(err, kerr.CoordinatorNotAvailable)
	if unavailable || errors.Is(err, kerr.NotCoordinator) {
		return kerr.NotLeaderForPartition
	}
	return err
}
