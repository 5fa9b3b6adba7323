package tier

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// scanInterval is how often the partitions are looked at, which takes no I/O, and the cache is trimmed.
const scanInterval = 250 * time.Millisecond

// Cluster is what a Manager needs of the metadata quorum.
type Cluster interface {
	ControllerID() int32
	// CatchUp returns once Images has every change that was committed before the call.
	CatchUp(context.Context) error
}

// Options configures a Manager.
type Options struct {
	NodeID int32
	Config func() *config.Broker
	Clock  *clock.Clock
	Log    zerolog.Logger

	// Images has the newest image that the replicas have acted on.
	Images  *image.Feed
	Cluster Cluster
	// Replicas must have a Remote, which reads through Store.
	Replicas *replica.Manager
	Store    *objectstore.Monitor
	// Survey returns what the leaders on all brokers that answer say of their partitions.
	Survey func(context.Context) []private.TieredPartition
}

// Manager is one broker's part in keeping the bucket. Its methods are safe for concurrent use.
type Manager struct {
	Options
	reader   *remotelog.Reader
	failures zerolog.Logger // It is sampled, since a store that is down fails every partition.

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// checkedClaim is the claim under which this run has seen that its bucket is the cluster's, and that no other cluster holds it,
	// or nil. A copy of a cluster, or a broker with a wrong setting, would otherwise upload, and have the replicas free their disks.
	checkedClaim atomic.Pointer[int64]
	// wrongBucket says why this broker's bucket is not the cluster's, or is nil.
	wrongBucket atomic.Pointer[error]

	// mu guards the fields below. Only the scanning goroutine changes led.
	mu      sync.Mutex
	led     map[image.PartitionRef]*partition
	queue   []*partition // These wait for a worker, each at most once.
	workers int
}

// New returns a Manager that does nothing until Start.
func New(opts Options) *Manager {
	m := &Manager{
		Options: opts, reader: opts.Replicas.Remote, led: map[image.PartitionRef]*partition{},
		failures: opts.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Start begins the work.
func (m *Manager) Start() {
	m.running.Go(m.runScans)
	m.running.Go((&keeper{Manager: m, clockOrigin: m.Clock.Read().Origin}).run)
}

// Close breaks the work off. What was not committed is garbage, which a later sweep finds.
func (m *Manager) Close() {
	m.cancel()
	m.running.Wait()
}

// IsAlwaysCopied reports whether a topic holds state of the brokers' own that a restored cluster needs. The transactions' state is
// left out: a restore aborts those that were open, and gives their producers new IDs. So is the audit log, which is no state.
func IsAlwaysCopied(topic string) bool {
	return topic == systopic.Offsets || topic == config.SchemasTopic
}

// wantedMode returns the mode that a partition's pointer is to have.
func wantedMode(topic string, cfg *config.Topic, pointer *image.RemotePointer) image.RemoteMode {
	switch {
	case IsAlwaysCopied(topic):
		return image.RemoteCopy
	case !cfg.Remote.Enable:
		return image.RemoteOff
	case cfg.StaysLocal() && !pointer.IsTiered():
		return image.RemoteCopy
	}
	return image.RemoteTiered
}

// mayConcern is a quick test that passes every topic which has a pointer or is to get one.
func mayConcern(t *image.Topic) bool {
	return t.Configs[config.RemoteStorageEnable] != "" || len(t.Remote.Pointers) > 0 || IsAlwaysCopied(t.Name)
}

func (m *Manager) runScans() {
	seen := image.Empty()
	for retry.Sleep(m.ctx, nil, scanInterval) {
		img := m.Images.Current()
		if !img.FormatLevel().Allows(format.TieredStorage) {
			continue
		}
		for before, after := range img.ChangedTopics(seen) {
			m.followTopic(before, after)
		}
		seen = img

		now := time.Now()
		for _, p := range m.led {
			if p.becomesDue(now) {
				m.enqueue(p)
			}
		}
		m.reader.Trim()
	}
}

// followTopic brings led in line with a topic that has changed. Either state may be nil.
func (m *Manager) followTopic(before, after *image.Topic) {
	t := after
	if t == nil {
		t = before
	}
	if !mayConcern(t) && (before == nil || !mayConcern(before)) {
		return
	}
	for i, state := range t.Partitions {
		ref := image.PartitionRef{TopicID: t.ID, Partition: int32(i)}
		leads := after != nil && state.Leader == m.NodeID
		known := m.led[ref]
		if known != nil && (!leads || known.leader.Epoch() != state.LeaderEpoch) {
			known.cancel()
			m.setLed(ref, nil)
		}
		if leads && m.led[ref] == nil {
			// If the replica does not lead in this epoch, another image is on its way.
			leader, err := m.Replicas.CurrentLeader(replica.Ref{TopicID: t.ID, Partition: ref.Partition, ByID: true})
			if err == nil && leader.Epoch() == state.LeaderEpoch {
				m.setLed(ref, m.newPartition(leader, state.LossyEpoch))
			}
		}
	}
}

func (m *Manager) setLed(ref image.PartitionRef, p *partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.led[ref] = p
	if p == nil {
		delete(m.led, ref)
	}
}

func (m *Manager) ledPartitions() []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.led))
}

func (m *Manager) enqueue(p *partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue = append(m.queue, p)
	if m.workers < m.Config().Remote.CopierThreads {
		m.workers++
		m.running.Go(func() {
			for next := m.dequeue(); next != nil; next = m.dequeue() {
				next.work()
			}
		})
	}
}

// dequeue returns nil, and counts the calling worker as gone, if no partition waits.
func (m *Manager) dequeue() (p *partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.queue) == 0 || m.ctx.Err() != nil {
		m.workers--
		return nil
	}
	p, m.queue[0] = m.queue[0], nil
	m.queue = m.queue[1:]
	return p
}

// mayWrite reports whether leaders may upload.
func (m *Manager) mayWrite() bool {
	bucket := m.Images.Current().Bucket()
	return m.hasChecked(bucket) && bucket.Writable()
}

func (m *Manager) hasChecked(bucket *image.Bucket) bool {
	claim := m.checkedClaim.Load()
	return claim != nil && *claim == bucket.Claim
}

func (m *Manager) term() remotelog.Term { return remotelog.TermOf(m.Images.Current().Bucket()) }

func (m *Manager) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, replica.RemoteChangeTimeout)
	defer cancel()
	return m.Cluster.CatchUp(ctx)
}

func (m *Manager) change(change controller.RemoteChange) error {
	ctx, cancel := context.WithTimeout(m.ctx, replica.RemoteChangeTimeout)
	defer cancel()
	return m.Replicas.ChangeRemote(ctx, change)
}
