package storage

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A follower that starts again at its leader's log start never sees the batches
// below it. The leader hands over what it knows of their producers, so that a
// retry is still known for one if that follower comes to lead.
const (
	handoverAge       = 15 * time.Minute // far above a client's delivery.timeout.ms
	handoverProducers = 256
)

// ProducersBelowStart encodes, for RestartAt, the last batches of recent producers that lie below the log's start.
func (l *Log) ProducersBelowStart() []byte {
	sinceMs := l.store.clock.Now().Add(-handoverAge).UnixMilli()
	var recent []producer
	l.mu.Lock()
	for _, p := range l.producers.byID {
		if p.activeMs >= sinceMs && p.count > 0 && p.batches[0].endOffset() <= l.start {
			recent = append(recent, p.below(l.start))
		}
	}
	l.mu.Unlock()
	slices.SortFunc(recent, func(a, b producer) int { return cmp.Compare(b.lastDataOffset, a.lastDataOffset) })
	var ps producers
	for _, p := range recent[:min(len(recent), handoverProducers)] {
		ps.insert(p)
	}
	return ps.encode()
}

// below returns p with only its batches below start, of which there is at least one. It has no
// transaction: the batches from start on open any that matters.
func (p *producer) below(start int64) producer {
	old := newProducer(p.id)
	old.epoch, old.activeMs = p.epoch, p.activeMs
	for _, k := range p.batches[:p.count] {
		if k.endOffset() <= start {
			old.batches[old.count], old.lastDataOffset, old.timestamp = k, k.endOffset()-1, k.timestamp
			old.count++
		}
	}
	return old
}

// RestartAt is TruncateAll, with the leader's ProducersBelowStart.
func (l *Log) RestartAt(start int64, encoded []byte) error {
	ps, err := decodeProducers(encoded)
	if err != nil {
		return fmt.Errorf("the leader's producers of %s: %w", l.id, err)
	}
	return l.exclusively(func() error { return l.reset(start, ps) })
}
