package delaylog

import (
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage"
)

// Refresh implements storage.Hold. Records fall due even if no consumer asks for them.
func (l *Log) Refresh(nowMs int64) error {
	_, _, err := l.AdvanceDue(nowMs)
	return err
}

// Expire implements storage.Hold. It lets go of a former schedule's records once retention.ms has passed since the last of them
// would have been due.
func (l *Log) Expire(log storage.LockedLog, cfg *config.Topic, nowMs int64) {
	pending := l.grace.Pending
	isFormerSchedule := cfg.ScheduleTarget == "" && pending.End != 0
	if !isFormerSchedule || nowMs == 0 {
		return
	}

	switch {
	case pending == AnyPending():
		// No leader saw the target go. Any record may be pending, and be due as late as a schedule allows.
		l.setPending(log, Pending{End: log.End(), LastDueMs: nowMs + config.MaxDelay.Milliseconds()})
	case nowMs-pending.LastDueMs > cfg.Retention.Milliseconds():
		l.setPending(log, Pending{})
	}
}

// KeepFrom implements storage.Hold.
func (l *Log) KeepFrom(log storage.LockedLog, cfg *config.Topic) int64 {
	floor := max(log.Start(), l.floor)
	switch {
	case cfg.ScheduleTarget != "":
		return floor
	case cfg.DeliveryDelay > 0 && l.delay.Ms <= 0:
		// A follower has heard of the topic's delay, but not yet from its leader how far the records are due.
		return log.Start()
	case floor < l.grace.Pending.End:
		return min(floor, l.due(log))
	}
	return l.due(log)
}

// AgeMs implements storage.Hold. It returns for how long consumers have been able to read a record with that stamp. Counted from
// the append, a delay as long as retention.ms would have each record deleted as it fell due.
func (l *Log) AgeMs(cfg *config.Topic, newestMs, nowMs int64) int64 {
	sinceAppendMs := nowMs - newestMs
	underPresentDelay := sinceAppendMs - max(cfg.DeliveryDelay.Milliseconds(), l.delay.Ms)

	// A record from the time of a longer delay became visible when that had passed, or else when the delay was shortened.
	underFormerDelay := max(sinceAppendMs-l.grace.FormerDelayMs, nowMs-l.grace.ShortenedMs)
	return min(underPresentDelay, underFormerDelay)
}

// CountsTowardsSize implements storage.Hold. Records that are held back do not count, or a large backlog would have each segment
// deleted as it fell due. Nor do those that a shorter delay has released ahead of their time, until that time.
func (l *Log) CountsTowardsSize(log storage.LockedLog, end, newestMs, nowMs int64) bool {
	hadLongerDelay := l.grace.FormerDelayMs > 0 && newestMs <= l.grace.ShortenedMs
	releasedEarly := hadLongerDelay && nowMs-newestMs < l.grace.FormerDelayMs
	return end <= l.due(log) && !releasedEarly
}
