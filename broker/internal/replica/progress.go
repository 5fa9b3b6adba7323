package replica

import (
	"math"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// noTarget is the targetEnd of a follower that has no earlier fetch to be measured against.
const noTarget = math.MaxInt64

// follower is what a leader has learnt of another replica from its fetches in this leader epoch. Partition.mu guards it.
type follower struct {
	id int32
	// brokerEpoch tells which run of the follower's broker reported the offsets. It and they are -1 until the first fetch.
	brokerEpoch int64
	start, end  int64
	// cleaned is how far the follower has compacted its log.
	cleaned int64

	// The follower is known to hold all that the leader's log held at the time caughtUpAt. The time since then is its lag.
	caughtUpAt time.Time
	// Under load a follower never reaches the leader's end, which keeps moving. So targetEnd is where the leader's log ended at an
	// earlier fetch, at the time targetSetAt. When the follower gets there, it has caught up with that time.
	targetEnd   int64
	targetSetAt time.Time

	// cursor is that of its last fetch, or nil.
	cursor  *Cursor
	backlog backlog
	catchUp catchUp
}

// newFollower returns a follower of which nothing is known but that its lag counts from caughtUpAt. Its end is below every offset,
// so a new leader commits nothing until each member of the ISR has fetched from it, and so shown that their logs agree.
func (m *Manager) newFollower(id int32, caughtUpAt time.Time) follower {
	return follower{
		id: id, brokerEpoch: -1, start: -1, end: -1,
		caughtUpAt: caughtUpAt, targetEnd: noTarget,
		backlog: backlog{window: m.backpressure.windows.of(id, 0, m.Config())},
	}
}

// followerLocked returns nil unless the broker is a follower. The pointer is valid while p.mu is held.
func (p *Partition) followerLocked(id int32) *follower {
	for i := range p.followers {
		if p.followers[i].id == id {
			return &p.followers[i]
		}
	}
	return nil
}

// inSession reports whether the follower's fetch session still holds the partition, and its last fetch of it succeeded.
func (f *follower) inSession() bool { return f.cursor != nil && f.cursor.following.Load() }

// isFetching reports whether f still follows in this leader epoch. A session does not name an idle partition in each fetch,
// so it is the session's last fetch that counts.
func (f *follower) isFetching(cfg *config.Broker, now time.Time) bool {
	return f.inSession() && now.Sub(f.cursor.subscriber.LastFetchAt()) <= maxFetchAge(cfg)
}

// sentFetchAfter is stricter than isFetching, since it goes by when the fetch was sent. A leader that wakes from a long pause
// finds fetches in its sockets from followers that have long had another leader (TestFetchFromBeforeAPauseProvesNothing).
func (f *follower) sentFetchAfter(t time.Time) bool {
	return f.inSession() && f.cursor.subscriber.LastFetchSentAfter().After(t)
}

// maxFetchAge is how old the last fetch of a follower may be that still follows.
func maxFetchAge(cfg *config.Broker) time.Duration {
	return cfg.ReplicaFetchWaitMax + cfg.BrokerSessionTimeout/2
}

// trackFollowersLocked brings p.followers in line with the replicas and the ISR in p.state, which has replaced before.
func (p *Partition) trackFollowersLocked(before *image.Partition, now time.Time) {
	p.followers = slices.DeleteFunc(p.followers, func(f follower) bool {
		removed := !slices.Contains(p.state.Replicas, f.id)
		if removed {
			f.backlog.clear()
		}
		return removed
	})

	for _, id := range p.state.Replicas {
		if id == p.m.NodeID {
			continue
		}
		f, inISR := p.followerLocked(id), p.inISRLocked(id)
		switch {
		case f == nil && inISR:
			// A member of the ISR gets the whole of replica.lag.time.max.ms to find its new leader.
			p.followers = append(p.followers, p.m.newFollower(id, now))
		case f == nil:
			p.followers = append(p.followers, p.m.newFollower(id, time.Time{}))
		case !inISR && slices.Contains(before.ISR, id):
			// It has just been removed. The high watermark must not go on waiting for it as for one that keeps up.
			f.caughtUpAt, f.targetEnd, f.catchUp = time.Time{}, noTarget, catchUp{}
		}
	}
}

// startLagClocksLocked is called after an append to a log that ended at previousEnd. The members of the ISR that had all of
// that log were caught up until now, however long ago they last fetched.
func (p *Partition) startLagClocksLocked(previousEnd int64) {
	for i := range p.followers {
		f := &p.followers[i]
		if f.end >= previousEnd && p.inISRLocked(f.id) {
			f.caughtUpAt = time.Now()
		}
	}
}

// recordFetchLocked takes a follower's fetch as its word that it holds everything below at.Offset. The caller has checked that
// the follower's log agrees with the leader's up to there.
func (p *Partition) recordFetchLocked(cursor *Cursor, reader *Reader, at Position, offsets storage.Offsets, now time.Time) {
	f := p.followerLocked(reader.ReplicaID)
	restarted := f.brokerEpoch >= 0 && reader.BrokerEpoch > f.brokerEpoch
	if restarted {
		// It may have lost records with its page cache or its disk, so what it reported before counts for nothing.
		f.backlog.clear()
		*f = p.m.newFollower(f.id, time.Time{})
	}

	p.shrinkBacklogLocked(f, cursor, at.Offset, offsets.End)
	f.updateLag(at.Offset, offsets.End, p.inISRLocked(f.id), now)
	startMoved, cleanedMoved := at.LogStart != f.start, at.Cleaned != f.cleaned
	f.brokerEpoch, f.cursor = reader.BrokerEpoch, cursor
	f.start, f.end, f.cleaned = at.LogStart, at.Offset, at.Cleaned
	cursor.following.Store(true)

	p.maybeExpandISRLocked(f, offsets, now)
	p.maybeAdvanceHighWatermarkLocked(offsets)
	if cleanedMoved {
		p.updateRemovalBoundLocked()
	}
	if startMoved {
		p.notifyLocked(offsetsMoved) // DeleteRecords waits for this.
	}
}

// updateLag moves caughtUpAt for a fetch from the offset end.
func (f *follower) updateLag(end, leaderEnd int64, inISR bool, now time.Time) {
	reachedTarget := end >= f.targetEnd
	switch {
	case end >= leaderEnd:
		f.caughtUpAt = now
	case reachedTarget && f.targetSetAt.After(f.caughtUpAt):
		f.caughtUpAt = f.targetSetAt
	}

	// A member of the ISR keeps its target until it gets there, since under load it is always a few fetches behind. Any other
	// follower has to show that it can catch up in one fetch.
	if reachedTarget || f.targetEnd == noTarget || !inISR {
		f.targetEnd, f.targetSetAt = leaderEnd, now
	}
}
