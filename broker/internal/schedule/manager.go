package schedule

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/producer"
)

// refusalsLoggedEachMinute bounds the lines of one broker about batches that its schedules refuse.
const refusalsLoggedEachMinute = 20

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
	DialBroker link.Dialer
}

// Manager runs the schedule partitions that this broker leads.
type Manager struct {
	opts     Options
	metadata atomic.Pointer[metadata]
	lamport  lamportClock
	limit    pendingLimit
	ctx      context.Context
	cancel   context.CancelFunc
	tasks    link.Tasks

	refusalWarnings zerolog.Logger
	// unloggedRefusals counts the batches that refusalWarnings has left out since its last line.
	unloggedRefusals atomic.Int64
	// traceSlot lets one trace run at a time.
	traceSlot chan struct{}

	mu sync.Mutex // It guards the three fields below.
	// led is changed only by Reconcile and Close, which may therefore read it without mu.
	led map[partitionID]*ledPartition
	// deliveredBefore counts the records delivered by runners that have stopped.
	deliveredBefore int64
	links           map[int32]*link.Link[message]

	// Only Reconcile uses the fields below.

	// unheard outlives a runner. If the target is removed and set again, a partition is started twice in one leader epoch, and the
	// others may tell it only once.
	unheard map[partitionID]*unheardPartitions
	loads   map[[16]byte]*scheduleLoad // The key is the topic ID.
}

type partitionID struct {
	topic     [16]byte
	partition int32
}

// ledPartition is one partition of a schedule, for as long as this broker leads it in one leader epoch.
type ledPartition struct {
	*runner
	id        partitionID
	topicName string
	epoch     int32
	load      *scheduleLoad
	unheard   *unheardPartitions

	ctx    context.Context // It ends with the leadership.
	cancel context.CancelFunc
	// clusterChanged wakes the runner when something outside its log may let it go on.
	clusterChanged chan struct{}

	// Each kind of warning has a logger of its own, so that one does not use up another's rate.
	noticeWarnings, levelWarnings zerolog.Logger

	hasNotifier bool // Only Reconcile uses it.
	// notified is the offset below which every partition with a leader knows of this one's records.
	notified watchedOffset
}

// New returns a Manager that runs nothing until the first Reconcile.
func New(opts Options) *Manager {
	m := &Manager{
		opts:    opts,
		led:     map[partitionID]*ledPartition{},
		links:   map[int32]*link.Link[message]{},
		unheard: map[partitionID]*unheardPartitions{},

		refusalWarnings: opts.Log.Sample(&zerolog.BurstSampler{Burst: refusalsLoggedEachMinute, Period: time.Minute}),
		traceSlot:       make(chan struct{}, 1),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.metadata.Store(emptyMetadata())
	return m
}

// Reconcile starts and stops runners so that they match img. The replicas must have taken their roles from img already.
func (m *Manager) Reconcile(img *image.Image) {
	previous := m.metadata.Load()
	m.hangUpOnRestartedBrokers(previous.image, img)

	current := previous.advance(img, m.opts.Config)
	m.metadata.Store(current)
	m.stopLostPartitions(current)
	m.startLedPartitions(current)

	// This comes last, because those who wait for newer metadata go on to look for its partitions.
	close(previous.replaced)
}

func (m *Manager) stopLostPartitions(meta *metadata) {
	for id, led := range m.led {
		p := meta.partition(id)
		stillLed := meta.schedules[id.topic] != nil && p.Leader == m.opts.NodeID && p.LeaderEpoch == led.epoch
		if stillLed {
			signal(led.clusterChanged)
		} else {
			m.stopPartition(led)
		}
	}

	maps.DeleteFunc(m.unheard, func(id partitionID, unheard *unheardPartitions) bool {
		p := meta.partition(id)
		return p == nil || p.LeaderEpoch != unheard.epoch
	})
}

func (m *Manager) startLedPartitions(meta *metadata) {
	loads := map[[16]byte]*scheduleLoad{}
	for topicID, schedule := range meta.schedules {
		topic := meta.image.TopicByID(topicID)
		for i, p := range topic.Partitions {
			if p.Leader != m.opts.NodeID {
				continue
			}

			load := cmp.Or(loads[topicID], m.loads[topicID])
			if load == nil {
				load = newScheduleLoad()
			}
			loads[topicID] = load

			id := partitionID{topicID, int32(i)}
			if m.led[id] == nil {
				m.startPartition(id, topic, load)
			}
			if schedule.exchangesNotices() {
				m.maybeStartNotifier(m.led[id])
			}
		}
	}
	m.loads = loads
	m.limit.schedules.Store(int64(len(loads)))
}

// maybeStartNotifier takes nil for a partition that could not be opened. A notifier may start long after its runner, when the
// schedule gets a second partition or the format level is raised.
func (m *Manager) maybeStartNotifier(led *ledPartition) {
	if led == nil || led.hasNotifier {
		return
	}
	led.hasNotifier = true
	n := &notifier{manager: m, led: led}
	m.tasks.Start(func() { n.run(led.ctx) })
}

func (m *Manager) startPartition(id partitionID, topic *image.Topic, load *scheduleLoad) {
	p := topic.Partition(id.partition)
	logger := m.opts.Log.With().Str("topic", topic.Name).Int32("partition", id.partition).Logger()
	log, err := m.opts.Open(topic.Name, id.partition, p.LeaderEpoch)
	if err != nil {
		logger.Warn().Err(err).Msg("cannot run the schedule; the next change of metadata tries again")
		return
	}
	// Should the topic stop being a schedule while no leader is there to count what is pending, retention must assume the worst.
	log.SparePending(delaylog.AnyPending())

	if m.unheard[id] == nil {
		m.unheard[id] = newUnheardPartitions(partitionEpoch{id.partition, p.LeaderEpoch}, len(topic.Partitions))
	}
	unheard := m.unheard[id]
	cluster := &liveCluster{manager: m, id: id, unheard: unheard}
	led := &ledPartition{
		runner: newRunner(log, cluster, deliveryProducerID(id.topic, p.LossyEpoch), logger),
		id:     id, topicName: topic.Name, epoch: p.LeaderEpoch, load: load, unheard: unheard,
		clusterChanged: make(chan struct{}, 1),
		noticeWarnings: oncePerMinute(logger), levelWarnings: oncePerMinute(logger),
	}
	led.ctx, led.cancel = context.WithCancel(m.ctx)
	led.onHeldChange = func(delta int64) {
		m.limit.held.Add(delta)
		load.held.Add(delta)
	}

	m.mu.Lock()
	m.led[id] = led
	m.mu.Unlock()
	m.tasks.Start(func() { m.runPartition(led, logger) })
}

// runPartition is the goroutine of one partition.
func (m *Manager) runPartition(led *ledPartition, logger zerolog.Logger) {
	defer led.close()
	led.run(led.ctx, m.opts.Clock, led.clusterChanged)
	if m.schedule(led.id.topic) != nil {
		return // Only the leadership has ended.
	}

	pending, err := led.handOverToRetention(m.ctx, m.opts.Clock.Now())
	if err == nil && pending > 0 {
		logger.Warn().Int("records", pending).
			Msgf("%s was removed while records are pending; they stay until retention.ms after the last is due", config.ScheduleTarget)
	}
}

// deliveryProducerID returns the producer ID under which a schedule's partition delivers. It changes after an election that may have
// lost records. Offsets, and so delivery numbers, can then come again, and the target would drop them as duplicates.
func deliveryProducerID(topic [16]byte, lossyEpoch int32) int64 {
	sum := sha256.Sum256(binary.BigEndian.AppendUint32(topic[:], uint32(lossyEpoch)))
	return producer.NumberedID(binary.BigEndian.Uint64(sum[:]))
}

// stopPartition does not wait for the partition's goroutines, which may be in the middle of I/O.
func (m *Manager) stopPartition(led *ledPartition) {
	led.cancel()

	m.mu.Lock()
	defer m.mu.Unlock()
	m.deliveredBefore += led.deliveredCount()
	delete(m.led, led.id)
}

// Close stops every runner and waits for them. It must not run beside Reconcile.
func (m *Manager) Close() {
	for _, led := range m.led {
		m.stopPartition(led)
	}
	m.cancel()
	m.tasks.Close()
	for _, peer := range m.links {
		peer.HangUp()
	}
}

// ledPartition returns nil unless this broker runs the partition.
func (m *Manager) ledPartition(id partitionID) *ledPartition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.led[id]
}

// schedule returns nil unless the topic is a schedule in the current metadata.
func (m *Manager) schedule(topic [16]byte) *scheduleInfo { return m.metadata.Load().schedules[topic] }

// signal wakes the goroutine that reads from a channel with one slot, now or when it next looks.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func oncePerMinute(logger zerolog.Logger) zerolog.Logger {
	return logger.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
}

// CommitAwaitsMarkers reports whether the topic is a schedule. A transaction's cancellation takes effect with its commit marker,
// and a timer must not fire once the cancellation has been acknowledged, so that acknowledgement has to wait for the marker.
func CommitAwaitsMarkers(topic *image.Topic) bool { return config.TargetOf(topic.Configs) != "" }
