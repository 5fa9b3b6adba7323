package producer

import (
	"maps"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// Before a transaction's first batch on a partition is written, the leader asks the coordinator whether the partition is
// part of that transaction (KIP-890). Otherwise a late batch could open a transaction that no marker will ever end, and hold
// the last stable offset back for ever. The transaction can still end between the answer and the write, so the append
// carries a Guard, which the marker voids.

// Guard ties an append to the verification that came before it. The zero Guard is never valid.
type Guard uint64

// Verification is a question to the transaction coordinator about a producer's batch.
type Verification struct {
	Guard    Guard
	Epoch    int16
	Sequence int32 // Of several batches that are being verified, it is the lowest base sequence.
	// BumpsEpoch is true in version 2 of the transaction protocol, where each transaction has its own producer epoch.
	BumpsEpoch bool
	StartedMs  int64
}

// survives reports whether the verification is still valid after a transactional batch of its producer. A data batch uses
// it up, and a marker voids it. The exception is a marker that bumped the producer at most to the verified epoch: that ended
// an earlier transaction, and says nothing about this one.
func (v Verification) survives(b batch.Batch) bool {
	return b.Control() && v.BumpsEpoch && b.ProducerEpoch() <= v.Epoch
}

// NeedsVerification reports whether a transactional batch in this epoch would begin a transaction in the log. It fails with
// ErrFencedEpoch if the epoch is too old.
func (t *Table) NeedsVerification(id int64, epoch int16) (bool, error) {
	p := t.byID[id]
	if p == nil {
		return true, nil
	}
	if epoch < p.epoch {
		return false, p.fencedError(epoch)
	}
	return epoch > p.epoch || !p.inTransaction(), nil
}

// Verifications holds the verifications that are under way for a log, at most one for each producer. The zero value is
// empty. They are not stored, since a request does not outlive a restart.
type Verifications struct {
	byID map[int64]Verification // It is nil while it is empty, so that an idle log holds no map.
}

// Begin records a verification, and returns the guard that its append must carry. If the producer already has one under
// way, the two are merged and share the earlier guard.
func (vs *Verifications) Begin(id int64, next Verification) Guard {
	v, underWay := vs.byID[id]
	switch {
	case !underWay:
		v = next
	case next.Epoch > v.Epoch:
		v.Epoch, v.Sequence, v.BumpsEpoch = next.Epoch, next.Sequence, next.BumpsEpoch
	case next.Epoch == v.Epoch:
		v.Sequence = min(v.Sequence, next.Sequence)
	}

	if vs.byID == nil {
		vs.byID = map[int64]Verification{}
	}
	vs.byID[id] = v
	return v.Guard
}

// Apply takes in the log's next batch, and ends the verification that the batch uses up or voids.
func (vs *Verifications) Apply(b batch.Batch) {
	if b.Transactional() && !vs.byID[b.ProducerID()].survives(b) {
		delete(vs.byID, b.ProducerID())
	}
}

// Expire forgets the verifications that began at or before cutoffMs. Those that the coordinator refused end only this way.
func (vs *Verifications) Expire(cutoffMs int64) {
	maps.DeleteFunc(vs.byID, func(_ int64, v Verification) bool { return v.StartedMs <= cutoffMs })
	if len(vs.byID) == 0 {
		vs.byID = nil
	}
}

// Len returns the number of verifications.
func (vs *Verifications) Len() int { return len(vs.byID) }

// Has reports whether a producer is being verified.
func (vs *Verifications) Has(id int64) bool {
	_, found := vs.byID[id]
	return found
}
