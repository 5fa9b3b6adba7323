package storage

import (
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
	// newLogBytes is what a new log counts for. Its directory, its two files and their inodes each take a block, however small
	// the first batch is.
	newLogBytes = 16 << 10
	// retentionDelay gathers the new settings of many partitions into one round of retention.
	retentionDelay = 500 * time.Millisecond
)

// pendingWork is what waits for the maintainer, the goroutine that flushes and applies retention. Logs put themselves on its
// lists, so that an idle log costs nothing. Appends do that too, so it has no lock. Work is listed before it is made due, and the
// maintainer clears the time before it takes the list, so nothing is left behind.
type pendingWork struct {
	flushAt, syncAt, saveStartsAt, retentionAt dueTime

	dirty      workList[*Log] // These have changed since their last checkpoint.
	syncDue    workList[*Log] // These are to be synced before the next checkpoint, because of flush.ms.
	startMoved workList[*Log] // These have followed their leader's start.

	// These two are dealt with just before a flush.
	suspects workList[suspect]
	damaged  workList[*Log]
}

// suspect is a segment that is to be checked for damage.
type suspect struct {
	log     *Log
	segment *segment.Segment
}

// runMaintainer does each kind of pending work when it is due, until the store closes or fails.
func (s *Store) runMaintainer() {
	for s.failure() == nil {
		s.requestWork(&s.work.retentionAt, s.config().LogRetentionCheckInterval)

		if s.work.syncAt.takeIfDue() {
			s.syncDueLogs()
		}
		if s.work.saveStartsAt.takeIfDue() {
			s.warn(s.saveStarts(), "cannot record the logs' starts")
		}
		if s.work.retentionAt.takeIfDue() {
			s.applyRetention()
			wake(s.wakeCleaner)    // New settings may have made a log due for compaction too.
			wake(s.wakeMaintainer) // The next turn of this loop requests the next round.
		}
		if s.work.flushAt.takeIfDue() {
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

// requestWork makes one kind of work due within delay, unless it is due sooner.
func (s *Store) requestWork(due *dueTime, delay time.Duration) {
	if due.bringForward(time.Now().Add(delay)) {
		wake(s.wakeMaintainer)
	}
}

func (s *Store) untilNextWork() time.Duration {
	wait := time.Hour
	for _, due := range []*dueTime{&s.work.flushAt, &s.work.syncAt, &s.work.saveStartsAt, &s.work.retentionAt} {
		if at := due.at.Load(); at != nil {
			wait = min(wait, time.Until(*at))
		}
	}
	return wait
}

func (s *Store) flushWithin(delay time.Duration) { s.requestWork(&s.work.flushAt, delay) }

func (s *Store) applyRetentionSoon() { s.requestWork(&s.work.retentionAt, retentionDelay) }

func (s *Store) announceDamageSoon(l *Log) {
	s.work.damaged.add(l)
	s.flushWithin(0)
}

func (s *Store) checkSegmentSoon(l *Log, suspected *segment.Segment) {
	if next := (suspect{l, suspected}); !s.work.suspects.contains(next) {
		s.work.suspects.add(next)
	}
	s.flushWithin(0)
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
		l.store.work.dirty.add(l)
		l.store.flushWithin(flushInterval)
	}
}

// noteWriteLocked requests the work that follows from an append.
func (l *Log) noteWriteLocked(bytes int64, cfg *config.Topic) {
	s := l.store
	l.writtenLately = true
	l.markDirtyLocked()

	s.countUnflushed(bytes)

	syncsBeforeCheckpoint := cfg.Flush >= 0 && cfg.Flush < flushInterval
	if syncsBeforeCheckpoint && !l.syncDue {
		l.syncDue = true
		s.work.syncDue.add(l)
		s.requestWork(&s.work.syncAt, cfg.Flush)
	}
}

// UnflushedBytes returns what all logs, of leaders and of followers, have written since the last flush.
func (s *Store) UnflushedBytes() int64 { return s.unflushedBytes.Load() }

func (s *Store) countUnflushed(bytes int64) {
	total := s.unflushedBytes.Add(bytes)
	justCrossed := total >= flushBytes && total-bytes < flushBytes
	if justCrossed {
		s.flushWithin(0)
	}
}

func (s *Store) syncDueLogs() {
	for _, l := range s.work.syncDue.takeAll() {
		l.mu.Lock()
		l.syncDue = false
		end := l.end
		l.mu.Unlock()
		s.warn(l.Sync(end), "cannot sync a log")
	}
}

func (s *Store) checkSuspects() {
	for _, suspect := range s.work.suspects.takeAll() {
		s.warn(suspect.log.checkSegment(suspect.segment, nil), "cannot check a segment")
	}
}

// announceDamage passes over a log whose damage has been truncated or deleted since it was found.
func (s *Store) announceDamage() {
	for _, l := range s.work.damaged.takeAll() {
		if s.options.OnDamage != nil && l.checkOpen() == nil && l.Damage() != nil {
			s.options.OnDamage(l)
		}
	}
}
