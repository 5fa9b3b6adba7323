package schedule

import (
	"time"

	"github.com/klamm-mq/klamm/storage/delaylog"
)

// A record's deliver-after counts from its stamp, the time of its append. If a clock that was ahead made the stamp, the record would
// be late by as much. But it was certainly written before its stamp was found to lie in the future, so it can count from then.
//
// The clock that finds this may itself be the wrong one, and no record may come early. So the correction is kept in memory only, and
// is undone if the clock steps forward again.

// stampCorrection has the records below the offset end count from atMs at the latest. The zero value changes nothing.
type stampCorrection struct{ end, atMs int64 }

// correctDue applies the correction to a new entry. waitMs is how long after its stamp it is due, or 0 for a time that the client named.
func (s *state) correctDue(e *entry, waitMs int64) {
	if waitMs <= 0 {
		return
	}

	stampMs := e.dueMs() - waitMs
	if e.offset < s.correction.end && stampMs > s.correction.atMs {
		stampMs = s.correction.atMs
		e.flags |= corrected
	}
	s.latestStampMs = max(s.latestStampMs, stampMs)
	e.setDue(stampMs + waitMs)
}

// maybeCorrectStamps starts a replay with a correction if some stamp lies in the future, and reports whether it did. It takes a
// replay because entries do not keep their stamps.
func (r *runner) maybeCorrectStamps(now time.Time) (replays bool) {
	ahead := time.Duration(r.state.latestStampMs-now.UnixMilli()) * time.Millisecond
	if r.state.latestStampMs == 0 || ahead <= delaylog.MaxStampSkew {
		return false
	}

	r.clockWarnings.Warn().Stringer("ahead", ahead).
		Msgf("the schedule has records that are stamped in the future, so a clock has gone back; their %s counts from now", headerAfter)
	r.resetState()
	r.state.correction = stampCorrection{end: r.written, atMs: now.UnixMilli()}
	return true
}

// dropStampCorrection starts a replay with the stamps as the log has them, if they have been corrected.
func (r *runner) dropStampCorrection() {
	r.lockState()
	defer r.unlockState()
	if r.state.correction != (stampCorrection{}) {
		r.resetState()
	}
}

// clockWatch notices steps of the wall clock by comparing it with the monotonic one. It holds the last reading of each.
type clockWatch struct{ wall, monotonic time.Time }

// steppedForward reports whether the wall clock has jumped ahead since the last call.
func (w *clockWatch) steppedForward(now time.Time) bool {
	last := *w
	*w = clockWatch{wall: now, monotonic: time.Now()}
	if last.wall.IsZero() {
		return false
	}

	gained := now.Sub(last.wall) - w.monotonic.Sub(last.monotonic)
	return gained > delaylog.MaxStampSkew
}
