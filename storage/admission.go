package storage

import (
	"fmt"
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// verification is a check with the transaction coordinator that is under way.
type verification struct {
	guard          Guard
	epoch          int16
	lowestSequence int32
	bumpsEpoch     bool
	startedMs      int64
}

// survives reports whether the check outlives a transactional batch. A marker
// that bumped the producer at most to the checked epoch ended an earlier transaction,
// so it says nothing about this one.
func (v verification) survives(b batch.Batch) bool {
	return b.Control() && v.bumpsEpoch && b.ProducerEpoch() <= v.epoch
}

// BeginVerification comes before asking the coordinator whether this partition
// is in the producer's transaction. There is no need to ask if the transaction
// is already open here.
func (l *Log) BeginVerification(pid int64, epoch int16, sequence int32, bumpsEpoch bool) (g Guard, needed bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.producers.byID[pid]; p != nil {
		if epoch < p.epoch {
			return 0, false, staleEpoch(p, epoch)
		}
		if epoch == p.epoch && p.txnFirstOffset >= 0 {
			return 0, false, nil
		}
	}
	v, ok := l.verifying[pid]
	switch {
	case !ok:
		v = verification{Guard(l.store.guards.Add(1)), epoch, sequence, bumpsEpoch, l.store.clock.NowMs()}
	case epoch > v.epoch:
		v.epoch, v.lowestSequence, v.bumpsEpoch = epoch, sequence, bumpsEpoch
	case epoch == v.epoch:
		v.lowestSequence = min(v.lowestSequence, sequence)
	}
	if l.verifying == nil {
		l.verifying = map[int64]verification{}
	}
	l.verifying[pid] = v
	return v.guard, true, nil
}

func staleEpoch(p *producer, epoch int16) error {
	return fmt.Errorf("%w: producer %d sent epoch %d, and its epoch is %d", ErrProducerEpoch, p.id, epoch, p.epoch)
}

// candidate is a producer's state as it will be once the batches accepted so
// far are written.
type candidate struct {
	producer
	check verification // zero if none
}

// admit decides whether a's batch may follow, and fills in a duplicate's results.
func (c *candidate) admit(a *Append, m marker, requireGuard bool) error {
	b := a.Batch
	if IsScheduleProducer(c.id) {
		return c.admitDelivery(a)
	}
	if b.Control() {
		return c.admitMarker(a, m)
	}
	epoch, open := b.ProducerEpoch(), c.txnFirstOffset >= 0
	if a.Origin == Client && epoch == c.epoch {
		for _, k := range c.batches[:c.count] {
			if k.firstSequence == b.BaseSequence() && k.lastSequence == b.LastSequence() {
				a.Duplicate, a.FirstOffset, a.EndOffset, a.LogAppendTime = true, k.firstOffset, k.endOffset(), k.timestamp
				return nil
			}
		}
	}
	if epoch < c.epoch {
		return staleEpoch(&c.producer, epoch)
	}
	begins := b.Transactional() && (!open || epoch != c.epoch)
	if begins && requireGuard && (a.Guard == 0 || a.Guard != c.check.guard) {
		return ErrUnverified
	}
	if a.Origin == Client {
		if want, ok := c.expectedSequence(epoch, b.BaseSequence()); !ok {
			return fmt.Errorf("%w: producer %d sent %d in epoch %d, and %d is next", ErrOutOfOrderSequence, c.id, b.BaseSequence(), epoch, want)
		}
	}
	if open && !b.Transactional() {
		return fmt.Errorf("%w: producer %d sent a plain batch inside a transaction", ErrInvalidTxnState, c.id)
	}
	return nil
}

func (c *candidate) expectedSequence(epoch int16, sequence int32) (want int32, ok bool) {
	switch {
	case c.check.bumpsEpoch && c.count == 0 && sequence != 0:
		return 0, false
	case c.check.guard != 0 && epoch == c.check.epoch && sequence > c.check.lowestSequence:
		return c.check.lowestSequence, false // an earlier batch was turned away, and will be retried
	case c.epoch < 0:
		return sequence, true // its state may have expired
	case epoch == c.epoch:
		want = (c.lastSequence() + 1) & math.MaxInt32
	}
	return want, sequence == want
}

func (c *candidate) admitMarker(a *Append, m marker) error {
	if a.Origin == Client || !m.present {
		return fmt.Errorf("%w: a control batch must be a coordinator's transaction marker", ErrBadBatch)
	}
	older := m.coordinatorEpoch < c.coordinatorEpoch
	if m.decision >= 0 && c.decision >= 0 && (older || m.coordinatorEpoch == c.coordinatorEpoch && m.decision <= c.decision) {
		a.Duplicate, a.FirstOffset, a.EndOffset = true, c.markerOffset, c.markerOffset+1
		return nil
	}
	// A marker that bumps the epoch, yet has the epoch of the open transaction,
	// is a late copy of the one that ended the transaction before.
	epoch := a.Batch.ProducerEpoch()
	late := a.TxnVersion >= 2 && epoch == c.epoch && c.txnFirstOffset >= 0 && epoch != math.MaxInt16
	if epoch < c.epoch || late {
		return staleEpoch(&c.producer, epoch)
	}
	if older {
		return fmt.Errorf("%w: the marker has %d, and producer %d has seen %d", ErrCoordinatorFenced, m.coordinatorEpoch, c.id, c.coordinatorEpoch)
	}
	return nil
}

func (c *candidate) accept(b batch.Batch, m marker) {
	c.apply(b, m, 0)
	if b.Transactional() && !c.check.survives(b) {
		c.check = verification{}
	}
}
