package storage

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

// unconfirmedSweepDelay is how soon a sweep is tried again whose settings were in doubt.
const unconfirmedSweepDelay = 2 * time.Second

// settingsAreCurrent reports whether the logs' settings include every change made before the call.
func (s *Store) settingsAreCurrent() bool { return s.confirmSettings == nil || s.confirmSettings() }

// sweep applies retention to every log, and lets go of what idle ones hold.
func (s *Store) sweep() {
	nowMs := s.clock.TrustedMs()
	if !s.settingsAreCurrent() {
		s.plan(&s.agenda.sweepAt, unconfirmedSweepDelay, nil)
		return
	}
	cutoffMs := nowMs - s.config().ProducerIDExpiration.Milliseconds()
	var moved []*Log
	for _, l := range s.allLogs() {
		_, _, err := l.AdvanceDue(nowMs)
		s.warn(err, "cannot find what is due")
	}
	s.upkeep.lock()
	for _, l := range s.allLogs() {
		l.forgetIdle(cutoffMs)
		if cfg := l.config.Load(); cfg != nil && l.advanceStart(l.retainedFrom(cfg, nowMs)) {
			moved = append(moved, l)
		}
	}
	err := s.saveFreeingSpace(moved)
	s.upkeep.unlock()
	s.warn(err, "cannot finish retention")
	if s.onLogStart != nil {
		for _, l := range moved {
			s.onLogStart(l)
		}
	}
}

func (l *Log) forgetIdle(cutoffMs int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.producers.expire(cutoffMs) {
		l.markDirtyLocked()
	}
	maps.DeleteFunc(l.verifying, func(_ int64, v verification) bool { return v.startedMs <= cutoffMs })
	if s := l.active(); s != nil && !l.written {
		s.tail = nil
	}
	if len(l.verifying) == 0 {
		l.verifying = nil
	}
	if len(l.sending) == 0 {
		l.sending = nil
	}
	l.written = false
}

// retainedFrom returns the end of the last segment that retention lets go, or the high watermark if that is lower.
func (l *Log) retainedFrom(cfg *config.Topic, nowMs int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.agePendingLocked(cfg, nowMs)
	if !l.leading {
		return l.start
	}
	start, size := l.start, l.countedSize(cfg, nowMs)
	for _, s := range l.segments {
		old := cfg.Retention >= 0 && l.visibleForMs(s, cfg, nowMs) > cfg.Retention.Milliseconds()
		surplus := cfg.RetentionBytes >= 0 && size-s.size >= cfg.RetentionBytes
		if !cfg.Delete || s.end > l.spared(cfg) || !old && !surplus && s.end > l.start {
			break
		}
		if s.end > l.highWatermark {
			// Followers that are full hold the watermark back, and can make room only below this log's start.
			return max(start, l.highWatermark)
		}
		start, size = max(start, s.end), size-s.size
	}
	return start
}

// advanceStart raises the start in memory, and drops the segments below it.
// Their files go after the next checkpoint. Store.upkeep is held.
func (l *Log) advanceStart(offset int64) (changed bool) {
	l.mu.Lock()
	offset = max(l.start, min(offset, l.highWatermark))
	if l.closed || l.cutPending && offset <= min(l.start, l.savedStart) {
		l.mu.Unlock()
		return false
	}
	changed, l.start = offset > l.start, offset
	l.epochs.trim(offset)
	last := l.active()
	emptied := last != nil && last.size > 0 && last.end <= offset && !l.cutPending
	l.mu.Unlock()
	if emptied {
		// An empty segment keeps the log's end on record in a file name. If the
		// disk has no room for one, the checkpoint alone does.
		l.gate.lock()
		defer l.gate.unlock()
		if l.Offsets().End == offset {
			l.store.warn(l.roll(), "cannot start an empty segment")
		}
	}
	l.mu.Lock()
	n := l.segmentAt(offset)
	if n > 0 && n == len(l.segments) && (!emptied || l.active().size == 0) {
		n--
	}
	var dropped []*segment
	if n > 0 {
		dropped, l.segments = l.segments[:n], slices.Clone(l.segments[n:])
	}
	l.mu.Unlock()
	if n > 0 {
		l.store.files.retireSegments(dropped)
		l.chores = append(l.chores, func() error { return l.removeFiles(dropped) })
		l.expired = append(l.expired, dropped...)
	}
	return changed || n > 0
}

// saveFreeingSpace is save for logs whose start has moved. With no room for the
// checkpoint, their expired segments go first: the worst that a crash can then
// do is report them as missing.
func (s *Store) saveFreeingSpace(logs []*Log) error {
	err := s.save(logs...)
	if errors.Is(err, ErrDiskFull) {
		for _, l := range logs {
			s.warn(l.removeFiles(l.expired), "cannot remove expired segments")
		}
		err = s.save(logs...)
	}
	for _, l := range logs {
		l.expired = nil
	}
	return err
}
