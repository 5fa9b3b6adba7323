package delaylog

import (
	"math"

	"github.com/klamm-mq/klamm/storage"
)

// Delay is how a log holds batches back from consumers.
//
// A delayed topic has LogAppendTime, and the leader keeps those stamps from falling. So the batches fall due in the order of
// their offsets, and one offset says which of them are.
type Delay struct {
	// Ms is how long after its stamp a batch falls due. It is 0 if nothing is held back.
	Ms int64
	// Due is the first offset that is held back.
	Due int64
}

const (
	// unknownDelay is the Ms of a log that has been told of no delay yet, not even of none. If its first is above 0, that has
	// applied from the start. If a delay replaces a known 0, the records that were there stay visible.
	unknownDelay = -1
	// never is the time at which the next batch falls due, if none is waiting.
	never = math.MaxInt64
)

// Delay returns the delay as of the last AdvanceDue. It is zero if there is none.
func (l *Log) Delay() (d Delay) {
	l.log.WithLock(func(log storage.LockedLog) {
		if l.delay.Ms > 0 {
			d = Delay{Ms: l.delay.Ms, Due: l.due(log)}
		}
	})
	return d
}

// due returns the end of what no delay holds back.
func (l *Log) due(log storage.LockedLog) int64 {
	if l.delay.Ms <= 0 {
		return log.End()
	}
	return max(log.Start(), l.delay.Due)
}

// setDue moves the first offset that is held back to a batch whose stamp has not been read.
func (l *Log) setDue(offset int64) { l.delay.Due, l.nextStampMs = offset, 0 }

// SetDelay changes a leader's delay. It first releases what is due under the old one, so that a longer delay hides nothing that a
// consumer could have read. The change takes effect even if that fails. The caller keeps appends out.
func (l *Log) SetDelay(ms, nowMs int64) (changed bool, err error) {
	var oldMs int64
	l.log.WithLock(func(log storage.LockedLog) {
		oldMs = l.delay.Ms
		l.delay.Due = min(l.delay.Due, log.End()) // As a follower, it may have been told of more than it got.
	})
	if oldMs == ms {
		return false, nil
	}

	_, _, err = l.AdvanceDue(nowMs)
	l.log.WithLock(func(log storage.LockedLog) {
		if oldMs == 0 {
			l.setDue(log.End())
		}
		l.changeDelay(log, ms)
	})
	return oldMs != unknownDelay, err
}

// CopyDelay gives a follower its leader's delay, and reports whether Ms has changed.
func (l *Log) CopyDelay(d Delay) (changed bool) {
	l.log.WithLock(func(log storage.LockedLog) {
		changed = d.Ms != l.delay.Ms
		if changed {
			l.changeDelay(log, d.Ms)
		}

		// The batches below it may be yet to come, and are due when they do.
		if d.Due > l.delay.Due {
			l.setDue(d.Due)
		}
	})
	return changed
}

func (l *Log) changeDelay(log storage.LockedLog, ms int64) {
	oldMs := l.delay.Ms
	l.delay.Ms = ms
	if ms < oldMs {
		l.grace.FormerDelayMs = max(l.grace.FormerDelayMs, oldMs)
		l.grace.ShortenedMs = max(l.grace.ShortenedMs, l.clock.NowMs())
	}

	// The first delay is not worth a checkpoint, or each new partition would cost one.
	if oldMs != unknownDelay {
		log.CheckpointSoon()
	}
}

// AdvanceDue releases the batches that were stamped more than the delay before nowMs, which is 0 if the clock is not trusted. It
// returns when the next one falls due, or math.MaxInt64 if none is waiting.
func (l *Log) AdvanceDue(nowMs int64) (moved bool, nextMs int64, err error) {
	releasedMisdated := l.maybeReleaseMisdated(nowMs)
	moved, nextMs, err = l.releaseByStamp(nowMs)
	if nextMs != never {
		l.log.WithLock(func(log storage.LockedLog) {
			l.maybeNoteMisdated(log, max(l.nextStampMs, l.maxStampMs), nowMs)
			nextMs = min(nextMs, l.misdatedDueMs(log, nowMs))
		})
	}
	return moved || releasedMisdated, nextMs, err
}

func (l *Log) releaseByStamp(nowMs int64) (moved bool, nextMs int64, err error) {
	var delayMs, from, end, stampMs int64
	var truncations uint64
	l.log.WithLock(func(log storage.LockedLog) {
		delayMs, stampMs = l.delay.Ms, l.nextStampMs
		from, end, truncations = l.due(log), log.End(), log.Truncations()
	})
	if from >= end {
		return false, never, nil
	}
	if nowMs < dueMs(stampMs, delayMs) {
		return false, dueMs(stampMs, delayMs), nil
	}

	held, found, err := l.log.FirstAppendedSince(nowMs-delayMs, from, end)
	if err != nil {
		return false, never, err
	}
	nextMs = dueMs(held.Timestamp, delayMs)
	if !found {
		held, nextMs = storage.TimeOffset{Offset: end}, never
	}

	// No lock was held during the read. A truncation may have voided its answer, or another caller may have got further.
	l.log.WithLock(func(log storage.LockedLog) {
		if log.Truncations() == truncations && held.Offset >= l.delay.Due {
			moved = held.Offset > l.due(log)
			l.delay.Due, l.nextStampMs = held.Offset, held.Timestamp
		}
	})
	return moved, nextMs, nil
}

// dueMs returns the first millisecond in which a batch is due. Stamps are rounded down, so it waits for one more, and is never early.
func dueMs(stampMs, delayMs int64) int64 { return stampMs + delayMs + 1 }
