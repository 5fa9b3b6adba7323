package replica

import (
	"math"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// follower is what a leader has learnt of another replica in this leader epoch.
type follower struct {
	id          int32
	brokerEpoch int64
	start, end  int64 // -1 until it fetches
	cleaned     int64

	caughtUpAt time.Time
	// An earlier fetch, and where the leader's log ended then. For a member of the ISR they stay until it has
	// reached that offset, since under load it is always a few fetches behind.
	fetchedAt     time.Time
	leaderEndThen int64
	entry         *entry // the session entry that it fetches through
	backlog       backlog
}

// progress is what one fetch says of its sender's log.
type progress struct {
	brokerEpoch int64
	start, end  int64
	cleaned     int64
}

// neverFetched is the leaderEndThen of a follower with no fetch to be measured against.
const neverFetched = math.MaxInt64

func (m *Manager) unheardOf(id int32, since time.Time) follower {
	return follower{
		id: id, brokerEpoch: -1, start: -1, end: -1, leaderEndThen: neverFetched, caughtUpAt: since,
		backlog: backlog{window: m.pacing.windows.of(id, m.Config())},
	}
}

// trackFollowersLocked follows a change of the replica set or the ISR.
func (p *Partition) trackFollowersLocked(before *image.Partition, now time.Time) {
	if p.proposal != nil && p.state.PartitionEpoch > p.proposal.partitionEpoch {
		p.proposal = nil
	}
	p.followers = slices.DeleteFunc(p.followers, func(f follower) bool {
		removed := !slices.Contains(p.state.Replicas, f.id)
		if removed {
			f.backlog.clear()
		}
		return removed
	})
	for _, id := range p.state.Replicas {
		f := p.followerLocked(id)
		switch {
		case id == p.m.NodeID:
		case f == nil && p.inISRLocked(id):
			p.followers = append(p.followers, p.m.unheardOf(id, now))
		case f == nil:
			p.followers = append(p.followers, p.m.unheardOf(id, time.Time{}))
		case !p.inISRLocked(id) && slices.Contains(before.ISR, id):
			f.caughtUpAt, f.leaderEndThen = time.Time{}, neverFetched
		}
	}
	p.reviewLocked(now)
}

func (p *Partition) followerLocked(id int32) *follower {
	for i := range p.followers {
		if p.followers[i].id == id {
			return &p.followers[i]
		}
	}
	return nil
}

// noteAppendLocked starts the lag clock of the followers that had everything
// up to previousEnd: a parked fetch is not lag.
func (p *Partition) noteAppendLocked(previousEnd int64) {
	for i := range p.followers {
		if f := &p.followers[i]; f.end >= previousEnd && p.inISRLocked(f.id) {
			f.caughtUpAt = time.Now()
		}
	}
}

// noteFetchLocked records a fetch whose position matches the leader's log.
func (p *Partition) noteFetchLocked(f *follower, at progress, e *entry, offsets storage.Offsets, now time.Time) {
	if at.brokerEpoch > f.brokerEpoch && f.brokerEpoch >= 0 {
		f.backlog.clear()
		*f = p.m.unheardOf(f.id, time.Time{})
	}
	p.confirmLocked(f, e, at.end, offsets.End)
	switch {
	case at.end >= offsets.End:
		f.caughtUpAt = now
	case at.end >= f.leaderEndThen && f.fetchedAt.After(f.caughtUpAt):
		f.caughtUpAt = f.fetchedAt
	}
	startMoved, cleanedMoved := at.start != f.start, at.cleaned != f.cleaned
	f.brokerEpoch, f.start, f.end, f.cleaned = at.brokerEpoch, at.start, at.end, at.cleaned
	f.entry = e
	if at.end >= f.leaderEndThen || f.leaderEndThen == neverFetched || !p.inISRLocked(f.id) {
		f.fetchedAt, f.leaderEndThen = now, offsets.End
	}

	p.maybeExpandISRLocked(f, offsets, now)
	p.advanceLocked(offsets)
	if cleanedMoved {
		p.updateRemovalBoundLocked()
	}
	if startMoved {
		p.notifyLocked(offsetsMoved) // DeleteRecords waits for this
	}
}

// advanceLocked raises the leader's high watermark as far as is safe.
func (p *Partition) advanceLocked(offsets storage.Offsets) {
	watermark := offsets.End
	if p.cfg.FlushMessages == 1 && offsets.Synced < offsets.End {
		watermark = offsets.Synced
		if !p.syncing {
			p.startSyncLocked()
		}
	}
	if p.underMinISRLocked() {
		// Replicas that left the ISR stay electable, which is only safe while
		// nothing commits without them.
		return
	}
	for i := range p.followers {
		if f := &p.followers[i]; f.end < watermark && p.waitsForLocked(f) {
			watermark = f.end
		}
	}
	if watermark > offsets.HighWatermark && p.log.SetHighWatermark(watermark) {
		p.notifyLocked(offsetsMoved)
	}
}

// waitsForLocked reports whether the high watermark may not pass f.
func (p *Partition) waitsForLocked(f *follower) bool {
	if p.inISRLocked(f.id) || p.proposal.includes(f.id) {
		return true
	}
	// Under steady load a follower is always one fetch behind, and would never
	// reach the watermark, and so the ISR, unless the watermark waited for it.
	return time.Since(f.caughtUpAt) <= p.m.Config().ReplicaLagTimeMax && p.mayJoinISRLocked(f)
}

// maybeDeposedLocked reports whether another broker may be leading by now. An
// acks=all write needs no such check: it cannot commit without the followers.
func (p *Partition) maybeDeposedLocked() bool {
	if len(p.state.ISR) < 2 || p.m.Cluster.LeaseValid() {
		return false
	}
	now := time.Now()
	return slices.ContainsFunc(p.followers, func(f follower) bool {
		return p.inISRLocked(f.id) && !p.m.isFetching(&f, now)
	})
}

// updateRemovalBoundLocked lets tombstones and markers go only where every
// replica has cleaned. One that missed them would revive keys or aborted data.
func (p *Partition) updateRemovalBoundLocked() {
	if !p.cfg.Compact {
		return
	}
	bound := int64(math.MaxInt64)
	for _, f := range p.followers {
		bound = min(bound, f.cleaned, p.log.CleanedOffset())
	}
	if p.setRemovalBoundLocked(bound) {
		p.notifyLocked(offsetsMoved)
	}
}

func (p *Partition) setRemovalBoundLocked(bound int64) (changed bool) {
	if bound == p.removalBound {
		return false
	}
	p.removalBound = bound
	p.log.SetRemovalBound(bound)
	return true
}
