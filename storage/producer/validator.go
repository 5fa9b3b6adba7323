package producer

import (
	"errors"
	"fmt"
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// The reasons for which a batch is refused. Match them with errors.Is.
var (
	ErrOutOfOrderSequence = errors.New("out of order sequence number")
	ErrFencedEpoch        = errors.New("producer epoch is too old")
	ErrCoordinatorFenced  = errors.New("transaction coordinator epoch is too old")
	ErrInvalidTxnState    = errors.New("invalid transaction state")
	ErrUnverified         = errors.New("batch is not part of a verified transaction")
	ErrBadBatch           = errors.New("bad record batch")
)

// Request is a batch with a producer ID that a leader has been asked to append.
type Request struct {
	Batch  batch.Batch
	Marker Marker

	// FromClient has the batch's sequence numbers checked. A client may send no control batch.
	FromClient bool
	// MayBeNumbered lets the batch use the ID of a numbered producer.
	MayBeNumbered bool

	// With RequireGuard, a batch that begins a transaction needs the Guard of its producer's current verification.
	RequireGuard bool
	Guard        Guard
	// BumpsEpoch is true for a marker of version 2 of the transaction protocol, which carries the producer's next epoch.
	BumpsEpoch bool
}

// Duplicate says where the log already has a batch that was sent again.
type Duplicate struct {
	Found                  bool
	FirstOffset, EndOffset int64
	Timestamp              int64 // It is -1 unless the batch is a client's.
}

// Validator checks the batches that share one write. Each batch is checked against the state that its producer will have
// once the batches accepted before it are written, but the Table is left alone, since the write may fail. The zero value is
// ready for use.
type Validator struct {
	pending []pendingState // There are few, so they are searched in order.
}

// pendingState is a copy of a producer's state, with the accepted batches applied.
type pendingState struct {
	state
	verification Verification // It is zero if there is none.
}

// Reset forgets the accepted batches, and keeps the memory for the next write.
func (v *Validator) Reset() { v.pending = v.pending[:0] }

// Validate decides whether a batch may follow the log's batches and those accepted since Reset. If it is neither refused
// nor a duplicate, and is going to be written, the caller must call Accept before it validates another.
func (v *Validator) Validate(table *Table, verifications *Verifications, r *Request) (Duplicate, error) {
	id := r.Batch.ProducerID()
	p := v.find(id)
	if p == nil {
		v.pending = append(v.pending, pendingState{newState(id), verifications.byID[id]})
		p = &v.pending[len(v.pending)-1]
		if known := table.byID[id]; known != nil {
			p.state = *known
		}
	}

	switch {
	case IsNumbered(id):
		return p.validateNumbered(r)
	case r.Batch.Control():
		return p.validateMarker(r)
	}
	return p.validateData(r)
}

// Accept takes in a batch that Validate has passed. The batch has its final offsets.
func (v *Validator) Accept(b batch.Batch, marker Marker) {
	p := v.find(b.ProducerID())
	p.apply(b, marker, 0)
	if b.Transactional() && !p.verification.survives(b) {
		p.verification = Verification{}
	}
}

func (v *Validator) find(id int64) *pendingState {
	for i := range v.pending {
		if v.pending[i].id == id {
			return &v.pending[i]
		}
	}
	return nil
}

func (p *pendingState) validateData(r *Request) (Duplicate, error) {
	b := r.Batch
	epoch := b.ProducerEpoch()

	// A retry is recognized first, since it must get the original's answer even if its transaction has ended since.
	if r.FromClient && epoch == p.epoch {
		for _, recent := range p.recentBatches() {
			if recent.firstSequence == b.BaseSequence() && recent.lastSequence == b.LastSequence() {
				return Duplicate{true, recent.firstOffset, recent.endOffset(), recent.timestamp}, nil
			}
		}
	}
	if epoch < p.epoch {
		return Duplicate{}, p.fencedError(epoch)
	}

	beginsTxn := b.Transactional() && (!p.inTransaction() || epoch != p.epoch)
	verified := r.Guard != 0 && r.Guard == p.verification.Guard
	if beginsTxn && r.RequireGuard && !verified {
		return Duplicate{}, ErrUnverified
	}

	if r.FromClient {
		if want, ok := p.expectedSequence(epoch, b.BaseSequence()); !ok {
			return Duplicate{}, fmt.Errorf("%w: producer %d sent %d in epoch %d, and %d is next",
				ErrOutOfOrderSequence, p.id, b.BaseSequence(), epoch, want)
		}
	}
	if p.inTransaction() && !b.Transactional() {
		return Duplicate{}, fmt.Errorf("%w: producer %d sent a plain batch inside a transaction", ErrInvalidTxnState, p.id)
	}
	return Duplicate{}, nil
}

// expectedSequence returns the base sequence that the producer's next batch should have, and whether sequence will do.
func (p *pendingState) expectedSequence(epoch int16, sequence int32) (want int32, ok bool) {
	v := p.verification
	switch {
	case v.BumpsEpoch && p.batchCount == 0 && sequence != 0:
		// Each transaction has its own epoch, so its first batch has sequence 0 even if the producer is not known.
		return 0, false
	case v.Guard != 0 && epoch == v.Epoch && sequence > v.Sequence:
		// An earlier batch is still being verified, or was turned away and will be retried. This one must not overtake it.
		return v.Sequence, false
	case p.epoch == none:
		// The producer's state may have expired, so any sequence is taken (KIP-360).
		return sequence, true
	case epoch == p.epoch:
		want = (p.lastSequence() + 1) & math.MaxInt32
	}
	return want, sequence == want
}

func (p *pendingState) validateMarker(r *Request) (Duplicate, error) {
	m := r.Marker
	if r.FromClient || !m.present {
		return Duplicate{}, fmt.Errorf("%w: a control batch must be a coordinator's transaction marker", ErrBadBatch)
	}

	// A marker that was decided no later than the last one is a late retry. Writing it could end the next transaction.
	fromOlderCoordinator := m.coordinatorEpoch < p.coordinatorEpoch
	decidedNoLater := fromOlderCoordinator || m.coordinatorEpoch == p.coordinatorEpoch && m.decision <= p.decision
	if m.decision >= 0 && p.decision >= 0 && decidedNoLater {
		return Duplicate{Found: true, FirstOffset: p.markerOffset, EndOffset: p.markerOffset + 1, Timestamp: none}, nil
	}

	// A marker that bumps the epoch, yet has the epoch of the open transaction, is a late copy of the one that ended the
	// transaction before. Only the highest epoch cannot be bumped.
	epoch := r.Batch.ProducerEpoch()
	lateCopy := r.BumpsEpoch && epoch == p.epoch && p.inTransaction() && epoch != math.MaxInt16
	if epoch < p.epoch || lateCopy {
		return Duplicate{}, p.fencedError(epoch)
	}

	if fromOlderCoordinator {
		return Duplicate{}, fmt.Errorf("%w: the marker has %d, and producer %d has seen %d",
			ErrCoordinatorFenced, m.coordinatorEpoch, p.id, p.coordinatorEpoch)
	}
	return Duplicate{}, nil
}

func (p *state) fencedError(epoch int16) error {
	return fmt.Errorf("%w: producer %d sent epoch %d, and its epoch is %d", ErrFencedEpoch, p.id, epoch, p.epoch)
}
