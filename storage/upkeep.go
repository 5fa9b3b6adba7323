package storage

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

const (
	// Changes are checkpointed after flushInterval, or sooner once flushBytes
	// were written. This bounds what recovery has to scan.
	flushInterval = 5 * time.Second
	flushBytes    = 64 << 20
	// sweepDelay gathers the settings changes of many partitions into one sweep.
	sweepDelay = 500 * time.Millisecond
)

// agenda is the work that waits for the store's goroutines. A zero time means never.
type agenda struct {
	flushAt, syncAt, sweepAt, startsAt time.Time
	dirty                              []*Log // changed since their last checkpoint
	urgent                             []*Log // to be synced sooner, for flush.ms
	moved                              []*Log // whose start has followed the leader's
	damaged                            []*Log // to be announced
	suspects                           []suspect
}

type suspect struct {
	log     *Log
	segment *segment
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// plan changes the agenda, and brings one of its times forward to delay from now.
func (s *Store) plan(at *time.Time, delay time.Duration, change func(*agenda)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change != nil {
		change(&s.agenda)
	}
	if due := time.Now().Add(delay); at.IsZero() || due.Before(*at) {
		*at = due
		signal(s.wakeUpkeep)
	}
}

func (s *Store) sweepSoon() { s.plan(&s.agenda.sweepAt, sweepDelay, nil) }

func (s *Store) announceDamage(l *Log) {
	s.plan(&s.agenda.flushAt, 0, func(a *agenda) { a.damaged = append(a.damaged, l) })
}

// suspect has a segment inspected, after a read of it came up short.
func (s *Store) suspect(l *Log, g *segment) {
	s.plan(&s.agenda.flushAt, 0, func(a *agenda) {
		if !slices.Contains(a.suspects, suspect{l, g}) {
			a.suspects = append(a.suspects, suspect{l, g})
		}
	})
}

func (l *Log) markDirty() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.markDirtyLocked()
}

func (l *Log) markDirtyLocked() {
	if !l.dirty {
		l.dirty = true
		l.store.plan(&l.store.agenda.flushAt, flushInterval, func(a *agenda) { a.dirty = append(a.dirty, l) })
	}
}

func (l *Log) wroteLocked(bytes int64, cfg *config.Topic) {
	s := l.store
	l.written = true
	l.markDirtyLocked()
	if total := s.unflushed.Add(bytes); total >= flushBytes && total-bytes < flushBytes {
		s.plan(&s.agenda.flushAt, 0, nil)
	}
	if !l.urgent && cfg.Flush >= 0 && cfg.Flush < flushInterval {
		l.urgent = true
		s.plan(&s.agenda.syncAt, cfg.Flush, func(a *agenda) { a.urgent = append(a.urgent, l) })
	}
}

// runUpkeep flushes and sweeps when the agenda says so.
func (s *Store) runUpkeep() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for s.failure() == nil {
		s.plan(&s.agenda.sweepAt, s.config().LogRetentionCheckInterval, nil)
		if s.takeDue(&s.agenda.syncAt) {
			s.syncUrgent()
		}
		if s.takeDue(&s.agenda.startsAt) {
			s.warn(s.saveStarts(), "cannot record the logs' starts")
		}
		if s.takeDue(&s.agenda.sweepAt) {
			s.sweep()
			signal(s.wakeCleaner)
			signal(s.wakeUpkeep)
		}
		if s.takeDue(&s.agenda.flushAt) {
			s.reportDamage()
			s.warn(s.flush(), "cannot write the checkpoint")
		}
		s.warn(s.refillReserve(), "cannot hold space back for a full disk")
		timer.Reset(s.untilDue())
		select {
		case <-s.stop:
			return
		case <-s.wakeUpkeep:
		case <-timer.C:
		}
	}
}

func (s *Store) takeDue(at *time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := !at.IsZero() && !time.Now().Before(*at)
	if due {
		*at = time.Time{}
	}
	return due
}

func (s *Store) untilDue() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := time.Hour
	for _, at := range []time.Time{s.agenda.flushAt, s.agenda.syncAt, s.agenda.sweepAt, s.agenda.startsAt} {
		if !at.IsZero() {
			wait = min(wait, time.Until(at))
		}
	}
	return wait
}

// take empties one of the agenda's lists.
func take[T any](s *Store, list *[]T) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := *list
	*list = nil
	return taken
}

func (s *Store) syncUrgent() {
	for _, l := range take(s, &s.agenda.urgent) {
		l.mu.Lock()
		l.urgent = false
		end := l.end
		l.mu.Unlock()
		s.warn(l.Sync(end), "cannot sync a log")
	}
}

func (s *Store) reportDamage() {
	for _, x := range take(s, &s.agenda.suspects) {
		s.warn(x.log.inspect(x.segment, nil), "cannot check a segment")
	}
	for _, l := range take(s, &s.agenda.damaged) {
		if s.onDamage != nil && l.usable() == nil && l.Damage() != nil {
			s.onDamage(l)
		}
	}
}

// flush checkpoints every log that has changed, and removes deleted ones.
func (s *Store) flush() error {
	s.upkeep.lock()
	s.unflushed.Store(0)
	logs := take(s, &s.agenda.dirty)
	for _, l := range logs {
		l.mu.Lock()
		l.dirty = false
		l.mu.Unlock()
	}
	err := s.save(logs...)
	trash, recorded := s.trash, len(s.forgotten) == 0
	if recorded {
		s.trash = nil
	} else {
		s.plan(&s.agenda.flushAt, flushInterval, nil)
	}
	s.upkeep.unlock()
	for _, dir := range trash {
		s.warn(s.emptyTrash(dir, recorded), "cannot remove a deleted log")
	}
	return err
}
