package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	// unitBytes is about what an idle transactional ID takes in memory. A long ID, or a transaction with many
	// partitions, counts against max.transactional.ids once more for each unitBytes.
	unitBytes      = 400
	partitionBytes = 40
	// A client that holds less than one part in smallHolding of the limit is never the one at fault.
	smallShareDivisor = 256
	// minAbandonedAge is the least time that an ID must have been idle before it is forgotten to make room. Forgetting
	// it is fatal to a producer that still runs, and operators set producer.id.expiration.ms to minutes to save memory.
	minAbandonedAge = 24 * time.Hour
)

// weightOf returns how many times a transactional ID in that state counts against max.transactional.ids.
func weightOf(id string, s state) int64 {
	return 1 + int64(len(id)+len(s.partitions)*partitionBytes)/unitBytes
}

// checkRoom checks that the transaction may grow to the given weight. Ending a transaction never adds weight, so it is never
// refused. The error is retriable, since room comes back as transactions end and IDs expire.
func (m *machine) checkRoom(txn *transaction, weight int64) error {
	if weight <= txn.weight {
		return nil
	}
	if txn.owner == (fairshare.Owner{}) {
		m.account.Add(txn.owner, -txn.weight)
		txn.owner = m.coordinator.memory.Owner(m.sender, txn.id)
		m.account.Add(txn.owner, txn.weight)
	}

	total := m.coordinator.opts.Config().MaxTransactionalIDs
	limit := fairshare.Limit{Total: total, Small: total / smallShareDivisor}
	err := m.coordinator.memory.Check(txn.owner, weight-txn.weight, limit)
	if errors.Is(err, fairshare.ErrFull) && m.expireAbandoned(txn) {
		err = m.coordinator.memory.Check(txn.owner, weight-txn.weight, limit)
	}
	if err == nil {
		return nil
	}

	err = protocol.Errorf(kerr.ThrottlingQuotaExceeded, "max.transactional.ids (%d) leaves no room: %v", total, err)
	m.coordinator.refusals.Note(m.coordinator.opts.Log, m.sender, err)
	return err
}

// expireAbandoned forgets the ID that has been idle longest, if its partitions have forgotten its producer too. A producer that
// comes back with it gets INVALID_PRODUCER_ID_MAPPING, as after any expiry, and so can add nothing to a transaction.
// Without this, IDs left behind by clients that have gone would keep new ones out for transactional.id.expiration.ms.
func (m *machine) expireAbandoned(except *transaction) bool {
	var oldest *transaction
	for _, t := range m.transactions {
		isOlder := oldest == nil || t.updatedMs < oldest.updatedMs
		if t != except && t.idle() && isOlder {
			oldest = t
		}
	}
	cutoffMs := m.Clock().TrustedMs() - max(m.coordinator.opts.Config().ProducerIDExpiration, minAbandonedAge).Milliseconds()
	return oldest != nil && oldest.updatedMs <= cutoffMs && m.deleteID(oldest)
}

func (m *machine) setWeight(t *transaction, weight int64) {
	if weight != t.weight {
		m.account.Add(t.owner, weight-t.weight)
		t.weight = weight
	}
}

// Usage returns how much of max.transactional.ids this broker uses.
func (c *Coordinator) Usage() fairshare.Usage {
	return fairshare.Usage{
		Setting: "max.transactional.ids", Used: c.memory.Used(), Limit: c.opts.Config().MaxTransactionalIDs, Refused: c.refusals.Count(),
	}
}
