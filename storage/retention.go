package storage

import (
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

// unconfirmedRetryDelay is how soon retention is tried again if the settings could not be confirmed.
const unconfirmedRetryDelay = 2 * time.Second

// settingsAreCurrent reports whether the logs' settings include every change that was made before the call. A removal cannot
// be undone, so it must not rest on a retention.ms that the operator has raised since.
func (s *Store) settingsAreCurrent() bool {
	return s.options.ConfirmSettings == nil || s.options.ConfirmSettings()
}

// applyRetention moves the start of every log that leads past its expired segments, with one checkpoint for all. It also frees
// the memory of idle producers and idle logs.
func (s *Store) applyRetention() {
	nowMs := s.clock.TrustedMs() // It is 0 if the clock is in doubt, and then nothing is old.
	if !s.settingsAreCurrent() {
		s.requestWork(&s.work.retentionAt, unconfirmedRetryDelay)
		return
	}
	for _, l := range s.unsortedLogs() {
		s.warn(l.hold.Refresh(nowMs), "cannot find what is due")
	}

	var moved []*Log
	producerCutoffMs := nowMs - s.config().ProducerIDExpiration.Milliseconds()
	s.maintenance.lock()
	for _, l := range s.unsortedLogs() {
		l.freeIdleMemory(producerCutoffMs)
		if cfg := l.config.Load(); cfg != nil && l.dropBelow(l.retainedStart(cfg, nowMs)) {
			moved = append(moved, l)
		}
	}
	err := s.checkpointStarts(moved...)
	s.maintenance.unlock()
	s.warn(err, "cannot finish retention")

	if s.options.OnLogStart != nil {
		for _, l := range moved {
			s.options.OnLogStart(l)
		}
	}
}

// maybeHastenRetentionLocked is called when the active segment is about to be closed. A fast writer would otherwise overshoot
// retention.bytes by all that it writes in log.retention.check.interval.ms. A round visits every log, so small segments start none.
func (l *Log) maybeHastenRetentionLocked() {
	const (
		largeSegment = 16 << 20
		delay        = 50 * time.Millisecond // It lets partitions that fill at the same rate share a round.
	)
	cfg, closing := l.config.Load(), l.activeSegment()
	isLimited := l.leading && cfg != nil && cfg.Delete && cfg.RetentionBytes >= 0 && !l.uploaded.Tiered
	if isLimited && closing != nil && closing.Size() >= largeSegment {
		l.store.requestWork(&l.store.work.retentionAt, delay)
	}
}

// freeIdleMemory forgets the producers that have not written since cutoffMs, and what only a busy log needs.
func (l *Log) freeIdleMemory(cutoffMs int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.producers.Expire(cutoffMs) {
		l.markDirtyLocked()
	}
	l.verifications.Expire(cutoffMs)

	if active := l.activeSegment(); active != nil && !l.writtenLately {
		active.ForgetTail()
	}
	l.writtenLately = false
	if len(l.sending) == 0 {
		l.sending = nil
	}
}

// retainedStart returns the start that retention.ms and retention.bytes call for. Whole segments go, from the oldest on, and
// the active one is no exception.
func (l *Log) retainedStart(cfg *config.Topic, nowMs int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hold.Expire(LockedLog{l}, cfg, nowMs)
	rules := l.localRetentionLocked(cfg)
	if !l.leading || !rules.applies {
		return l.start
	}

	start, size := l.start, l.countedSizeLocked(nowMs)
	for _, s := range l.segments {
		belowStart := s.End() <= l.start
		expired := belowStart || l.expiredLocked(rules, cfg, Span{s.End(), s.Size(), s.NewestMs()}, size, nowMs)
		if !expired || s.End() > rules.keepFrom {
			break
		}

		// Kafka would keep all of a segment that is not all committed. But followers whose disks are full hold the high
		// watermark back, and they can make room only below this log's start.
		if s.End() > l.highWatermark {
			return max(start, l.highWatermark)
		}
		start = max(start, s.End())
		size -= s.Size()
	}
	return start
}

// countedSizeLocked returns the bytes that count against retention.bytes.
func (l *Log) countedSizeLocked(nowMs int64) int64 {
	var size int64
	for _, s := range l.segments {
		if l.hold.CountsTowardsSize(LockedLog{l}, s.End(), s.NewestMs(), nowMs) {
			size += s.Size()
		}
	}
	return size
}
