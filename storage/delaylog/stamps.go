package delaylog

import (
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage"
)

// MaxStampSkew is how far ahead of the clock a stamp may be before it counts as the work of a wrong clock.
const MaxStampSkew = 5 * time.Second

// AppendTime implements storage.Hold. On a delayed topic, it keeps the stamps from falling when a new leader's clock is a little
// behind the old one's.
func (l *Log) AppendTime(cfg *config.Topic, nowMs int64) int64 {
	stampMs := nowMs
	if cfg.DeliveryDelay > 0 {
		l.log.WithLock(func(log storage.LockedLog) {
			l.maybeNoteMisdated(log, l.maxStampMs, nowMs)
			stampMs = max(nowMs, l.maxStampMs)
		})
	}
	return stampMs
}

// misdated bounds the wait of batches whose stamps lie in the future. Otherwise one record from a clock that was an hour ahead
// would hold up the whole partition for that hour.
//
// The batches below end were appended before foundAt, so they are due once the delay has passed since then. That is measured on
// the monotonic clock, since the wall clock may be the one that is wrong.
type misdated struct {
	end     int64
	foundAt time.Time
}

func (l *Log) holdsMisdated(log storage.LockedLog) bool { return l.misdated.end > l.due(log) }

// maybeNoteMisdated acts on a stamp from the log if it lies in the future. New stamps then follow the clock again.
func (l *Log) maybeNoteMisdated(log storage.LockedLog, stampMs, nowMs int64) {
	if nowMs == 0 || stampMs-nowMs <= MaxStampSkew.Milliseconds() {
		return
	}
	l.maxStampMs = min(l.maxStampMs, nowMs)

	holdsAny := l.due(log) < log.End()
	if holdsAny && !l.holdsMisdated(log) {
		l.misdated = misdated{end: log.End(), foundAt: time.Now()}
		id := l.log.ID()
		l.logger.Warn().Str("topic", id.Topic).Int32("partition", id.Partition).Time("stamp", time.UnixMilli(stampMs)).
			Msg("delayed records are stamped in the future, so a clock has gone back; their delay counts from now")
	}
}

// misdatedDueMs returns when the misdated batches fall due, or never if there are none.
func (l *Log) misdatedDueMs(log storage.LockedLog, nowMs int64) int64 {
	if !l.holdsMisdated(log) {
		return never
	}
	foundMs := nowMs - time.Since(l.misdated.foundAt).Milliseconds()
	return dueMs(foundMs, l.delay.Ms)
}

func (l *Log) maybeReleaseMisdated(nowMs int64) (released bool) {
	l.log.WithLock(func(log storage.LockedLog) {
		released = nowMs != 0 && nowMs >= l.misdatedDueMs(log, nowMs)
		if released {
			l.setDue(l.misdated.end)
		}
	})
	return released
}
