// Package replica owns the partitions that this broker hosts: their roles, high
// watermarks and ISRs, the fetchers that copy them from their leaders, fetch
// sessions, and everything that waits on a partition.
//
// Invariants:
//   - A leader's high watermark is the lowest log end over the ISR and any
//     proposed addition to it. It stands still below min.insync.replicas.
//   - A write is acknowledged only in the leader epoch that appended it.
//   - A log is cut only by leader epoch, never to a high watermark.
//
// Lock order: Manager.reconciling, Partition.gate, Partition.mu, then any one of
// Manager.mu, a session's mu, a queue's mu or the log's own lock. Never two
// partitions at once. The first two are held across I/O; no mutex is.
package replica

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Cluster is what replicas need of the controller and the other brokers.
type Cluster interface {
	AlterISR(context.Context, []controller.ISRChange) error
	ReportLogEnds(context.Context, []controller.LogEnd) error
	ReportDamage(context.Context, []controller.PartitionRef) error
	LeaseValid() bool
	DialBroker(ctx context.Context, id int32) (net.Conn, error)
}

// Options configures a Manager.
type Options struct {
	NodeID      int32
	BrokerEpoch int64
	Store       *storage.Store
	Cluster     Cluster
	Config      func() *config.Broker
	Log         zerolog.Logger
	Clock       *clock.Clock
}

// Ref names a partition as a request does: by topic name, or by ID if ByID.
type Ref struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	ByID      bool
}

// Manager holds every replica on this broker.
type Manager struct {
	Options

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	image atomic.Pointer[image.Image]

	mu     sync.RWMutex
	byName map[string]*topic
	byID   map[[16]byte]*topic

	// reconciling is held while roles change, and guards the fields below it.
	reconciling  chan struct{}
	fetchers     map[int32]*fetcher
	defaults     *config.Broker
	delayChanged bool

	proposals queue // leaders with an ISR change to send
	troubled  queue // replicas that are damaged, or wait for a last-resort election
	rescan    chan struct{}
	syncSlots chan struct{}

	ioErrors zerolog.Logger // sampled, since clients retry

	refusals         refusals
	pacing           pacing
	sessions         sessionCache
	peerSessions     sessionCache
	leaderThrottle   throttle
	followerThrottle throttle
}

// topic holds the hosted partitions of one topic; the others are nil.
type topic struct {
	partitions []*Partition
	cfg        *config.Topic
}

// maxSyncs bounds the fsyncs in flight, since each one occupies a thread.
const maxSyncs = 32

// New returns a Manager that hosts nothing until the first Reconcile.
func New(opts Options) *Manager {
	m := &Manager{
		Options:     opts,
		ioErrors:    opts.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		byName:      make(map[string]*topic),
		byID:        make(map[[16]byte]*topic),
		fetchers:    make(map[int32]*fetcher),
		proposals:   newQueue(),
		troubled:    newQueue(),
		rescan:      make(chan struct{}, 1),
		reconciling: make(chan struct{}, 1),
		syncSlots:   make(chan struct{}, maxSyncs),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.pacing.started = time.Now()
	m.image.Store(image.Empty())
	m.wg.Go(m.runScans)
	m.wg.Go(m.runProposals)
	m.wg.Go(m.runReports)
	return m
}

// Close ends every role, fails all waiters and joins the background work.
// Reconcile must not be called after it.
func (m *Manager) Close() {
	m.cancel()
	m.reconciling <- struct{}{}
	for _, p := range m.Partitions() {
		p.stop()
	}
	<-m.reconciling
	m.wg.Wait()
}

// Lookup returns a hosted partition, or the error that a client should get.
func (m *Manager) Lookup(ref Ref) (*Partition, error) {
	if p := m.hosted(ref); p != nil {
		return p, nil
	}
	t := ref.In(m.image.Load())
	switch {
	case t == nil && ref.ByID:
		return nil, kerr.UnknownTopicID
	case t.Partition(ref.Partition) == nil:
		return nil, kerr.UnknownTopicOrPartition
	}
	return nil, kerr.NotLeaderForPartition
}

// In returns the topic that r names in img, or nil.
func (r Ref) In(img *image.Image) *image.Topic {
	if r.ByID {
		return img.TopicByID(r.TopicID)
	}
	return img.Topic(r.Topic)
}

func (m *Manager) hosted(ref Ref) *Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var t *topic
	if ref.ByID {
		t = m.byID[ref.TopicID]
	} else {
		t = m.byName[ref.Topic]
	}
	if t == nil || ref.Partition < 0 || int(ref.Partition) >= len(t.partitions) {
		return nil
	}
	return t.partitions[ref.Partition]
}

// Partitions returns every hosted partition, in no particular order.
func (m *Manager) Partitions() []*Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var all []*Partition
	for _, t := range m.byID {
		for _, p := range t.partitions {
			if p != nil {
				all = append(all, p)
			}
		}
	}
	return all
}

func refOf(id storage.ID) Ref {
	return Ref{TopicID: id.TopicID, Partition: id.Partition, ByID: true}
}

// Behind counts the replicas that have a leader to catch up with and have not
// joined its ISR. Those that a reassignment is still adding do not count.
func (m *Manager) Behind() (n int) {
	for _, p := range m.Partitions() {
		p.mu.Lock()
		if p.state.Leader != image.NoLeader && !p.inISRLocked(m.NodeID) && !slices.Contains(p.state.Adding, m.NodeID) {
			n++
		}
		p.mu.Unlock()
	}
	return n
}
