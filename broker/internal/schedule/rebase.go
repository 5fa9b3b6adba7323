package schedule

import (
	"time"

	"github.com/klamm-mq/klamm/storage"
)

// A record with deliver-after counts from its stamp. If a clock that was ahead made the stamp, the record would be late
// by as much. It was certainly written before its stamp was found to lie in the future, so it counts from then.
//
// The clock that finds this may itself be the wrong one. So the log keeps the first times, and is read again if the
// clock steps forward.

// rebase has the records below end count from atMs at the latest. The zero rebase changes nothing.
type rebase struct{ end, atMs int64 }

// setDue gives e its time. waitMs is how long after its stamp that is, or 0 for a time that the client named.
func (s *state) setDue(e *entry, dueMs, waitMs int64) {
	if waitMs > 0 {
		if e.offset < s.rebase.end && dueMs-waitMs > s.rebase.atMs {
			dueMs = s.rebase.atMs + waitMs
			e.flags |= rebased
		}
		s.latestStampMs = max(s.latestStampMs, dueMs-waitMs)
	}
	e.setDue(dueMs)
}

// checkStamps starts to read the log again if the clock has moved against the stamps, and reports whether it did.
func (r *runner) checkStamps(now time.Time) (reloads bool) {
	ahead := time.Duration(r.state.latestStampMs-now.UnixMilli()) * time.Millisecond
	if r.state.latestStampMs == 0 || ahead <= storage.MaxStampSkew {
		return false
	}
	r.alarm.Warn().Stringer("ahead", ahead).
		Msgf("the schedule has records that are stamped in the future, so a clock has gone back; their %s counts from now", headerAfter)
	r.reset()
	r.state.rebase = rebase{r.written, now.UnixMilli()}
	return true
}

// clockWatch sees the wall clock step forward.
type clockWatch struct{ wall, monotonic time.Time }

func (w *clockWatch) steppedForward(now time.Time) bool {
	last := *w
	*w = clockWatch{now, time.Now()}
	return !last.wall.IsZero() && now.Sub(last.wall)-w.monotonic.Sub(last.monotonic) > storage.MaxStampSkew
}
