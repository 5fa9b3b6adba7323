package txn

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const shareStateTopic = "__share_group_state"

// Mode says who names partitions of a transaction, and to what end.
type Mode int8

const (
	// AddByClient is the older protocol's explicit add.
	AddByClient Mode = iota
	// AddByBroker is the add that a write implies in transaction.version 2.
	AddByBroker
	// VerifyOnly is a broker's check of a write in the older protocol.
	VerifyOnly
)

// AddPartitions adds partitions to a producer's transaction, opening it if need be, or checks that they are in it.
// It returns one error or nil for each. An add is all or nothing.
func (c *Coordinator) AddPartitions(ctx context.Context, id string, p Producer, partitions []protocol.TopicPartition, mode Mode) []error {
	errs := make([]error, len(partitions))
	if !c.admit(ctx, partitions, mode, errs) {
		return errs
	}
	err := c.update(ctx, id, func(m *machine) error {
		switch mode {
		case VerifyOnly:
			return m.verify(id, p, partitions, errs)
		case AddByBroker:
			return m.add(id, p, partitions, bumpingVersion)
		}
		return m.add(id, p, partitions, 0)
	})
	if err != nil {
		return repeated(err, len(partitions))
	}
	return errs
}

// AddOffsets adds the partition that holds a group's offsets to a producer's transaction.
func (c *Coordinator) AddOffsets(ctx context.Context, id string, p Producer, group string) error {
	count := c.opts.Config().OffsetsTopicNumPartitions
	if topic := c.images.Current().Topic(systopic.Offsets); topic != nil {
		count = int32(len(topic.Partitions))
	}
	partitions := []protocol.TopicPartition{{Topic: systopic.Offsets, Partition: coord.PartitionFor(group, count)}}
	return c.update(ctx, id, func(m *machine) error { return m.add(id, p, partitions, 0) })
}

// admit reports whether all the partitions may be in a transaction, and fills errs if not.
func (c *Coordinator) admit(ctx context.Context, partitions []protocol.TopicPartition, mode Mode, errs []error) bool {
	allExist := func(img *image.Image) bool {
		return !slices.ContainsFunc(partitions, func(tp protocol.TopicPartition) bool { return partitionOf(img, tp) == nil })
	}
	if mode != AddByClient && !allExist(c.images.Current()) {
		// Their leader knows them, so this broker's image is probably a moment behind. If not, they are refused below.
		ctx, cancel := context.WithTimeout(ctx, completionWait)
		_, _ = c.images.Wait(ctx, allExist)
		cancel()
	}
	img, ok := c.images.Current(), true
	for i, tp := range partitions {
		switch {
		case tp.Topic == systopic.Transactions, tp.Topic == shareStateTopic, tp.Topic == systopic.Offsets && mode == AddByClient:
			errs[i], ok = kerr.TopicAuthorizationFailed, false
		case partitionOf(img, tp) == nil:
			errs[i], ok = kerr.UnknownTopicOrPartition, false
		default:
			errs[i] = kerr.OperationNotAttempted
		}
	}
	if ok {
		clear(errs)
	}
	return ok
}

// owned returns the transaction that a producer may write to.
func (m *machine) owned(id string, p Producer) (*transaction, error) {
	t, ok := m.transactions[id]
	switch {
	case ok && t.preparing() && p == t.successor():
		return nil, m.busy(t)
	case !ok || p.ID != t.ID:
		return nil, kerr.InvalidProducerIDMapping
	case p.Epoch != t.Epoch || p.Epoch > lastUsableEpoch:
		return nil, kerr.ProducerFenced
	}
	return t, nil
}

func (m *machine) add(id string, p Producer, partitions []protocol.TopicPartition, version int16) error {
	t, err := m.owned(id, p)
	if err != nil {
		return err
	}
	if t.status == ongoing && !slices.ContainsFunc(partitions, func(tp protocol.TopicPartition) bool { return !t.includes(tp) }) {
		return nil
	}
	return m.write(t, t.added(partitions, version, m.Clock().NowMs()))
}

func (m *machine) verify(id string, p Producer, partitions []protocol.TopicPartition, errs []error) error {
	t, err := m.owned(id, p)
	if err != nil {
		// A write that meets a decided transaction is late. Waiting could only let it into the next one.
		return kerr.ErrorForCode(protocol.Code(err))
	}
	for i, tp := range partitions {
		if !t.includes(tp) {
			errs[i] = kerr.TransactionAbortable
		}
	}
	return nil
}

// partitionOf returns nil for a partition that does not exist.
func partitionOf(img *image.Image, tp protocol.TopicPartition) *image.Partition {
	if topic := img.Topic(tp.Topic); topic != nil {
		return topic.Partition(tp.Partition)
	}
	return nil
}

func repeated(err error, n int) []error { return slices.Repeat([]error{err}, n) }
