package storage

import (
	"math"
	"time"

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
	floor := max(s.start, s.floor)
	switch {
	case cfg.ScheduleTarget != "":
		return floor
	case cfg.DeliveryDelay > 0 && s.delay.Ms <= 0:
		return s.start
	case floor < s.grace.Pending.End:
		return min(floor, s.due())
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
	if ms < l.delay.Ms {
		l.grace.FormerDelayMs = max(l.grace.FormerDelayMs, l.delay.Ms)
		l.grace.ShortenedMs = max(l.grace.ShortenedMs, l.store.clock.NowMs())
	}
	if l.delay.Ms = ms; known {
		l.markDirtyLocked()
		l.store.plan(&l.store.agenda.flushAt, 0, nil)
	}
}

// MaxStampSkew is how far ahead of the clock a stamp may be before it counts as the work of a wrong clock.
const MaxStampSkew = 5 * time.Second

// misdated bounds the wait of batches whose stamps lie in the future. Those below end were appended before that was
// found, so they are due when the delay has passed since. That is measured without the wall clock, which may be
// the one that is wrong.
type misdated struct {
	end   int64
	found time.Time
}

// noteMisdatedLocked acts on a stamp from the log if it lies in the future.
func (l *Log) noteMisdatedLocked(stampMs, nowMs int64) {
	if nowMs == 0 || stampMs-nowMs <= MaxStampSkew.Milliseconds() {
		return
	}
	l.stampMs = min(l.stampMs, nowMs)
	if l.misdated.end <= l.due() && l.due() < l.end {
		l.misdated = misdated{l.end, time.Now()}
		l.store.log.Warn().Str("topic", l.id.Topic).Int32("partition", l.id.Partition).Time("stamp", time.UnixMilli(stampMs)).
			Msg("delayed records are stamped in the future, so a clock has gone back; their delay counts from now")
	}
}

// AdvanceDue releases the batches that were stamped more than the delay before
// nowMs. It returns when the next one falls due, or MaxInt64 if none waits.
func (l *Log) AdvanceDue(nowMs int64) (moved bool, nextMs int64, err error) {
	released := l.releaseMisdated(nowMs)
	moved, nextMs, err = l.releaseByStamp(nowMs)
	l.mu.Lock()
	defer l.mu.Unlock()
	if nextMs != math.MaxInt64 {
		l.noteMisdatedLocked(max(l.heldStampMs, l.stampMs), nowMs)
		if l.misdated.end > l.due() {
			nextMs = min(nextMs, nowMs+l.delay.Ms+1-time.Since(l.misdated.found).Milliseconds())
		}
	}
	return moved || released, nextMs, err
}

func (l *Log) releaseMisdated(nowMs int64) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if nowMs == 0 || l.misdated.end <= l.due() || time.Since(l.misdated.found).Milliseconds() <= l.delay.Ms {
		return false
	}
	l.delay.Due, l.heldStampMs = l.misdated.end, 0
	return true
}

func (l *Log) releaseByStamp(nowMs int64) (moved bool, nextMs int64, err error) {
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

// risingStamp returns nowMs, or the log's highest stamp if a clock has gone back a little.
func (l *Log) risingStamp(nowMs int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteMisdatedLocked(l.stampMs, nowMs)
	return max(nowMs, l.stampMs)
}

// Flush checkpoints every log that has changed.
func (s *Store) Flush() error { return s.flush() }
