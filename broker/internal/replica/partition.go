package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// AnyEpoch stands for a leader epoch that the sender did not name.
const AnyEpoch int32 = -1

// role is what a replica does in the current leader epoch.
type role int8

const (
	idle role = iota // The partition has no leader, or this log has to be replaced before it may lead or follow.
	leading
	following
	stopped // The broker no longer hosts the partition. This role is final.
)

// Partition is this broker's replica of one partition.
type Partition struct {
	m         *Manager
	id        storage.ID
	extension Extension
	flow      *flowCounters

	// gate has one slot, whose holder may append to the log or cut it. The role, the log and the leader epoch change only with
	// both the gate and mu held, so no append can straddle a change of role. The gate is a channel and not a mutex because it
	// is held across I/O.
	gate chan struct{}
	// catchUp is this replica's account while it follows under a throttle. It belongs to the holder of the gate.
	catchUp catchUp

	// reservedBytes is the size of the batches that have room in the followers' backlogs, but may not be in the log yet.
	reservedBytes atomic.Int64

	// remote is nil unless the partition has had a pointer to the bucket. Only the holder of Manager.reconciling writes it.
	remote atomic.Pointer[remotelog.Log]
	// copiedBelow is mirror.copiedBelow, for readers and writers that do not hold mu.
	copiedBelow atomic.Int64

	// mu guards all fields below.
	mu  sync.Mutex
	log *storage.Log
	// state, cfg, minISR and mirror come from the metadata. Only the holder of Manager.reconciling writes them, so it may read
	// them without mu. state is never changed in place.
	state       *image.Partition
	cfg         *config.Topic
	minISR      int
	mirror      mirrorRole
	sourceStart sourceStart
	role        role

	watchers []*watcher
	// queuedAppends wait for the gate. There is at most one for each connection.
	queuedAppends []*clientAppend
	// blockedWriters counts the writers that wait for the followers to catch up. They take writersTurn, which has one slot, in
	// order of arrival. It is nil while none waits.
	blockedWriters int
	writersTurn    chan struct{}
	// syncing is set while a goroutine runs fsyncs, and syncWanted if it has to run another.
	syncing, syncWanted bool

	// While leading: epochStart is where the log ended when this leader epoch began, followers is what is known of the other
	// replicas, and proposal is the ISR change in flight, if any.
	epochStart int64
	followers  []follower
	proposal   *isrProposal

	// While following, source is the leader that is followed.
	source int32

	// removalBound is the offset below which every replica has compacted its log, so that tombstones and markers may go.
	removalBound int64

	// damagedIn is the last leader epoch in which a damaged log may have reported progress, or notDamaged.
	damagedIn int32
	// mustEmpty is set while a log that may be stale could not be emptied. It may not follow until it has been.
	mustEmpty bool
}

func newPartition(m *Manager, id storage.ID, cfg *config.Topic, flow *flowCounters) *Partition {
	p := &Partition{
		m:         m,
		id:        id,
		flow:      flow,
		gate:      make(chan struct{}, 1),
		log:       m.Store.Log(id, cfg),
		state:     &image.Partition{Leader: image.NoLeader, LeaderEpoch: -1},
		cfg:       cfg,
		damagedIn: notDamaged,
	}
	p.extension = m.Extensions.Attach(p, p.log)
	return p
}

// ID names the partition.
func (p *Partition) ID() storage.ID { return p.id }

// Log returns the partition's current log. A damaged log is replaced by another.
func (p *Partition) Log() *storage.Log {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log
}

// Config returns the topic's settings in effect.
func (p *Partition) Config() *config.Topic {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cfg
}

func (p *Partition) lockGate()   { p.gate <- struct{}{} }
func (p *Partition) unlockGate() { <-p.gate }

// applyMetadata acts on the controller's newest state of the partition. The caller holds Manager.reconciling.
func (p *Partition) applyMetadata(state *image.Partition, cfg *config.Topic, minISR int, mirror mirrorRole) {
	// A mere change of the ISR does not take the gate, so that it need not wait for a write to the disk.
	newRole := state.LeaderEpoch != p.state.LeaderEpoch || state.Leader != p.state.Leader
	if newRole || p.extension.AffectedBy(p.cfg, cfg) || p.awaitsReplacement() {
		p.lockGate()
		defer p.unlockGate()

		replaced := p.maybeReplaceDamagedLog(state, cfg)
		emptied := p.maybeEmptyStaleLog(state, cfg)
		newRole = newRole || replaced || emptied
		if state.Leader == p.m.NodeID {
			p.extension.Lead(p.log, cfg)
		}
	}
	p.applyPointer(cfg)
	if cfg != p.cfg {
		p.Log().SetConfig(cfg)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.state
	p.state, p.cfg, p.minISR, p.mirror = state, cfg, minISR, mirror
	p.copiedBelow.Store(mirror.copiedBelow)
	if newRole {
		p.takeRoleLocked()
	}
	if p.role == leading {
		now := time.Now()
		p.m.changes.count(before, state)
		p.clearDecidedProposalLocked()
		p.trackFollowersLocked(before, now)
		p.reviewLeadershipLocked(now)
	}
	if p.damagedIn != notDamaged || p.awaitsLastResortElectionLocked() {
		p.m.toReport.add(p)
	}

	// Waiting writes and fetches look again, and fail if their epoch is over.
	p.notifyLocked(anyEvent)
}

// takeRoleLocked starts the role that p.state gives this broker. Every new leader epoch starts a new role, even under the
// same leader, so nothing that was learnt in one epoch counts in the next. The caller holds the gate.
func (p *Partition) takeRoleLocked() {
	p.resignLocked(idle)

	logIsSound := p.damagedIn == notDamaged && !p.mustEmpty
	switch {
	case p.state.Leader == p.m.NodeID:
		if !p.maybeYieldToBucketLocked() {
			p.becomeLeaderLocked()
		}
	case p.state.Leader != image.NoLeader && logIsSound:
		p.becomeFollowerLocked()
	}
}

// becomeLeaderLocked keeps the whole log. What lies above this replica's high watermark may have been committed by the
// previous leader, which had not yet said so.
func (p *Partition) becomeLeaderLocked() {
	p.role = leading
	p.log.SetLeading(true)
	if !p.mirror.state.IsCopy() {
		p.log.StartEpoch(p.state.LeaderEpoch)
	}
	p.epochStart = p.log.Offsets().End
}

// becomeFollowerLocked cuts nothing either. The leader's reply to the first fetch shows whether the logs differ.
func (p *Partition) becomeFollowerLocked() {
	p.role, p.source = following, p.state.Leader
	p.m.Fetchers.Reassigned(p.source, p)
}

// resignLocked ends the current role, and forgets all that was learnt in it. The caller holds the gate.
func (p *Partition) resignLocked(next role) {
	if p.role == following {
		p.m.Fetchers.Reassigned(p.source, p)
	}
	for i := range p.followers {
		p.followers[i].backlog.clear()
	}

	p.role, p.followers, p.proposal = next, nil, nil
	p.log.SetLeading(false)
	p.setRemovalBoundLocked(0)
}

func (p *Partition) stop() {
	p.lockGate()
	defer p.unlockGate()
	p.mu.Lock()
	defer p.mu.Unlock()

	p.resignLocked(stopped)
	p.extension.Detach()
	p.notifyLocked(anyEvent)
}

// checkEpochLocked compares the leader epoch that a request names with this replica's. The error tells the sender whose
// metadata is behind (KIP-320).
func (p *Partition) checkEpochLocked(epoch int32) error {
	switch {
	case p.role == stopped:
		return kerr.NotLeaderForPartition
	case epoch == AnyEpoch || epoch == p.state.LeaderEpoch:
		return nil
	case epoch < p.state.LeaderEpoch:
		return kerr.FencedLeaderEpoch
	}
	return kerr.UnknownLeaderEpoch
}

func (p *Partition) checkLeaderLocked(epoch int32) error {
	if err := p.checkEpochLocked(epoch); err != nil {
		return err
	}
	if p.role != leading {
		return kerr.NotLeaderForPartition
	}
	return nil
}

func (p *Partition) leadsLocked(epoch int32) bool {
	return p.role == leading && (epoch == AnyEpoch || epoch == p.state.LeaderEpoch)
}

// inISRLocked looks at the ISR that the controller has committed, and not at any proposal.
func (p *Partition) inISRLocked(broker int32) bool { return slices.Contains(p.state.ISR, broker) }

func (p *Partition) underMinISRLocked() bool { return p.state.InSyncCount() < p.minISR }

// Annotate adds the partition's name to a log event.
func (p *Partition) Annotate(event *zerolog.Event) *zerolog.Event {
	return event.Str("topic", p.id.Topic).Int32("partition", p.id.Partition)
}
