package storage

import (
	"math"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// Delay is how a log holds batches back from consumers. The leader sets it, and
// followers copy it along with the batches.
type Delay struct {
	Ms int64 // 0 if nothing is held back
	// Due is the first offset that is held back. Whatever happens to Ms or the
	// clock, only a truncation lowers it.
	Due int64
}

// unknownDelay is the Ms of a log that has been told of no delay yet, not even of none.
const unknownDelay = -1

// Delay returns the delay as of the last AdvanceDue.
func (l *Log) Delay() Delay {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.delay.Ms <= 0 {
		return Delay{}
	}
	return Delay{l.delay.Ms, l.due()}
}

// due returns the end of what no delay holds back.
func (s *state) due() int64 {
	if s.delay.Ms <= 0 {
		return s.end
	}
	return max(s.start, s.delay.Due)
}

// spared returns the offset from which retention and compaction leave the log
// alone. A follower may have heard of the topic's delay, but not yet from its leader.
func (s *state) spared(cfg *config.Topic) int64 {
	if cfg.ScheduleTarget != "" {
		return max(s.start, s.floor)
	}
	if cfg.DeliveryDelay > 0 && s.delay.Ms <= 0 {
		return s.start
	}
	return s.due()
}

// SetDelay changes a leader's delay, having released what is due under the old
// one. The caller keeps appends out.
func (l *Log) SetDelay(ms, nowMs int64) (changed bool, err error) {
	l.mu.Lock()
	old := l.delay.Ms
	l.delay.Due = min(l.delay.Due, l.end) // a follower may have been told of more than it got
	l.mu.Unlock()
	if old == ms {
		return false, nil
	}
	_, _, err = l.AdvanceDue(nowMs)
	l.mu.Lock()
	defer l.mu.Unlock()
	if old == 0 {
		l.delay.Due, l.heldStampMs = l.end, 0
	}
	l.changeDelayLocked(ms)
	return old != unknownDelay, err
}

// CopyDelay gives a follower its leader's delay, and reports whether Ms changed.
func (l *Log) CopyDelay(d Delay) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if changed = d.Ms != l.delay.Ms; changed {
		l.changeDelayLocked(d.Ms)
	}
	// The batches below it may be yet to come, and are due when they do.
	if d.Due > l.delay.Due {
		l.delay.Due, l.heldStampMs = d.Due, 0
	}
	return changed
}

func (l *Log) changeDelayLocked(ms int64) {
	known := l.delay.Ms != unknownDelay
	if l.delay.Ms = ms; known {
		l.markDirtyLocked()
		l.store.plan(&l.store.agenda.flushAt, 0, nil)
	}
}

// AdvanceDue releases the batches that were stamped more than the delay before
// nowMs. It returns when the next one falls due, or MaxInt64 if none waits.
func (l *Log) AdvanceDue(nowMs int64) (moved bool, nextMs int64, err error) {
	l.mu.Lock()
	ms, from, end, stampMs := l.delay.Ms, l.due(), l.end, l.heldStampMs
	truncations := l.truncations.Load()
	l.mu.Unlock()
	// Stamps are rounded down, so a batch waits for one more tick.
	switch {
	case from >= end:
		return false, math.MaxInt64, nil
	case stampMs+ms >= nowMs:
		return false, stampMs + ms + 1, nil
	}
	var due int64
	err = l.reading(func() (err error) {
		due, stampMs, err = l.firstStampedFrom(nowMs-ms, from, end)
		return err
	})
	if err != nil {
		return false, math.MaxInt64, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.truncations.Load() == truncations && due >= l.delay.Due {
		moved, l.delay.Due, l.heldStampMs = due > l.due(), due, stampMs
	}
	if due == end {
		return moved, math.MaxInt64, nil
	}
	return moved, stampMs + ms + 1, nil
}

// firstStampedFrom returns the first batch between two offsets with a stamp of
// at least ms, or else end and 0. It reads headers only.
func (l *Log) firstStampedFrom(ms, from, end int64) (offset, stampMs int64, err error) {
	for offset = end; from < end && stampMs == 0; {
		v, ok := l.nextView(from, func(s *segment) bool { return s.maxTimestamp >= ms })
		if !ok {
			break
		}
		before, _, err := v.floor(func(r row) bool { return r.maxTimestamp() < ms || r.boundary().offset <= from })
		if err != nil {
			return 0, 0, err
		}
		s := v.scan(before.boundary(), &l.store.seekBuffers)
		err = s.each(func(b batch.Batch) error {
			switch {
			case b.BaseOffset() >= end:
			case b.LastOffset() < from || !b.LogAppendTime() || b.MaxTimestamp() < ms:
				return nil
			default:
				offset, stampMs = max(from, b.BaseOffset()), b.MaxTimestamp()
			}
			return errStop
		})
		if s.close(); err != nil {
			return 0, 0, err
		}
		from = v.end
	}
	return offset, stampMs, nil
}

// risingStamp returns nowMs, or the log's highest stamp if a clock has gone back.
func (l *Log) risingStamp(nowMs int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(nowMs, l.stampMs)
}

// Flush checkpoints every log that has changed.
func (s *Store) Flush() error { return s.flush() }
