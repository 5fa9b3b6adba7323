package storage

import (
	"math"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
)

// Grace keeps a change of settings from handing records to retention that nobody has had the time to read. The leader
// sets it, and followers copy it.
type Grace struct {
	// FormerDelayMs is the longest delay that the log has had, and ShortenedMs is when its delay last fell.
	FormerDelayMs, ShortenedMs int64
	// Pending is for a log that is no longer a schedule.
	Pending Pending
}

// Pending bounds the undelivered records of a schedule. It is zero if there are none.
type Pending struct {
	End       int64 // they lie between the floor and this offset
	LastDueMs int64
}

// AnyPending stands for records that nobody has counted.
var AnyPending = Pending{math.MaxInt64, math.MaxInt64}

func graceSection() section {
	return section{
		tag: 21, item: format.RetentionGraceSection,
		encode: func(s *state, e *encoder) {
			if g := s.grace; g != (Grace{}) {
				e.ints(g.FormerDelayMs, g.ShortenedMs, g.Pending.End, g.Pending.LastDueMs)
			}
		},
		decode: func(s *state, d *decoder) {
			d.ints(&s.grace.FormerDelayMs, &s.grace.ShortenedMs, &s.grace.Pending.End, &s.grace.Pending.LastDueMs)
		},
	}
}

// Grace returns what the leader tells its followers.
func (l *Log) Grace() Grace {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.grace
}

// CopyGrace gives a follower its leader's Grace.
func (l *Log) CopyGrace(g Grace) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A leader of an earlier release sends none, and the follower then goes by the changes that it has seen itself.
	g.FormerDelayMs = max(g.FormerDelayMs, l.grace.FormerDelayMs)
	g.ShortenedMs = max(g.ShortenedMs, l.grace.ShortenedMs)
	l.setGraceLocked(g)
}

// SparePending says what retention must leave alone once the log is no schedule. As long as it is one, that is AnyPending.
func (l *Log) SparePending(p Pending) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.grace
	g.Pending = p
	if l.config.Load().ScheduleTarget != "" {
		g.Pending = AnyPending
	}
	l.setGraceLocked(g)
}

func (l *Log) setGraceLocked(g Grace) {
	if g != l.grace {
		l.grace = g
		l.markDirtyLocked()
		l.store.plan(&l.store.agenda.flushAt, 0, nil)
	}
}

// agePendingLocked ends the hold on a former schedule's records once retention.ms has passed since the last fell due.
func (l *Log) agePendingLocked(cfg *config.Topic, nowMs int64) {
	g := l.grace
	switch {
	case cfg.ScheduleTarget != "" || g.Pending.End == 0 || nowMs == 0:
	case g.Pending == AnyPending: // no leader saw the target go
		g.Pending = Pending{l.end, nowMs + config.MaxDelay.Milliseconds()}
	case nowMs-g.Pending.LastDueMs > cfg.Retention.Milliseconds():
		g.Pending = Pending{}
	}
	l.setGraceLocked(g)
}

// HoldsSchedule reports whether the log is a schedule's, or has been.
func (l *Log) HoldsSchedule() bool {
	if l.config.Load().ScheduleTarget != "" {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.floor > 0 || l.grace.Pending.End > 0
}

// visibleForMs returns for how long consumers have been able to read all of a segment. Retention and compaction count
// that, and not the time since the append.
func (s *state) visibleForMs(g *segment, cfg *config.Topic, nowMs int64) int64 {
	ageMs := nowMs - g.newestMs()
	delayMs := max(cfg.DeliveryDelay.Milliseconds(), s.delay.Ms)
	return min(ageMs-delayMs, max(ageMs-s.grace.FormerDelayMs, nowMs-s.grace.ShortenedMs))
}

// countedSize returns the bytes that count against retention.bytes. Those that a delay holds back do not, or a backlog
// would have each segment deleted as it fell due. Nor does what a shorter delay has released ahead of its time.
func (s *state) countedSize(cfg *config.Topic, nowMs int64) (size int64) {
	for _, g := range s.segments {
		early := s.grace.FormerDelayMs > 0 && g.newestMs() <= s.grace.ShortenedMs && nowMs-g.newestMs() < s.grace.FormerDelayMs
		if g.end <= s.due() && !early {
			size += g.size
		}
	}
	return size
}
