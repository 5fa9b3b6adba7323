package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// AnyEpoch stands for a leader epoch that the sender did not name.
const AnyEpoch int32 = -1

type role int8

const (
	idle role = iota // no leader, or a damaged log that waits to be replaced
	leading
	following
	stopped // no longer hosted
)

// Partition is this broker's replica of one partition.
type Partition struct {
	m  *Manager
	id storage.ID

	// gate orders appends, truncation and role changes. role, log and
	// state.LeaderEpoch change only with both the gate and mu held.
	gate chan struct{}

	mu       sync.Mutex
	log      *storage.Log
	cfg      *config.Topic
	state    *image.Partition
	minISR   int
	role     role
	watchers []*watcher
	waiting  []*produce // at the gate; at most one for each connection

	paced     int           // the writers that wait for room in the followers' backlogs
	pacedTurn chan struct{} // one slot, held by the first of them; nil while there is none

	syncing, syncWanted bool

	// onlyControl is a committed stretch of a schedule that has nothing but its own control records.
	onlyControl atomic.Pointer[offsetRange]

	delayed  atomic.Bool // the log holds records back; changes with the gate held
	dueTimer *time.Timer
	dueAtMs  int64

	// While leading.
	epochStart   int64
	followers    []follower
	proposal     *proposal
	removalBound int64

	// While following.
	fetcher *fetcher

	// damagedIn is the last leader epoch in which a damaged log may have
	// reported progress, or -1 if no damage is known.
	damagedIn int32
	stale     bool // the log has to be emptied before it follows
}

func newPartition(m *Manager, id storage.ID, cfg *config.Topic) *Partition {
	p := &Partition{
		m: m, id: id, gate: make(chan struct{}, 1), log: m.Store.Log(id, cfg), cfg: cfg,
		state: &image.Partition{Leader: image.NoLeader, LeaderEpoch: -1}, damagedIn: -1,
	}
	p.delayed.Store(p.log.Delay().Ms > 0)
	return p
}

// ID names the partition.
func (p *Partition) ID() storage.ID { return p.id }

// Log returns the partition's log.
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

func (p *Partition) enter() { p.gate <- struct{}{} }
func (p *Partition) leave() { <-p.gate }

// update applies the controller's newest word on this partition.
func (p *Partition) update(state *image.Partition, cfg *config.Topic, minISR int) {
	// Only the reconciler writes state and cfg, so it may read them unlocked.
	newTerm := state.LeaderEpoch != p.state.LeaderEpoch || state.Leader != p.state.Leader
	if newTerm || cfg.DeliveryDelay != p.cfg.DeliveryDelay || p.awaitsReplacement() {
		p.enter()
		defer p.leave()
		newTerm = p.replaceIfDamaged(state, cfg) || newTerm
		newTerm = p.emptyIfStale(state, cfg) || newTerm
		if state.Leader == p.m.NodeID {
			p.applyDelay(cfg)
		}
	}
	if cfg != p.cfg {
		p.Log().SetConfig(cfg)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.state
	p.state, p.cfg, p.minISR = state, cfg, minISR
	if newTerm {
		p.takeRoleLocked()
	}
	if p.role == leading {
		p.trackFollowersLocked(before, time.Now())
	}
	if p.damagedIn >= 0 || p.awaitsLastResortLocked() {
		p.m.troubled.add(p)
	}
	p.notifyLocked(anyEvent)
}

func (p *Partition) takeRoleLocked() {
	p.resignLocked(idle)
	switch {
	case p.state.Leader == p.m.NodeID:
		p.role = leading
		p.log.SetLeading(true)
		p.log.StartEpoch(p.state.LeaderEpoch)
		p.epochStart = p.log.Offsets().End
	case p.state.Leader != image.NoLeader && p.damagedIn < 0 && !p.stale:
		p.role = following
		p.fetcher = p.m.fetcherFor(p.state.Leader)
		p.fetcher.reassigned(p)
	}
}

// resignLocked forgets all that was learnt in the epoch that is ending.
func (p *Partition) resignLocked(next role) {
	if p.fetcher != nil {
		p.fetcher.reassigned(p)
	}
	for i := range p.followers {
		p.followers[i].backlog.clear()
	}
	p.role, p.fetcher, p.followers, p.proposal = next, nil, nil, nil
	p.log.SetLeading(false)
	p.setRemovalBoundLocked(0)
}

func (p *Partition) stop() {
	p.enter()
	defer p.leave()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resignLocked(stopped)
	p.stopDueTimerLocked()
	p.notifyLocked(anyEvent)
}

// checkEpochLocked compares the leader epoch that a request names with ours.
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

func (p *Partition) inISRLocked(id int32) bool { return slices.Contains(p.state.ISR, id) }

func (p *Partition) underMinISRLocked() bool { return p.state.InSyncCount() < p.minISR }

// logged adds the partition's name to a log event.
func (p *Partition) logged(e *zerolog.Event) *zerolog.Event {
	return e.Str("topic", p.id.Topic).Int32("partition", p.id.Partition)
}
