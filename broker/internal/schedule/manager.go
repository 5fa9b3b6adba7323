// Package schedule delivers the records of schedule topics to their targets when
// they are due. The leader of each partition runs it from that partition's log
// alone; memory holds only where the pending records are.
//
// A delivery has three steps: a firing that lists the records commits in the
// schedule; they go to the target as one batch, numbered by the firing's offset;
// and the next firing says that this one is complete. A new leader repeats the
// last delivery, and the target's log drops a number that it has had.
//
// Records with one ID may lie in any partitions. So a batch with IDs gets an order,
// which is written just before it, and the leader sends notices of its IDs to the
// other partitions before the write is acknowledged. A partition that has an ID
// with a lower order writes the notice down, which finishes that record. One that
// has no leader is told later, and its next leader delivers no record with an ID
// until it has heard from all.
//
// Invariants:
//   - The state changes only by committed batches, the runner's own included.
//   - A runner decides nothing until it has applied all that it, or an earlier
//     leader, has written.
//   - Whatever finishes a record comes after it in the log, so a replay may start
//     anywhere up to the oldest unfinished one: the floor.
//
// Lock order: a runner's turn, the log's locks, Manager.mu, a runner's mu. No mutex is held across I/O.
package schedule

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Options configures a Manager.
type Options struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	Config func() *config.Broker
	Images *image.Feed
	// LeaseValid reports that the controller has not fenced this broker.
	LeaseValid func() bool
	// Behind reports that Images lacks an acknowledged change.
	Behind func() bool
	// Open returns a partition that this broker leads.
	Open func(topic string, partition, leaderEpoch int32) (Log, error)
	// Appender writes the deliveries.
	Appender   produce.Appender
	DialBroker func(ctx context.Context, id int32) (net.Conn, error)
}

// Manager runs the schedule partitions that this broker leads.
type Manager struct {
	Options
	view   atomic.Pointer[view]
	ticker ticker
	ctx    context.Context
	cancel context.CancelFunc
	tasks  link.Tasks

	// held counts the records that take memory, and schedules the topics that this broker leads a partition of.
	held, schedules, refused atomic.Int64

	// Only Reconcile changes which terms there are.
	mu        sync.Mutex
	terms     map[partitionID]*term
	delivered int64 // in terms that are over
	links     map[int32]*link.Link[message]

	// Only Reconcile uses these. A term can start twice in one leader epoch, but the others tell it only once.
	awaited  map[partitionID]*awaited
	accounts map[[16]byte]*account
}

type partitionID struct {
	topic     [16]byte
	partition int32
}

// term is this broker's leadership of one partition.
type term struct {
	*runner
	id            partitionID
	epoch         int32
	ctx           context.Context
	cancel        context.CancelFunc
	changed       chan struct{}
	unsampled     zerolog.Logger
	levelWarnings zerolog.Logger
	account       *account
	awaited       *awaited
	notifying     bool     // only Reconcile uses it
	notified      progress // every partition with a leader knows of what lies below
}

// view is one image, with its schedules by topic ID.
type view struct {
	image    *image.Image
	routes   map[[16]byte]*route
	replaced chan struct{}
}

type route struct {
	// generation is 0 unless the partitions exchange notices.
	generation   uint32
	isolated     bool // there are several partitions, and the format level allows no notices
	retention    time.Duration
	targetName   string
	target       *image.Topic // nil if it does not exist
	targetConfig *config.Topic
}

// New returns a Manager that runs nothing until the first Reconcile.
func New(opts Options) *Manager {
	m := &Manager{Options: opts, terms: map[partitionID]*term{}, links: map[int32]*link.Link[message]{}, awaited: map[partitionID]*awaited{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.view.Store(&view{image: image.Empty(), routes: map[[16]byte]*route{}, replaced: make(chan struct{})})
	return m
}

// Reconcile follows img. The replicas must have done so already.
func (m *Manager) Reconcile(img *image.Image) {
	m.dropStaleLinks(img)
	v := m.nextView(img)
	defer close(m.view.Swap(v).replaced) // those who wait for the view need its terms too
	for id, t := range m.terms {
		p := img.TopicByID(id.topic).Partition(id.partition)
		if v.routes[id.topic] == nil || p.Leader != m.NodeID || p.LeaderEpoch != t.epoch {
			m.stop(id, t)
		} else {
			signal(t.changed)
		}
	}
	maps.DeleteFunc(m.awaited, func(id partitionID, a *awaited) bool {
		p := img.TopicByID(id.topic).Partition(id.partition)
		return p == nil || p.LeaderEpoch != a.epoch
	})
	accounts := map[[16]byte]*account{}
	for topicID, r := range v.routes {
		topic := img.TopicByID(topicID)
		for i, p := range topic.Partitions {
			if p.Leader != m.NodeID {
				continue
			}
			accounts[topicID] = cmp.Or(accounts[topicID], m.accounts[topicID])
			if accounts[topicID] == nil {
				accounts[topicID] = newAccount()
			}
			id := partitionID{topicID, int32(i)}
			if m.terms[id] == nil {
				m.start(id, topic, accounts[topicID])
			}
			if t := m.terms[id]; t != nil && r.generation > 0 && !t.notifying {
				t.notifying = true
				m.tasks.Start(func() { (&notifier{m: m, term: t}).run(t.ctx) })
			}
		}
	}
	m.accounts = accounts
	m.schedules.Store(int64(len(accounts)))
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// term returns nil unless this broker runs the partition.
func (m *Manager) term(id partitionID) *term {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.terms[id]
}

func (m *Manager) dialer(broker int32) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) { return m.DialBroker(ctx, broker) }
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
		if t := img.TopicByID(id); len(t.Partitions) > 1 && img.FormatLevel().Allows(format.ScheduleNotices) {
			r.generation = generationOf(t)
		} else {
			r.isolated = len(t.Partitions) > 1
		}
		if r.target != nil {
			r.targetConfig = m.Config().Topic(r.target.Configs)
		}
		routes[id] = r
	}
	return &view{image: img, routes: routes, replaced: make(chan struct{})}
}

func (m *Manager) start(id partitionID, topic *image.Topic, account *account) {
	p := topic.Partition(id.partition)
	logger := m.Log.With().Str("topic", topic.Name).Int32("partition", id.partition).Logger()
	log, err := m.Open(topic.Name, id.partition, p.LeaderEpoch)
	if err != nil {
		logger.Warn().Err(err).Msg("cannot run the schedule; the next change of metadata tries again")
		return
	}
	log.SparePending(storage.AnyPending)
	if m.awaited[id] == nil {
		m.awaited[id] = newAwaited(leadership{id.partition, p.LeaderEpoch}, len(topic.Partitions))
	}
	c := &courier{m: m, partitionID: id, awaited: m.awaited[id]}
	t := &term{
		runner: newRunner(log, c, producerID(id.topic, p.LossyEpoch), logger),
		id:     id, epoch: p.LeaderEpoch, changed: make(chan struct{}, 1), unsampled: logger, account: account, awaited: c.awaited,
	}
	t.levelWarnings = oncePerMinute(logger)
	t.ctx, t.cancel = context.WithCancel(m.ctx)
	t.onHeld = func(delta int64) {
		m.held.Add(delta)
		account.held.Add(delta)
	}
	m.mu.Lock()
	m.terms[id] = t
	m.mu.Unlock()
	m.tasks.Start(func() {
		defer t.close()
		t.run(t.ctx, m.Clock, t.changed)
		if m.view.Load().routes[id.topic] != nil {
			return
		}
		if count, err := t.retire(m.ctx, m.Clock.Now()); err == nil && count > 0 {
			logger.Warn().Int("records", count).
				Msgf("%s was removed while records are pending; they stay until retention.ms after the last is due", config.ScheduleTarget)
		}
	})
}

func oncePerMinute(logger zerolog.Logger) zerolog.Logger {
	return logger.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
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
	m.cancel()
	m.tasks.Close()
	for _, l := range m.links {
		l.HangUp()
	}
}

// Stats sums up the partitions that this broker leads. Delivered counts from its start.
func (m *Manager) Stats(now time.Time) Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := Stats{Delivered: m.delivered, Refused: m.refused.Load()}
	for _, t := range m.terms {
		t.addTo(&total, now)
	}
	return total
}
