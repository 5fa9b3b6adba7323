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
	// smallHolding is the part of the limit below which a client is never the one at fault.
	smallHolding = 256
	// minAbandonedAge is the least time that an ID must have been idle before it is forgotten to make room. Forgetting
	// it is fatal to a producer that still runs, and operators set producer.id.expiration.ms to minutes to save memory.
	minAbandonedAge = 24 * time.Hour
)

func weightOf(id string, s state) int64 {
	return 1 + int64(len(id)+len(s.partitions)*partitionBytes)/unitBytes
}

// checkRoom says whether t may take on weight. The error is retriable, since room comes back as transactions end and IDs expire.
func (m *machine) checkRoom(t *transaction, weight int64) error {
	if weight <= t.weight {
		return nil
	}
	if t.owner == (fairshare.Owner{}) {
		m.account.Add(t.owner, -t.weight)
		t.owner = m.c.memory.Owner(m.sender, t.id)
		m.account.Add(t.owner, t.weight)
	}
	total := m.c.opts.Config().MaxTransactionalIDs
	limit := fairshare.Limit{Total: total, Small: total / smallHolding}
	err := m.c.memory.Check(t.owner, weight-t.weight, limit)
	if errors.Is(err, fairshare.ErrFull) && m.expireAbandoned(t) {
		err = m.c.memory.Check(t.owner, weight-t.weight, limit)
	}
	if err == nil {
		return nil
	}
	err = protocol.Errorf(kerr.ThrottlingQuotaExceeded, "max.transactional.ids (%d) leaves no room: %v", total, err)
	m.c.refusals.Note(m.c.opts.Log, m.sender, err)
	return err
}

// expireAbandoned forgets the ID that has been idle longest, if its partitions have forgotten its producer too.
// Without this, IDs left behind by clients that have gone would keep new ones out for transactional.id.expiration.ms.
func (m *machine) expireAbandoned(spared *transaction) bool {
	var oldest *transaction
	for _, t := range m.transactions {
		if t != spared && t.idle() && (oldest == nil || t.updatedMs < oldest.updatedMs) {
			oldest = t
		}
	}
	cutoffMs := m.Clock().TrustedMs() - max(m.c.opts.Config().ProducerIDExpiration, minAbandonedAge).Milliseconds()
	return oldest != nil && oldest.updatedMs <= cutoffMs && m.forget(oldest)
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
