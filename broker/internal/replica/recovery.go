package replica

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// A damaged replica stops following and asks the controller to drop it from the
// ISR and the ELR. That also starts a new leader epoch, in which it has reported
// no progress, so no proposal can bring it back. Only then are its files set
// aside and fetched anew. The last copy instead serves what is intact.

const reportInterval = 250 * time.Millisecond

// LogDamaged starts the replacement of a log in which storage found damage.
func (m *Manager) LogDamaged(log *storage.Log) {
	// Storage calls this from inside appends too, so the gate is out of reach.
	if p := m.hosted(refOf(log.ID())); p != nil {
		m.troubled.add(p)
	}
}

// quarantine stops a damaged follower from reporting progress.
func (p *Partition) quarantine() {
	p.enter()
	defer p.leave()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.quarantineLocked(p.state.LeaderEpoch)
}

func (p *Partition) quarantineLocked(epoch int32) {
	if p.damagedIn >= 0 || p.role == stopped || p.log.Damage() == nil {
		return
	}
	p.damagedIn = epoch
	if p.role == following {
		p.resignLocked(idle)
		p.notifyLocked(anyEvent)
	}
}

// replaceIfDamaged swaps a damaged log for an empty one once state shows that
// nobody counts on it. The caller holds the gate.
func (p *Partition) replaceIfDamaged(state *image.Partition, cfg *config.Topic) (replaced bool) {
	p.mu.Lock()
	p.quarantineLocked(state.LeaderEpoch)
	dispensable := p.dispensableLocked(state)
	p.mu.Unlock()
	if !dispensable {
		return false
	}
	if err := p.m.Store.SetAside(p.log); err != nil {
		p.logged(p.m.ioErrors.Error()).Err(err).Msg("could not set a damaged log aside; retrying")
		return false
	}
	p.logged(p.m.Log.Warn()).Msg("set the damaged log aside; fetching it again from the leader")
	log := p.m.Store.Log(p.id, cfg)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log, p.damagedIn = log, -1
	return true
}

func (p *Partition) awaitsReplacement() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stale || p.damagedIn >= 0 || p.log.Damage() != nil
}

func (p *Partition) dispensableLocked(state *image.Partition) bool {
	return p.damagedIn >= 0 && state.LeaderEpoch > p.damagedIn && state.Leader != image.NoLeader && !electable(state, p.m.NodeID)
}

// emptyIfStale discards a compacted log that may date from an earlier assignment
// to this broker. Since then tombstones and markers may have gone without waiting
// for it, so it could revive keys or aborted records. A replica that was assigned
// again is being added until it joins the ISR, and its removal began a leader
// epoch in a state that this broker has not seen. The same goes for a log that was
// restored from a backup, once another copy leads. The caller holds the gate.
func (p *Partition) emptyIfStale(state *image.Partition, cfg *config.Topic) (emptied bool) {
	missedRemoval := p.state.LeaderEpoch < 0 || state.LeaderEpoch > p.state.LeaderEpoch && state.PartitionEpoch > p.state.PartitionEpoch+1
	restored := p.m.hasNewDisk() && state.Leader != image.NoLeader && (p.state.LeaderEpoch < 0 || p.state.Leader == image.NoLeader)
	suspect := (restored || missedRemoval && slices.Contains(state.Adding, p.m.NodeID)) && cfg.Compact && p.log.Offsets().End > 0
	if !p.stale && !suspect || electable(state, p.m.NodeID) {
		return false
	}
	err := p.log.TruncateAll(0)
	if err != nil {
		p.logged(p.m.ioErrors.Error()).Err(err).Msg("could not empty a log that may be stale; retrying")
	} else {
		p.logged(p.m.Log.Info()).Msg("this compacted log may have missed deletions; fetching it again from the leader")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stale = err != nil
	return !p.stale
}

// hasNewDisk reports whether this is the broker's first run with its directory ID. Any log that it finds was restored.
func (m *Manager) hasNewDisk() bool {
	self := m.image.Load().Broker(m.NodeID)
	return self != nil && self.EmptiedEpoch > 0 && self.EmptiedEpoch == self.Epoch
}

// retryReplacement goes on where a disk error left a damaged or stale log in place.
func (p *Partition) retryReplacement() {
	p.m.reconciling <- struct{}{}
	defer func() { <-p.m.reconciling }()
	p.mu.Lock()
	hosted := p.role != stopped
	p.mu.Unlock()
	if hosted {
		p.update(p.state, p.cfg, p.minISR)
	}
}

func electable(state *image.Partition, id int32) bool {
	return slices.Contains(state.ISR, id) || slices.Contains(state.ELR, id) || slices.Contains(state.LastKnownELR, id)
}

func (p *Partition) hasOtherCopy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hasOtherCopyLocked()
}

func (p *Partition) hasOtherCopyLocked() bool {
	other := func(id int32) bool { return id != p.m.NodeID }
	return slices.ContainsFunc(p.state.ISR, other) || slices.ContainsFunc(p.state.ELR, other)
}

func (p *Partition) mustReportDamageLocked() bool {
	member := electable(p.state, p.m.NodeID)
	if p.state.Leader == image.NoLeader {
		member = slices.Contains(p.state.ELR, p.m.NodeID) // it stays a last resort
	}
	return p.damagedIn >= 0 && p.hasOtherCopyLocked() && (member || p.state.LeaderEpoch <= p.damagedIn)
}

// awaitsLastResortLocked reports whether no replica is known to be complete, so
// that the controller needs this one's log end to pick the longest.
func (p *Partition) awaitsLastResortLocked() bool {
	s := p.state
	return s.Leader == image.NoLeader && len(s.ISR) == 0 && len(s.ELR) == 0 && slices.Contains(s.LastKnownELR, p.m.NodeID)
}

// ReportDamage tells the controller of the damage found at start-up. The broker
// calls it before it is unfenced, so that no damaged replica is elected.
func (m *Manager) ReportDamage(ctx context.Context) error {
	damaged, _ := reports(slices.Values(m.Partitions()))
	if len(damaged) == 0 {
		return nil
	}
	return m.Cluster.ReportDamage(ctx, damaged)
}

// runReports repeats each report until the metadata shows its effect.
func (m *Manager) runReports() {
	for m.troubled.wait(m.ctx) {
		waiting := m.troubled.take()
		for p := range waiting {
			p.quarantine()
		}
		damaged, ends := reports(maps.Keys(waiting))
		if len(damaged)+len(ends) == 0 {
			continue
		}
		var err error
		if len(damaged) > 0 {
			err = m.Cluster.ReportDamage(m.ctx, damaged)
		}
		if len(ends) > 0 {
			err = errors.Join(err, m.Cluster.ReportLogEnds(m.ctx, ends))
		}
		if err != nil {
			m.Log.Debug().Err(err).Msg("the controller did not take a report; retrying")
		}
		for p := range waiting {
			m.troubled.add(p)
		}
		sleep(m.ctx, reportInterval)
	}
}

func reports(partitions iter.Seq[*Partition]) (damaged []controller.PartitionRef, ends []controller.LogEnd) {
	for p := range partitions {
		p.mu.Lock()
		switch {
		case p.role == stopped:
		case p.mustReportDamageLocked():
			damaged = append(damaged, controller.PartitionRef{TopicID: p.id.TopicID, Partition: p.id.Partition})
		case p.awaitsLastResortLocked():
			ends = append(ends, controller.LogEnd{
				TopicID: p.id.TopicID, Partition: p.id.Partition, LeaderEpoch: p.state.LeaderEpoch,
				LastEpoch: p.log.LastBatchEpoch(), End: p.log.Offsets().End,
			})
		}
		p.mu.Unlock()
	}
	return damaged, ends
}
