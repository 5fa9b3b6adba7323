package replica

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// A damaged log is replaced in three steps (TestDamagedReplicaIsNeverServedOrCopied):
//
//  1. The replica stops following, so that it reports no more progress.
//  2. It asks the controller to drop it from the ISR and from the eligible leader replicas (reports.go). That also starts a new
//     leader epoch, in which it has reported nothing, so no late proposal can bring it back.
//  3. When the metadata shows both, its files are set aside and the log is fetched anew.
//
// The last copy of a partition is never replaced. It goes on serving what is intact.

// notDamaged is the Partition.damagedIn of a log in which no damage is known.
const notDamaged int32 = -1

// LogDamaged starts the replacement of a log in which storage found damage.
func (m *Manager) LogDamaged(log *storage.Log) {
	// Storage also calls this from inside an append, with the gate held, so the work is left to another goroutine.
	if p := m.hosted(RefOf(log.ID())); p != nil {
		m.toReport.add(p)
	}
}

// ReplaceUnreadable has the log that holds the file at path treated as damaged, and reports whether it will be. The file may yet
// become readable, so this is done only while nobody counts on this replica and enough others are in sync.
func (m *Manager) ReplaceUnreadable(path string) bool {
	for _, p := range m.Partitions() {
		p.mu.Lock()
		log := p.log
		dispensable := p.state.Leader != image.NoLeader && !isElectable(p.state, m.NodeID) && !p.underMinISRLocked()
		p.mu.Unlock()

		if dispensable && log.MarkUnreadable(path) {
			return true
		}
	}
	return false
}

// isElectable reports whether the controller could make the broker's replica the leader without an operator's order.
func isElectable(state *image.Partition, broker int32) bool {
	return slices.Contains(state.ISR, broker) || slices.Contains(state.ELR, broker) || slices.Contains(state.LastKnownELR, broker)
}

func (p *Partition) hasOtherCopy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hasOtherCopyLocked()
}

// hasOtherCopyLocked reports whether another broker is known to hold every committed record.
func (p *Partition) hasOtherCopyLocked() bool {
	isOther := func(broker int32) bool { return broker != p.m.NodeID }
	return slices.ContainsFunc(p.state.ISR, isOther) || slices.ContainsFunc(p.state.ELR, isOther)
}

// awaitsReplacement reports whether the log is damaged or stale.
func (p *Partition) awaitsReplacement() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mustEmpty || p.damagedIn != notDamaged || p.log.Damage() != nil
}

// maybeQuarantine takes the first step, if the log is damaged.
func (p *Partition) maybeQuarantine() {
	p.lockGate()
	defer p.unlockGate()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.maybeQuarantineLocked(p.state.LeaderEpoch)
}

func (p *Partition) maybeQuarantineLocked(leaderEpoch int32) {
	if p.damagedIn != notDamaged || p.role == stopped || p.log.Damage() == nil {
		return
	}
	p.damagedIn = leaderEpoch
	if p.role == following {
		p.resignLocked(idle)
		p.notifyLocked(anyEvent)
	}
}

// maySetLogAsideLocked reports whether the log is damaged, and state shows that nobody counts on it any more.
func (p *Partition) maySetLogAsideLocked(state *image.Partition) bool {
	progressForgotten := p.damagedIn != notDamaged && state.LeaderEpoch > p.damagedIn
	return progressForgotten && state.Leader != image.NoLeader && !isElectable(state, p.m.NodeID)
}

// maybeReplaceDamagedLog takes the third step, if state allows it. The caller holds the gate.
func (p *Partition) maybeReplaceDamagedLog(state *image.Partition, cfg *config.Topic) (replaced bool) {
	p.mu.Lock()
	p.maybeQuarantineLocked(state.LeaderEpoch)
	allowed := p.maySetLogAsideLocked(state)
	p.mu.Unlock()
	if !allowed {
		return false
	}

	if err := p.m.Store.SetAside(p.log); err != nil {
		p.Annotate(p.m.ioErrors.Error()).Err(err).Msg("could not set a damaged log aside; retrying")
		return false
	}
	p.Annotate(p.m.Log.Warn()).Msg("set the damaged log aside; fetching it again from the leader")

	empty := p.m.Store.Log(p.id, cfg)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log, p.damagedIn = empty, notDamaged
	return true
}

// maybeEmptyStaleLog discards a compacted log that the leader's compaction may not have waited for. Tombstones and markers that
// it never saw may be gone by now, so it could revive deleted keys or aborted records
// (TestReplicaAssignedAgainWhileAwayRevivesNothing). The caller holds the gate.
func (p *Partition) maybeEmptyStaleLog(state *image.Partition, cfg *config.Topic) (emptied bool) {
	stale := p.mustEmpty || cfg.Compact && p.mayHaveBeenForgotten(state) && p.log.Offsets().End > 0
	if !stale || isElectable(state, p.m.NodeID) {
		return false
	}

	err := p.log.TruncateAll(0)
	if err != nil {
		p.Annotate(p.m.ioErrors.Error()).Err(err).Msg("could not empty a log that may be stale; retrying")
	} else {
		p.Annotate(p.m.Log.Info()).Msg("this compacted log may have missed deletions; fetching it again from the leader")
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.mustEmpty = err != nil
	return err == nil
}

// mayHaveBeenForgotten reports whether the leader may, for a while, not have counted this log among the replicas. next is the
// state that is about to replace p.state.
func (p *Partition) mayHaveBeenForgotten(next *image.Partition) bool {
	firstState := p.state.LeaderEpoch < 0

	// The replica may have been removed and assigned again. It is then being added until it joins the ISR, and its removal began a
	// leader epoch in a state that this broker has not seen.
	skippedAnEpochChange := next.LeaderEpoch > p.state.LeaderEpoch && next.PartitionEpoch > p.state.PartitionEpoch+1
	reassigned := (firstState || skippedAnEpochChange) && slices.Contains(next.Adding, p.m.NodeID)

	// Or the log comes from a backup, and this is the first time since that the partition has a leader.
	firstLeader := next.Leader != image.NoLeader && (firstState || p.state.Leader == image.NoLeader)
	restored := firstLeader && p.m.hasNewDisk()

	return reassigned || restored
}

// hasNewDisk reports whether this is the broker's first run with its directory ID. Any log that it finds was restored.
func (m *Manager) hasNewDisk() bool {
	self := m.image.Load().Broker(m.NodeID)
	return self != nil && self.EmptiedEpoch > 0 && self.EmptiedEpoch == self.Epoch
}

// retryLogReplacement applies the current metadata again, after a disk error has left a damaged or stale log in place.
func (p *Partition) retryLogReplacement() {
	p.m.reconciling <- struct{}{}
	defer func() { <-p.m.reconciling }()

	p.mu.Lock()
	hosted := p.role != stopped
	p.mu.Unlock()
	if hosted {
		p.applyMetadata(p.state, p.cfg, p.minISR, p.mirror)
	}
}
