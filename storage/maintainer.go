package storage

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/storage/segment"
)

const (
	// A change is checkpointed after flushInterval, or sooner once the logs have written flushBytes. That bounds what recovery
	// has to read.
	flushInterval = 5 * time.Second
	flushBytes    = 64 << 20
	// retentionDelay gathers the new settings of many partitions into one round of retention.
	retentionDelay = 500 * time.Millisecond
)

// pendingWork is what waits for the maintainer, the goroutine that flushes and applies retention. Logs put themselves on its
// lists, so that an idle log costs nothing. Store.mu guards it.
type pendingWork struct {
	// Each kind of work is due at one of these times. The zero time means never.
	flushAt, syncAt, saveStartsAt, retentionAt time.Time

	dirty      []*Log // These have changed since their last checkpoint.
	syncDue    []*Log // These are to be synced before the next checkpoint, because of flush.ms.
	startMoved []*Log // These have followed their leader's start.

	// These two are dealt with just before a flush.
	suspects []suspect
	damaged  []*Log
}

// suspect is a segment that is to be checked for damage.
type suspect struct {
	log     *Log
	segment *segment.Segment
}

// runMaintainer does each kind of pending work when it is due, until the store closes or fails.
func (s *Store) runMaintainer() {
	for s.failure() == nil {
		s.requestWork(&s.work.retentionAt, s.config().LogRetentionCheckInterval, nil)

		if s.takeIfDue(&s.work.syncAt) {
			s.syncDueLogs()
		}
		if s.takeIfDue(&s.work.saveStartsAt) {
			s.warn(s.saveStarts(), "cannot record the logs' starts")
		}
		if s.takeIfDue(&s.work.retentionAt) {
			s.applyRetention()
			wake(s.wakeCleaner)    // New settings may have made a log due for compaction too.
			wake(s.wakeMaintainer) // The next turn of this loop requests the next round.
		}
		if s.takeIfDue(&s.work.flushAt) {
			s.checkSuspects()
			s.announceDamage()
			s.warn(s.Flush(), "cannot write the checkpoint")
		}
		s.warn(s.refillReserve(), "cannot hold space back for a full disk")

		if !retry.Sleep(s.running, s.wakeMaintainer, s.untilNextWork()) {
			return
		}
	}
}

// wake signals a channel with one slot, unless a signal is already waiting there.
func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// requestWork makes one kind of work due within delay, unless it is due sooner. If add is not nil, it is called under Store.mu
// to put something on a list.
func (s *Store) requestWork(dueAt *time.Time, delay time.Duration, add func(*pendingWork)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if add != nil {
		add(&s.work)
	}
	if due := time.Now().Add(delay); dueAt.IsZero() || due.Before(*dueAt) {
		*dueAt = due
		wake(s.wakeMaintainer)
	}
}

func (s *Store) takeIfDue(dueAt *time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := !dueAt.IsZero() && !time.Now().Before(*dueAt)
	if due {
		*dueAt = time.Time{}
	}
	return due
}

// takeAll empties one of the lists of pending work, and returns what it held.
func takeAll[T any](s *Store, list *[]T) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := *list
	*list = nil
	return taken
}

func (s *Store) untilNextWork() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := time.Hour
	for _, dueAt := range []time.Time{s.work.flushAt, s.work.syncAt, s.work.saveStartsAt, s.work.retentionAt} {
		if !dueAt.IsZero() {
			wait = min(wait, time.Until(dueAt))
		}
	}
	return wait
}

func (s *Store) flushWithin(delay time.Duration) { s.requestWork(&s.work.flushAt, delay, nil) }

func (s *Store) applyRetentionSoon() { s.requestWork(&s.work.retentionAt, retentionDelay, nil) }

func (s *Store) announceDamageSoon(l *Log) {
	s.requestWork(&s.work.flushAt, 0, func(work *pendingWork) { work.damaged = append(work.damaged, l) })
}

func (s *Store) checkSegmentSoon(l *Log, suspected *segment.Segment) {
	s.requestWork(&s.work.flushAt, 0, func(work *pendingWork) {
		if next := (suspect{l, suspected}); !slices.Contains(work.suspects, next) {
			work.suspects = append(work.suspects, next)
		}
	})
}

// markDirty has the log's state go into the next checkpoint.
func (l *Log) markDirty() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.markDirtyLocked()
}

func (l *Log) markDirtyLocked() {
	if !l.dirty {
		l.dirty = true
		l.store.requestWork(&l.store.work.flushAt, flushInterval, func(work *pendingWork) { work.dirty = append(work.dirty, l) })
	}
}

// noteWriteLocked requests the work that follows from an append. Only the first append after a flush takes Store.mu.
func (l *Log) noteWriteLocked(bytes int64, cfg *config.Topic) {
	s := l.store
	l.writtenLately = true
	l.markDirtyLocked()

	total := s.unflushedBytes.Add(bytes)
	justCrossed := total >= flushBytes && total-bytes < flushBytes
	if justCrossed {
		s.flushWithin(0)
	}

	syncsBeforeCheckpoint := cfg.Flush >= 0 && cfg.Flush < flushInterval
	if syncsBeforeCheckpoint && !l.syncDue {
		l.syncDue = true
		s.requestWork(&s.work.syncAt, cfg.Flush, func(work *pendingWork) { work.syncDue = append(work.syncDue, l) })
	}
}

func (s *Store) syncDueLogs() {
	for _, l := range takeAll(s, &s.work.syncDue) {
		l.mu.Lock()
		l.syncDue = false
		end := l.end
		l.mu.Unlock()
		s.warn(l.Sync(end), "cannot sync a log")
	}
}

func (s *Store) checkSuspects() {
	for _, suspect := range takeAll(s, &s.work.suspects) {
		s.warn(suspect.log.checkSegment(suspect.segment, nil), "cannot check a segment")
	}
}

// announceDamage passes over a log whose damage has been truncated or deleted since it was found.
func (s *Store) announceDamage() {
	for _, l := range takeAll(s, &s.work.damaged) {
		if s.options.OnDamage != nil && l.checkOpen() == nil && l.Damage() != nil {
			s.options.OnDamage(l)
		}
	}
}
