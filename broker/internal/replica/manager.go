package replica

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Cluster is what replicas need of the controller. The effect of a call shows in the metadata, not in its result.
type Cluster interface {
	// AlterISR proposes ISR changes. It returns nil once each has been accepted or refused.
	AlterISR(context.Context, []controller.ISRChange) error
	// ReportLogEnds says how long logs are, for an election among replicas of which none is known to be complete.
	ReportLogEnds(context.Context, []controller.LogEnd) error
	// ReportDamage asks that this broker's replicas of the partitions be no longer counted on.
	ReportDamage(context.Context, []controller.PartitionRef) error
	// LeaseValid reports that the controller cannot yet have fenced this broker for its silence.
	LeaseValid() bool
	// LeaseOutlasts reports that the lease is valid, and would still be after the given time without a controller.
	LeaseOutlasts(time.Duration) bool
	// CutOffAt returns when the lease ended because no voter answered any more. It is zero if it has not ended in that way.
	CutOffAt() time.Time
}

// Fetchers copy the partitions that this broker follows. Its methods are called with the partition locked, so they must
// neither block nor call the partition.
type Fetchers interface {
	// Reassigned says that p has begun or ceased to follow the given leader.
	Reassigned(leader int32, p *Partition)
	// PositionChanged says that p may have something new to tell its leader, although it has got no records.
	PositionChanged(leader int32, p *Partition)
}

// Options configures a Manager.
type Options struct {
	NodeID int32
	Store  *storage.Store
	// Config gives the settings in effect now. It returns the same pointer until they change.
	Config func() *config.Broker
	Log    zerolog.Logger
	Clock  *clock.Clock

	Cluster    Cluster
	Fetchers   Fetchers
	Extensions Extensions

	// Remote is nil unless tiered storage is on. ChangeRemote has the controller decide, and returns once Reconcile has seen the result.
	Remote       *remotelog.Reader
	ChangeRemote func(context.Context, controller.RemoteChange) error
}

// Manager holds every replica on this broker.
type Manager struct {
	Options
	throttles throttles

	// ctx ends at Close, which waits for the goroutines in background.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	// image is the metadata that Reconcile is acting on, or acted on last.
	image atomic.Pointer[image.Image]
	// brokersChangedAt is when Reconcile last saw a change in any broker's registration.
	brokersChangedAt atomic.Pointer[time.Time]

	// reconciling has one slot, which is held while roles change. It guards appliedConfig.
	reconciling   chan struct{}
	appliedConfig *config.Broker // The settings at the last Reconcile, or nil before the first.

	// These map a topic's name and its ID to a *topic. Every request reads them, so they have no lock. Only the holder of
	// reconciling writes them.
	byName, byID sync.Map

	toPropose partitionQueue // Leaders with an ISR change to send.
	toReport  partitionQueue // Replicas that are damaged, or that wait for a last-resort election.
	scanNow   chan struct{}  // It brings the next periodic scan forward.
	syncSlots chan struct{}  // It holds one value for each fsync in flight.
	refills   chan struct{}  // It holds one value for each log that is being downloaded.

	ioErrors     zerolog.Logger // It is sampled, since clients retry.
	refusals     refusals
	waiters      sync.Pool // It holds values of *waiter.
	backpressure sharedBackpressure

	unknownTopicRefusals refusalCounters
	changes              Changes
}

// topic holds the partitions of one topic by index, with nil for those that are not hosted here. It is replaced, not changed.
type topic struct {
	name       string
	partitions []*Partition
	cfg        *config.Topic
	// flows has the counters of the partitions that have ever been hosted, by index. They and refusals outlive a replacement.
	flows    []*flowCounters
	refusals *refusalCounters
}

// New returns a Manager that hosts nothing until the first Reconcile.
func New(opts Options) *Manager {
	m := &Manager{
		Options:     opts,
		reconciling: make(chan struct{}, 1),
		toPropose:   newPartitionQueue(),
		toReport:    newPartitionQueue(),
		scanNow:     make(chan struct{}, 1),
		waiters:     sync.Pool{New: newWaiter},
		syncSlots:   make(chan struct{}, maxConcurrentSyncs),
		refills:     make(chan struct{}, maxRefills),
		ioErrors:    opts.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.backpressure.started = time.Now()
	m.image.Store(image.Empty())
	m.brokersChangedAt.Store(new(time.Now()))

	m.background.Go(m.runScans)
	m.background.Go(m.runProposals)
	m.background.Go(m.runReports)
	return m
}

// Close ends every role, fails all waiters and joins the background work. Reconcile must not be called after it.
func (m *Manager) Close() {
	m.cancel()

	m.reconciling <- struct{}{}
	for _, p := range m.Partitions() {
		p.stop()
	}
	<-m.reconciling

	m.background.Wait()
}

// Ref names a partition as a request does: by topic name, or by ID if ByID is set.
type Ref struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	ByID      bool
}

// RefOf names the partition of a log by its topic's ID.
func RefOf(id storage.ID) Ref {
	return Ref{TopicID: id.TopicID, Partition: id.Partition, ByID: true}
}

// In returns the topic that r names in img, or nil.
func (r Ref) In(img *image.Image) *image.Topic {
	if r.ByID {
		return img.TopicByID(r.TopicID)
	}
	return img.Topic(r.Topic)
}

// Lookup returns a hosted partition, whatever its role, or the error that a client should get.
func (m *Manager) Lookup(ref Ref) (*Partition, error) {
	if p := m.hosted(ref); p != nil {
		return p, nil
	}

	topic := ref.In(m.image.Load())
	switch {
	case topic == nil && ref.ByID:
		return nil, kerr.UnknownTopicID
	case topic.Partition(ref.Partition) == nil:
		return nil, kerr.UnknownTopicOrPartition
	}
	return nil, kerr.NotLeaderForPartition
}

// hosted returns nil if this broker has no replica of the partition.
func (m *Manager) hosted(ref Ref) *Partition {
	hosted := m.hostedTopic(ref)
	if hosted == nil || ref.Partition < 0 || int(ref.Partition) >= len(hosted.partitions) {
		return nil
	}
	return hosted.partitions[ref.Partition]
}

// hostedTopic returns nil if the metadata has no such topic.
func (m *Manager) hostedTopic(ref Ref) *topic {
	var found any
	if ref.ByID {
		found, _ = m.byID.Load(ref.TopicID)
	} else {
		found, _ = m.byName.Load(ref.Topic)
	}
	hosted, _ := found.(*topic)
	return hosted
}

// Partitions returns every hosted partition, in no particular order.
func (m *Manager) Partitions() []*Partition {
	var all []*Partition
	for _, hosted := range m.byID.Range {
		for _, p := range hosted.(*topic).partitions {
			if p != nil {
				all = append(all, p)
			}
		}
	}
	return all
}

// Behind counts the replicas that have a leader to catch up with and have not joined its ISR. Those that a reassignment is
// still adding do not count, since they say nothing about whether this broker has recovered.
func (m *Manager) Behind() (count int) {
	for _, p := range m.Partitions() {
		p.mu.Lock()
		hasLeader, beingAdded := p.state.Leader != image.NoLeader, slices.Contains(p.state.Adding, m.NodeID)
		if hasLeader && !beingAdded && !p.inISRLocked(m.NodeID) {
			count++
		}
		p.mu.Unlock()
	}
	return count
}
