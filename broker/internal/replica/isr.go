package replica

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/storage"
)

const (
	controllerRetryDelay = 100 * time.Millisecond
	maxScanInterval      = 5 * time.Second
)

// proposal is an ISR change that the controller may or may not have made. It
// ends only when the partition epoch moves, which a refusal also causes, so no
// late copy of it can land afterwards.
type proposal struct {
	partitionEpoch int32
	isr            []controller.Member
}

func (c *proposal) includes(id int32) bool {
	return c != nil && slices.ContainsFunc(c.isr, func(m controller.Member) bool { return m.ID == id })
}

// mayJoinISRLocked reports whether f's progress was reported by the current, working
// incarnation of its broker.
func (p *Partition) mayJoinISRLocked(f *follower) bool {
	b := p.m.image.Load().Broker(f.id)
	if !b.MayJoinISR(p.id.Topic, p.underMinISRLocked()) || b.Epoch != f.brokerEpoch {
		return false
	}
	// A full follower is of use only for committing what it already holds.
	return b.Sickness.MayStore(p.id.Topic) || f.end > p.log.Offsets().HighWatermark
}

// isFetching reports whether f still follows in this leader epoch.
func (m *Manager) isFetching(f *follower, now time.Time) bool {
	cfg := m.Config()
	return f.entry != nil && f.entry.following.Load() &&
		now.Sub(f.entry.session.lastUsed()) <= cfg.ReplicaFetchWaitMax+cfg.BrokerSessionTimeout/2
}

func (p *Partition) maybeExpandISRLocked(f *follower, offsets storage.Offsets, now time.Time) {
	// Records below the epoch's start may be committed although this leader's
	// watermark has not passed them yet.
	if p.proposal != nil || p.inISRLocked(f.id) || f.end < max(offsets.HighWatermark, p.epochStart) {
		return
	}
	// A watermark that stands still is no test: a stuck follower would rejoin after
	// each removal, and producers would get timeouts in place of NOT_ENOUGH_REPLICAS.
	if p.underMinISRLocked() && f.end == offsets.HighWatermark && f.end < offsets.End {
		return
	}
	if p.mayJoinISRLocked(f) && p.m.isFetching(f, now) {
		f.caughtUpAt = now
		p.proposeLocked(append(slices.Clone(p.state.ISR), f.id))
	}
}

func (p *Partition) maybeShrinkISRLocked(offsets storage.Offsets, now time.Time) {
	if p.proposal != nil {
		return
	}
	maxLag := p.m.Config().ReplicaLagTimeMax
	lags := func(id int32) bool {
		f := p.followerLocked(id)
		return f != nil && f.end < offsets.End && now.Sub(f.caughtUpAt) > maxLag
	}
	if slices.ContainsFunc(p.state.ISR, lags) {
		isr := slices.DeleteFunc(slices.Clone(p.state.ISR), lags)
		p.logged(p.m.Log.Warn()).Ints32("from", p.state.ISR).Ints32("to", isr).Msg("shrinking the ISR: a follower lags")
		p.proposeLocked(isr)
	}
}

func (p *Partition) proposeLocked(isr []int32) {
	img := p.m.image.Load()
	members := make([]controller.Member, len(isr))
	for i, id := range isr {
		members[i] = controller.Member{ID: id, Epoch: -1}
		if !p.inISRLocked(id) {
			// The epoch seen in its fetch, so that the controller refuses a
			// replica that has since come back empty.
			members[i].Epoch = p.followerLocked(id).brokerEpoch
		} else if b := img.Broker(id); b != nil {
			members[i].Epoch = b.Epoch
		}
	}
	p.proposal = &proposal{partitionEpoch: p.state.PartitionEpoch, isr: members}
	p.m.proposals.add(p)
}

// reviewLocked takes the leader's decisions that no fetch or append triggers.
func (p *Partition) reviewLocked(now time.Time) {
	// First, or a follower just removed would still be at the watermark that it held back, and rejoin.
	p.advanceLocked(p.log.Offsets())
	offsets := p.log.Offsets()
	p.reviewBacklogsLocked(offsets.End)
	p.maybeShrinkISRLocked(offsets, now)
	for i := range p.followers {
		p.maybeExpandISRLocked(&p.followers[i], offsets, now)
	}
	p.updateRemovalBoundLocked()
}

// runScans does all periodic work, so that no partition needs a timer.
func (m *Manager) runScans() {
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.rescan:
		case <-time.After(min(m.Config().ReplicaLagTimeMax/4, maxScanInterval) + time.Millisecond):
		}
		now := time.Now()
		for _, p := range m.Partitions() {
			if stuck := p.scan(now); stuck {
				p.retryReplacement()
			}
		}
		m.refusals.expire(now)
		m.sessions.expire(now)
		m.peerSessions.expire(now)
	}
}

func (p *Partition) scan(now time.Time) (stuck bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.role == leading && len(p.followers) > 0:
		p.reviewLocked(now)
	case p.role == following && p.cfg.Compact:
		p.fetcher.changed.add(p) // it may have cleaned further
	}
	return p.stale || p.dispensableLocked(p.state)
}

// runProposals sends ISR changes until the controller has decided them.
func (m *Manager) runProposals() {
	for m.proposals.wait(m.ctx) {
		waiting := m.proposals.take()
		var changes []controller.ISRChange
		for p := range waiting {
			if change, ok := p.pendingChange(); ok {
				changes = append(changes, change)
			}
		}
		if len(changes) == 0 {
			continue
		}
		if err := m.Cluster.AlterISR(m.ctx, changes); err != nil {
			m.Log.Debug().Err(err).Msg("ISR changes were not decided; retrying")
			for p := range waiting {
				m.proposals.add(p)
			}
			sleep(m.ctx, controllerRetryDelay)
		}
	}
}

func (p *Partition) pendingChange() (controller.ISRChange, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.proposal == nil {
		return controller.ISRChange{}, false
	}
	return controller.ISRChange{
		TopicID: p.id.TopicID, Partition: p.id.Partition,
		LeaderEpoch: p.state.LeaderEpoch, PartitionEpoch: p.proposal.partitionEpoch, ISR: p.proposal.isr,
	}, true
}
