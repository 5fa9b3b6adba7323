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
	// count is len(byKey), so that the usual case of no refusals takes no lock.
	count atomic.Int32

	mu    sync.Mutex
	byKey map[refusalKey]refusal // Guarded by mu.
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
	retried := err != nil && willRetry(err)
	nothingToForget := !retried && r.count.Load() == 0
	if b.ProducerID() < 0 || nothingToForget {
		return
	}

	key := refusalKey{ref, b.ProducerID(), b.ProducerEpoch()}
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, known := r.byKey[key]
	switch {
	case !retried:
		delete(r.byKey, key)
	case known && earlier.sequence < b.BaseSequence():
		// The earlier batch is still the one that has to come first.
	case known || len(r.byKey) < maxRefusals:
		if r.byKey == nil {
			r.byKey = make(map[refusalKey]refusal)
		}
		r.byKey[key] = refusal{sequence: b.BaseSequence(), at: time.Now()}
	}
	r.count.Store(int32(len(r.byKey)))
}

// willRetry reports whether a producer sends the same batch again after err.
func willRetry(err error) bool {
	return kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage)
}

// wouldOvertake reports whether b comes after a batch that has yet to be retried. A log that knows the producer checks the
// sequence itself.
func (r *refusals) wouldOvertake(ref Ref, b batch.Batch, log *storage.Log) bool {
	if r.count.Load() == 0 || b.ProducerID() < 0 {
		return false
	}

	r.mu.Lock()
	earlier, known := r.byKey[refusalKey{ref, b.ProducerID(), b.ProducerEpoch()}]
	r.mu.Unlock()
	return known && b.BaseSequence() > earlier.sequence && !log.HasProducer(b.ProducerID())
}

func (r *refusals) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, each := range r.byKey {
		if now.Sub(each.at) > refusalLifetime {
			delete(r.byKey, key)
		}
	}
	r.count.Store(int32(len(r.byKey)))
}
