package storage

import (
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/storage/producer"
)

// Guard ties an append to the check with the transaction coordinator that came before it. See Log.BeginVerification.
type Guard = producer.Guard

// BeginVerification comes before the leader asks the coordinator whether this partition is in the producer's transaction
// (KIP-890). The append must then carry the guard, which a marker in between voids. There is no need to ask if the
// transaction is already open here.
func (l *Log) BeginVerification(producerID int64, epoch int16, sequence int32, bumpsEpoch bool) (guard Guard, needed bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	needed, err = l.producers.NeedsVerification(producerID, epoch)
	if !needed {
		return 0, false, err
	}

	guard = l.verifications.Begin(producerID, producer.Verification{
		Guard: Guard(l.store.lastGuard.Add(1)), Epoch: epoch, Sequence: sequence, BumpsEpoch: bumpsEpoch,
		StartedMs: l.store.clock.NowMs(),
	})
	return guard, true, nil
}

// Producers returns the state of every producer, in order of ID.
func (l *Log) Producers() []producer.Description {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers.Describe()
}

// HasProducer reports whether the log has state from a producer's batches.
func (l *Log) HasProducer(producerID int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers.Has(producerID)
}

// OpenTransaction returns the first offset of a producer's transaction, if the log has no marker for it yet.
func (l *Log) OpenTransaction(producerID int64) (firstOffset int64, open bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers.OpenTransaction(producerID)
}

// ProducerCount returns how many producers the log keeps memory for, including those that are only being verified.
func (l *Log) ProducerCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers.Len() + l.verifications.Len()
}

// CountsProducer reports whether ProducerCount includes a producer.
func (l *Log) CountsProducer(producerID int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers.Has(producerID) || l.verifications.Has(producerID)
}

// A follower that starts again at its leader's log start never sees the batches below it. If it then comes to lead, it would
// take a retry of one of them for a new batch. So the leader hands over what it knows of the producers that may still retry.
const (
	// handoverAge is far above a client's delivery.timeout.ms.
	handoverAge = 15 * time.Minute
	// maxHandoverProducers bounds the size of the fetch response that carries them.
	maxHandoverProducers = 256
)

// ProducersBelowStart encodes, for a follower's RestartAt, the recent producers' batches that lie below the log's start.
func (l *Log) ProducersBelowStart() []byte {
	sinceMs := l.store.clock.Now().Add(-handoverAge).UnixMilli()
	l.mu.Lock()
	below := l.producers.BelowStart(l.start, sinceMs, maxHandoverProducers)
	l.mu.Unlock()
	return below.Encode()
}

// RestartAt is TruncateAll for a follower that has the leader's ProducersBelowStart.
func (l *Log) RestartAt(start int64, encodedProducers []byte) error {
	producers, err := producer.Decode(encodedProducers)
	if err != nil {
		return fmt.Errorf("the leader's producers of %s: %w", l.id, err)
	}
	return l.exclusively(func() error { return l.reset(start, producers) })
}

// AddNumbered gives a follower the last batches of numbered producers, which lie below its leader's start. Those producers may
// retry at any time, so the leader repeats them in every response. The caller keeps appends out.
func (l *Log) AddNumbered(batches []producer.NumberedBatch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range batches {
		if b.LastOffset < l.end && l.producers.AddNumbered(b) {
			l.markDirtyLocked()
		}
	}
}
