package share

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Options configure a Manager.
type Options struct {
	NodeID     int32
	Log        zerolog.Logger
	Clock      *clock.Clock
	Config     func() *config.Broker
	Images     *image.Feed
	Replicas   *replica.Manager
	Groups     *group.Coordinator
	DialBroker func(ctx context.Context, id int32) (net.Conn, error)
	// CatchUp returns once Images holds every change that was committed before the call.
	CatchUp func(context.Context) error
	// Appender writes dead letters, and CreateDeadLetterTopic returns once Images has a topic of that name for them.
	Appender              produce.Appender
	CreateDeadLetterTopic func(ctx context.Context, name string) error
	// MayCopy says why a group with these settings may not copy a topic's records into its letters, or returns nil.
	MayCopy func(overrides map[string]string, topic string) error
}

// Manager serves ShareFetch and ShareAcknowledge.
type Manager struct {
	opts  Options
	ctx   context.Context
	stop  context.CancelFunc
	tasks link.Tasks

	deadStats    deadStats
	indexedBytes atomic.Int64 // The memory of all partitions' indexedBatch.

	mu         sync.Mutex // It guards the fields below.
	sessions   map[sessionKey]*session
	lastOwner  sharestate.Owner                      // Each session gets the next one, so a later session of a member inherits no locks.
	partitions map[string]map[replica.Ref]*partition // By group ID first.
	links      map[int32]*link.Link[*stateCall]      // To the brokers of coordinators and of leaders.
}

// New returns a Manager, which runs nothing until a consumer comes.
func New(opts Options) *Manager {
	m := &Manager{
		opts: opts, sessions: map[sessionKey]*session{},
		partitions: map[string]map[replica.Ref]*partition{}, links: map[int32]*link.Link[*stateCall]{},
	}
	m.deadStats.init(opts.Log)
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// Abort stops the storing of state, and is called before a broker closes its connections. That releases the members' locks,
// which would otherwise be stored as a failed delivery of each record.
func (m *Manager) Abort() { m.stop() }

// Close ends all partitions. The requests must have ended.
func (m *Manager) Close() {
	m.stop()
	m.tasks.Close()
	for _, l := range m.links {
		l.HangUp()
	}
}

func (m *Manager) settings(groupID string) *config.Group {
	return m.opts.Config().Group(m.opts.Images.Current().GroupConfigs(groupID))
}

// attach adds an entry to its group's partition.
func (m *Manager) attach(e *entry) error {
	err := m.join(e.session.group, e.ref, func(p *partition) bool { return p.addEntry(e) })
	if err != nil {
		e.partition = nil
	}
	return err
}

// join calls hold with a group's partition, to keep that from ending. It starts a new one if there is none, if that is of an
// earlier leader epoch, or if hold reports that it has ended.
func (m *Manager) join(groupID string, ref replica.Ref, hold func(*partition) bool) error {
	leader, err := m.opts.Replicas.CurrentLeader(ref)
	if err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.partitions[groupID][ref]; p != nil && p.leader.Epoch() >= leader.Epoch() && hold(p) {
		return nil
	}

	p := newPartition(m, groupID, ref, leader)
	if !hold(p) || !m.tasks.Start(p.run) {
		return kerr.NotLeaderForPartition
	}
	if m.partitions[groupID] == nil {
		m.partitions[groupID] = map[replica.Ref]*partition{}
	}
	m.partitions[groupID][ref] = p
	return nil
}

// partitionsOf returns a group's partitions, some of which may have ended.
func (m *Manager) partitionsOf(groupID string) []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.partitions[groupID]))
}

// forget drops a partition that has ended.
func (m *Manager) forget(p *partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if partitions := m.partitions[p.group]; partitions[p.ref] == p {
		delete(partitions, p.ref)
		if len(partitions) == 0 {
			delete(m.partitions, p.group)
		}
	}
}

// findPartition returns the partition on which a member of the group may have locks.
func (m *Manager) findPartition(groupID string, ref replica.Ref) (*partition, error) {
	leader, err := m.opts.Replicas.CurrentLeader(ref)
	if err != nil {
		return nil, err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.partitions[groupID][ref]
	switch {
	case p == nil:
		return nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "the group has no locks on this partition")
	case p.leader.Epoch() != leader.Epoch():
		return nil, kerr.NotLeaderForPartition
	default:
		return p, nil
	}
}
