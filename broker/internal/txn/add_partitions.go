package txn

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// shareStateTopic does not exist in Klamm. It is refused all the same, as Kafka refuses its internal topics.
const shareStateTopic = "__share_group_state"

// Mode says who names partitions of a transaction, and to what end.
type Mode int8

const (
	// AddByClient is the older protocol's explicit add.
	AddByClient Mode = iota
	// AddByBroker is the add that a write implies in transaction.version 2 (KIP-890, part 2).
	AddByBroker
	// VerifyOnly is a broker's check of a write in the older protocol (KIP-890, part 1).
	VerifyOnly
)

// AddPartitions adds partitions to a producer's transaction, opening it if need be, or checks that they are in it.
// It returns one error or nil for each. An add is all or nothing.
func (c *Coordinator) AddPartitions(
	ctx context.Context, id string, producer Producer, partitions []protocol.TopicPartition, mode Mode,
) []error {
	errs := make([]error, len(partitions))
	if !c.validatePartitions(ctx, partitions, mode, errs) {
		return errs
	}

	err := c.update(ctx, id, func(m *machine) error {
		switch mode {
		case VerifyOnly:
			return m.verify(id, producer, partitions, errs)
		case AddByBroker:
			return m.add(id, producer, partitions, bumpingVersion)
		}
		return m.add(id, producer, partitions, 0)
	})
	if err != nil {
		return repeated(err, len(partitions))
	}
	return errs
}

// AddOffsets adds the partition that holds a group's offsets to a producer's transaction.
func (c *Coordinator) AddOffsets(ctx context.Context, id string, producer Producer, group string) error {
	count := c.opts.Config().OffsetsTopicNumPartitions
	if topic := c.images.Current().Topic(systopic.Offsets); topic != nil {
		count = int32(len(topic.Partitions))
	}
	partitions := []protocol.TopicPartition{{Topic: systopic.Offsets, Partition: coord.PartitionFor(group, count)}}
	return c.update(ctx, id, func(m *machine) error { return m.add(id, producer, partitions, 0) })
}

// validatePartitions reports whether all the partitions exist and may be in a transaction. If not, it puts an error for each
// in errs.
func (c *Coordinator) validatePartitions(ctx context.Context, partitions []protocol.TopicPartition, mode Mode, errs []error) bool {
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
		// The only system topic that can be in a transaction is __consumer_offsets. A client adds a partition of it only through
		// AddOffsets, where the group's ACL is checked.
		offsetsByBroker := tp.Topic == systopic.Offsets && mode != AddByClient
		switch {
		case systopic.Is(tp.Topic) && !offsetsByBroker, tp.Topic == shareStateTopic:
			errs[i], ok = kerr.TopicAuthorizationFailed, false
		case partitionOf(img, tp) == nil:
			errs[i], ok = kerr.UnknownTopicOrPartition, false
		case tp.Topic == config.SchemasTopic && config.IsSchemaStore(img.Topic(tp.Topic).Configs):
			errs[i], ok = kerr.TopicAuthorizationFailed, false
		default:
			errs[i] = kerr.OperationNotAttempted
		}
	}
	if ok {
		clear(errs)
	}
	return ok
}

// validateProducer returns the transaction if the producer is its current owner. One that has ended its last transaction, and
// is back before the markers are written, must wait.
func (m *machine) validateProducer(id string, producer Producer) (*transaction, error) {
	txn, ok := m.transactions[id]
	switch {
	case ok && txn.preparing() && producer == txn.successor():
		return nil, m.busyError(txn)
	case !ok || producer.ID != txn.ID:
		return nil, kerr.InvalidProducerIDMapping
	case producer.Epoch != txn.Epoch || producer.Epoch > lastUsableEpoch:
		return nil, kerr.ProducerFenced
	}
	return txn, nil
}

// add opens the transaction if need be, and puts the partitions in it. A repeated add writes nothing.
func (m *machine) add(id string, p Producer, partitions []protocol.TopicPartition, version int16) error {
	txn, err := m.validateProducer(id, p)
	if err != nil {
		return err
	}
	anyNew := slices.ContainsFunc(partitions, func(tp protocol.TopicPartition) bool { return !txn.includes(tp) })
	if txn.status == ongoing && !anyNew {
		return nil
	}
	return m.write(txn, txn.afterAdd(partitions, version, m.Clock().NowMs()))
}

// verify puts an error in errs for each partition that is not in the open transaction. No marker would ever follow a write there,
// and it would hold back read_committed consumers for good: the hanging transaction of KIP-890.
func (m *machine) verify(id string, p Producer, partitions []protocol.TopicPartition, errs []error) error {
	txn, err := m.validateProducer(id, p)
	if err != nil {
		// A write that meets a decided transaction is late. Waiting could only let it into the next one, so a busyError
		// is reduced to its code.
		return kerr.ErrorForCode(protocol.Code(err))
	}
	for i, tp := range partitions {
		if !txn.includes(tp) {
			errs[i] = kerr.TransactionAbortable
		}
	}
	return nil
}

func repeated(err error, n int) []error { return slices.Repeat([]error{err}, n) }
