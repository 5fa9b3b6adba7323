package replica

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

const (
	// A refusal only has to outlive the batches that were in flight behind it.
	refusalLifetime = 2 * time.Minute
	maxRefusals     = 100_000
)

// refusals remembers the lowest sequence that each producer was told to retry.
// A log takes any sequence from a producer that it does not know, so without
// this a second batch could overtake a refused first one.
type refusals struct {
	count atomic.Int32 // len(byKey), so that the usual case takes no lock

	mu    sync.Mutex
	byKey map[refusalKey]refusal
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

// NoteRefusal records that a request's records for ref got err before they
// reached Partition.Append.
func (m *Manager) NoteRefusal(ref Ref, records []byte, err error) {
	if len(records) >= batch.HeaderSize {
		m.refusals.note(ref, batch.Batch(records), err)
	}
}

// RemembersManyRefusals reports that half of the room for refusals is taken.
func (m *Manager) RemembersManyRefusals() bool { return m.refusals.count.Load() >= maxRefusals/2 }

func (r *refusals) note(ref Ref, b batch.Batch, err error) {
	retried := err != nil && willRetry(err)
	if b.ProducerID() < 0 || (!retried && r.count.Load() == 0) {
		return
	}
	key := refusalKey{ref, b.ProducerID(), b.ProducerEpoch()}
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ok := r.byKey[key]
	switch {
	case !retried:
		delete(r.byKey, key)
	case ok && known.sequence < b.BaseSequence():
	case ok || len(r.byKey) < maxRefusals:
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

func (r *refusals) overtakes(ref Ref, b batch.Batch, log *storage.Log) bool {
	if r.count.Load() == 0 || b.ProducerID() < 0 {
		return false
	}
	r.mu.Lock()
	known, ok := r.byKey[refusalKey{ref, b.ProducerID(), b.ProducerEpoch()}]
	r.mu.Unlock()
	return ok && b.BaseSequence() > known.sequence && !log.HasProducer(b.ProducerID())
}

func (r *refusals) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, known := range r.byKey {
		if now.Sub(known.at) > refusalLifetime {
			delete(r.byKey, key)
		}
	}
	r.count.Store(int32(len(r.byKey)))
}
