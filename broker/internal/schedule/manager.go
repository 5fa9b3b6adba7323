// Package schedule delivers the records of schedule topics to their targets when
// they are due. The leader of each partition runs it from that partition's log
// alone; memory holds only where the pending records are.
//
// A delivery has three steps: a firing that lists the records commits in the
// schedule; they go to the target as one batch, numbered by the firing's offset;
// and the next firing says that this one is complete. A new leader repeats the
// last delivery, and the target's log drops a number that it has had.
//
// Invariants:
//   - The state changes only by committed batches, the runner's own included.
//   - A runner decides nothing until it has applied all that it, or an earlier
//     leader, has written.
//   - Whatever finishes a record comes after it in the log, so a replay may start
//     anywhere up to the oldest unfinished one: the floor.
//
// Lock order: Manager.mu, then a runner's mu. Neither is held across I/O.
package schedule

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Options configures a Manager.
type Options struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	Config func() *config.Broker
	// Open returns a partition that this broker leads.
	Open func(topic string, partition, leaderEpoch int32) (Log, error)
	// Produce serves a request as if it had come to this broker's peer port.
	Produce    func(context.Context, *kmsg.ProduceRequest) kmsg.Response
	DialBroker func(ctx context.Context, id int32) (net.Conn, error)
}

// Manager runs the schedule partitions that this broker leads.
type Manager struct {
	Options
	view atomic.Pointer[view]
	wg   sync.WaitGroup

	// Only Reconcile changes which terms there are.
	mu        sync.Mutex
	terms     map[partitionID]*term
	delivered int64 // in terms that are over
}

type partitionID struct {
	topic     [16]byte
	partition int32
}

// term is this broker's leadership of one partition.
type term struct {
	*runner
	epoch   int32
	cancel  context.CancelFunc
	changed chan struct{}
}

// view is one image, with its schedules by topic ID.
type view struct {
	image    *image.Image
	routes   map[[16]byte]*route
	replaced chan struct{}
}

type route struct {
	retention    time.Duration
	targetName   string
	target       *image.Topic // nil if it does not exist
	targetConfig *config.Topic
}

// New returns a Manager that runs nothing until the first Reconcile.
func New(opts Options) *Manager {
	m := &Manager{Options: opts, terms: map[partitionID]*term{}}
	m.view.Store(&view{image: image.Empty(), routes: map[[16]byte]*route{}, replaced: make(chan struct{})})
	return m
}

// Reconcile follows img. The replicas must have done so already.
func (m *Manager) Reconcile(img *image.Image) {
	v := m.nextView(img)
	close(m.view.Swap(v).replaced)
	for id, t := range m.terms {
		p := img.TopicByID(id.topic).Partition(id.partition)
		if v.routes[id.topic] == nil || p.Leader != m.NodeID || p.LeaderEpoch != t.epoch {
			m.stop(id, t)
			continue
		}
		select {
		case t.changed <- struct{}{}:
		default:
		}
	}
	for topicID := range v.routes {
		topic := img.TopicByID(topicID)
		for i, p := range topic.Partitions {
			if id := (partitionID{topicID, int32(i)}); p.Leader == m.NodeID && m.terms[id] == nil {
				m.start(id, topic.Name, p)
			}
		}
	}
}

func (m *Manager) nextView(img *image.Image) *view {
	old := m.view.Load()
	routes := maps.Clone(old.routes)
	for before, after := range img.ChangedTopics(old.image) {
		if after == nil {
			delete(routes, before.ID)
		} else if delete(routes, after.ID); config.TargetOf(after.Configs) != "" {
			routes[after.ID] = nil
		}
	}
	for id := range routes {
		cfg := m.Config().Topic(img.TopicByID(id).Configs)
		r := &route{retention: cfg.Retention, targetName: cfg.ScheduleTarget, target: img.Topic(cfg.ScheduleTarget)}
		if r.target != nil {
			r.targetConfig = m.Config().Topic(r.target.Configs)
		}
		routes[id] = r
	}
	return &view{image: img, routes: routes, replaced: make(chan struct{})}
}

func (m *Manager) start(id partitionID, topic string, p *image.Partition) {
	logger := m.Log.With().Str("topic", topic).Int32("partition", id.partition).Logger()
	log, err := m.Open(topic, id.partition, p.LeaderEpoch)
	if err != nil {
		logger.Warn().Err(err).Msg("cannot run the schedule; the next change of metadata tries again")
		return
	}
	c := &courier{m: m, partitionID: id}
	logger = logger.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	ctx, cancel := context.WithCancel(context.Background())
	t := &term{newRunner(log, c, producerID(id.topic, p.LossyEpoch), logger), p.LeaderEpoch, cancel, make(chan struct{}, 1)}
	m.mu.Lock()
	m.terms[id] = t
	m.mu.Unlock()
	m.wg.Go(func() {
		defer c.close()
		t.run(ctx, m.Clock, t.changed)
	})
}

// producerID changes after an election that may have lost records. Offsets, and
// so delivery numbers, can then come again, and the target would drop them.
func producerID(topic [16]byte, lossyEpoch int32) int64 {
	sum := sha256.Sum256(binary.BigEndian.AppendUint32(topic[:], uint32(lossyEpoch)))
	return storage.ScheduleProducerID(binary.BigEndian.Uint64(sum[:]))
}

func (m *Manager) stop(id partitionID, t *term) {
	t.cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	m.delivered += t.fired
	delete(m.terms, id)
}

// Close stops every runner. It must not run beside Reconcile.
func (m *Manager) Close() {
	for id, t := range m.terms {
		m.stop(id, t)
	}
	m.wg.Wait()
}

// Stats sums up the partitions that this broker leads. Delivered counts from its start.
func (m *Manager) Stats(now time.Time) Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := Stats{Delivered: m.delivered}
	for _, t := range m.terms {
		t.addTo(&total, now)
	}
	return total
}
