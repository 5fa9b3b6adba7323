package schedule

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/storage/delaylog"
)

const (
	// cleanUpInterval is how often a busy runner raises the floor.
	cleanUpInterval = time.Second
	// handOverTimeout bounds the wait for the last writes of a former schedule to commit.
	handOverTimeout = 5 * time.Second
)

// cleanUpIsDue also brings the next cleanUp forward if something has happened that may let the floor rise.
func (r *runner) cleanUpIsDue(now time.Time) bool {
	outbox := &r.state.outbox
	floorMayRise := r.state.next != r.cleanedUpTo || outbox.ids > 0 || outbox.sentIsUnrecorded()
	if floorMayRise && r.nextCleanUp.Sub(now) > cleanUpInterval {
		r.nextCleanUp = now.Add(cleanUpInterval)
	}

	clockWentBack := r.nextCleanUp.Sub(now) > maxSleep
	return !now.Before(r.nextCleanUp) || clockWentBack
}

// cleanUp lets retention have the records below the floor, and sets going what will raise the floor further: it plans copies, and
// writes down which notices are sent and that the last delivery is complete.
func (r *runner) cleanUp(now time.Time) error {
	s := r.state
	wait := maxSleep
	var expiredBeforeMs int64
	if retention := r.cluster.retention(); retention >= 0 {
		expiredBeforeMs = now.UnixMilli() - retention.Milliseconds()
		wait = min(wait, max(retention, cleanUpInterval))
	}
	r.nextCleanUp = now.Add(wait)
	r.cleanedUpTo = s.next

	floor := s.floor()
	if floor > r.log.Floor() {
		r.log.RaiseFloor(floor)
	}
	if r.toCopy.empty() {
		r.toCopy = copyRange{from: floor, end: s.usage.wastefulEnd(s.next, expiredBeforeMs)}
	}

	if s.outbox.sentIsUnrecorded() {
		// Without this record, a new leader would send the notices of all that is pending again.
		if err := r.appendControl(sentBatch(s.outbox.sent)); err != nil {
			return err
		}
	}

	if len(s.delivery.entries) == 0 || r.hasOpenDelivery() {
		return nil
	}
	// A delivery holds the floor until the next firing. None has come, so an empty one is written, or tried again soon.
	r.nextCleanUp = now.Add(cleanUpInterval)
	return r.appendControl(firing{}.batch(now.UnixMilli()))
}

// handOverToRetention is for a topic that has stopped being a schedule. It tells the log which records are still pending, so that
// retention may take the others, and returns their number. If it fails, retention leaves the log alone from its floor for as long
// as any record could be pending.
func (r *runner) handOverToRetention(ctx context.Context, now time.Time) (count int, err error) {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	_, end := r.log.Bounds()
	if err := awaitCommit(ctx, r.log, end); err != nil {
		return 0, err
	}

	err = r.withState(ctx, func(s *state) {
		count = s.pending + s.undecided
		if r.hasOpenDelivery() {
			count += len(s.delivery.entries)
		}

		// Unsent notices count too: if the topic becomes a schedule again, they must still cancel records elsewhere.
		var needed delaylog.Pending
		if count > 0 || s.outbox.ids > 0 {
			needed = s.pendingBounds(now.UnixMilli())
		}
		r.log.RaiseFloor(s.floor())
		r.log.SparePending(needed)
	})
	return count, err
}

// pendingBounds returns an offset and a time beyond which nothing is pending. Overdue records count as due at nowMs, so that they
// too get a full retention.ms.
func (s *state) pendingBounds(nowMs int64) delaylog.Pending {
	bounds := delaylog.Pending{End: s.next, LastDueMs: nowMs}
	for i := range s.count {
		if e := s.at(i); !e.finished() {
			bounds.LastDueMs = max(bounds.LastDueMs, e.dueMs())
		}
	}
	return bounds
}

// floor returns the first offset that a replay still needs. Four things hold it down: an order whose batch is not committed yet, the
// oldest unfinished record with its order, the last delivery, and the notices that some partition lacks.
func (s *state) floor() int64 {
	for s.oldest < s.count && s.at(s.oldest).finished() {
		s.oldest++
	}

	floor := s.runStartingAt(s.next).offset
	if s.oldest < s.count {
		floor = s.runs.replayFrom(s.at(s.oldest).offset)
	}
	if len(s.delivery.entries) > 0 {
		floor = min(floor, s.delivery.replayFrom)
	}
	for i := range s.outbox.queue {
		floor = min(floor, s.outbox.queue[i].replayFrom)
	}
	return floor
}
