package replica

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// A log takes any sequence from a producer that it does not know. Suppose that a new producer sends two batches, and the first
// is refused with an error that it retries. The log would take the second, and then refuse the retry of the first for good. So
// the broker remembers the refusal, and turns later batches away until the first has been written.

const (
	// A refusal only has to outlive the batches that were in flight behind it.
	refusalLifetime = 2 * time.Minute
	maxRefusals     = 100_000
)

var errOvertakes = protocol.Errorf(kerr.OutOfOrderSequenceNumber,
	"an earlier batch of this producer was refused and has to be written first")

// refusals remembers the lowest sequence that each producer was told to retry. It belongs to the Manager, since a batch can
// be refused before the broker hosts its partition.
type refusals struct {
	// byKey maps a refusalKey to a refusal, and count is its size. mu is held to change them. It is not needed to read them, so
	// one producer's refusal makes no other take a lock.
	mu    sync.Mutex
	byKey sync.Map
	count atomic.Int32
}

type refusalKey struct {
	Ref
	producerID    int64
	producerEpoch int16
}

type refusal struct {
	sequence int32
	at       time.Time
}

// NoteRefusal records that a request's records for ref got err before they reached Partition.Append. The records need not be
// well formed.
func (m *Manager) NoteRefusal(ref Ref, records []byte, err error) {
	if len(records) >= batch.HeaderSize {
		m.refusals.noteOutcome(ref, batch.Batch(records), err)
	}
}

// RemembersManyRefusals reports that half of the room for refusals is taken.
func (m *Manager) RemembersManyRefusals() bool { return m.refusals.count.Load() >= maxRefusals/2 }

// noteOutcome remembers a batch that will be retried. Any other outcome, success included, ends its producer's refusal.
func (r *refusals) noteOutcome(ref Ref, b batch.Batch, err error) {
	if b.ProducerID() < 0 {
		return
	}
	key, retried := refusalKey{ref, b.ProducerID(), b.ProducerEpoch()}, err != nil && willRetry(err)
	_, known := r.find(key)
	if !retried && !known {
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, known := r.find(key)
	switch {
	case !retried:
		r.forgetLocked(key)
	case known && earlier.sequence < b.BaseSequence():
		// The earlier batch is still the one that has to come first.
	case known || r.count.Load() < maxRefusals:
		r.byKey.Store(key, refusal{sequence: b.BaseSequence(), at: time.Now()})
		if !known {
			r.count.Add(1)
		}
	}
}

func (r *refusals) find(key refusalKey) (refusal, bool) {
	if r.count.Load() == 0 {
		return refusal{}, false
	}
	value, _ := r.byKey.Load(key)
	found, known := value.(refusal)
	return found, known
}

func (r *refusals) forgetLocked(key refusalKey) {
	if _, known := r.byKey.LoadAndDelete(key); known {
		r.count.Add(-1)
	}
}

// willRetry reports whether a producer sends the same batch again after err.
func willRetry(err error) bool {
	return kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage)
}

// wouldOvertake reports whether b comes after a batch that has yet to be retried. A log that knows the producer checks the
// sequence itself.
func (r *refusals) wouldOvertake(ref Ref, b batch.Batch, log *storage.Log) bool {
	earlier, known := r.find(refusalKey{ref, b.ProducerID(), b.ProducerEpoch()})
	return known && b.BaseSequence() > earlier.sequence && !log.HasProducer(b.ProducerID())
}

func (r *refusals) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, each := range r.byKey.Range {
		if now.Sub(each.(refusal).at) > refusalLifetime {
			r.forgetLocked(key.(refusalKey))
		}
	}
}
