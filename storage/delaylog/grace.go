package delaylog

import (
	"math"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/storage"
)

// Grace keeps a change of settings from handing records to retention that nobody has had the time to read. Without it, removing a
// delay of ten days would make ten days of records visible and expired in the same moment. It survives a restart only from
// format level 2 on.
type Grace struct {
	// FormerDelayMs is the longest delay that the log has had before a shorter one. ShortenedMs is when its delay last fell.
	FormerDelayMs, ShortenedMs int64
	// Pending is for a log that is no longer a schedule.
	Pending Pending
}

// Pending bounds the records that a schedule had not delivered when it lost its target. It is zero if there are none.
type Pending struct {
	End       int64 // They lie between the floor and this offset.
	LastDueMs int64
}

// AnyPending stands for records that nobody has counted. It is what a schedule has while it runs, so that its records are safe
// even if no leader sees the target go.
func AnyPending() Pending { return Pending{End: math.MaxInt64, LastDueMs: math.MaxInt64} }

func (g *Grace) fields(c *codec.Codec) {
	c.Int64s(&g.FormerDelayMs, &g.ShortenedMs, &g.Pending.End, &g.Pending.LastDueMs)
}

// Grace returns what the leader tells its followers.
func (l *Log) Grace() (g Grace) {
	l.log.WithLock(func(storage.LockedLog) { g = l.grace })
	return g
}

// CopyGrace gives a follower its leader's Grace.
func (l *Log) CopyGrace(g Grace) {
	l.log.WithLock(func(log storage.LockedLog) {
		// A leader of an earlier release sends none, and the follower then goes by the changes that it has seen itself.
		g.FormerDelayMs = max(g.FormerDelayMs, l.grace.FormerDelayMs)
		g.ShortenedMs = max(g.ShortenedMs, l.grace.ShortenedMs)
		l.setGrace(log, g)
	})
}

// SparePending says what retention must leave alone once the log is no schedule. As long as it is one, that is AnyPending.
func (l *Log) SparePending(pending Pending) {
	l.log.WithLock(func(log storage.LockedLog) {
		if l.log.Config().ScheduleTarget != "" {
			pending = AnyPending()
		}
		l.setPending(log, pending)
	})
}

func (l *Log) setPending(log storage.LockedLog, pending Pending) {
	g := l.grace
	g.Pending = pending
	l.setGrace(log, g)
}

func (l *Log) setGrace(log storage.LockedLog, g Grace) {
	if g != l.grace {
		l.grace = g
		log.CheckpointSoon()
	}
}
