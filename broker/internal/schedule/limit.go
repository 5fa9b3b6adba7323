package schedule

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/protocol"
)

// Each pending record takes memory on its leader, so schedule.max.pending.records bounds them for a broker. The client that caused
// the excess should be the one refused. An entry has no room for its owner, so the blame goes by who has lately sent the most.

const (
	// maxClients bounds the clients that a scheduleLoad tells apart.
	maxClients = 1024
	// controlSlack is more than the number of a schedule's own records that are usually written and not yet applied.
	controlSlack = 8
)

// pendingLimit is a broker's use of schedule.max.pending.records.
type pendingLimit struct {
	held           atomic.Int64 // It is the sum of state.held over all runners.
	schedules      atomic.Int64 // It counts the schedules that this broker leads a partition of.
	refusedBatches atomic.Int64
}

// checkRoom decides whether a partition may take a batch with so many timers, at offset.
func (m *Manager) checkRoom(led *ledPartition, sender fairshare.Client, timers int, offset int64) error {
	limit := m.opts.Config().ScheduleMaxPendingRecords
	if m.limit.allows(led, sender, int64(timers), offset, limit) {
		return nil
	}

	m.limit.refusedBatches.Add(1)
	return protocol.Errorf(kerr.PolicyViolation,
		"this broker's schedules hold %d pending records, %d of them this one's, and schedule.max.pending.records is %d",
		m.limit.held.Load(), led.load.held.Load(), limit)
}

// allows refuses in three stages. Past the limit it turns away the clients that filled the fullest schedules, a quarter above it all
// the clients of those schedules, and at twice the limit everyone.
func (l *pendingLimit) allows(led *ledPartition, sender fairshare.Client, timers, offset, limit int64) bool {
	if timers == 0 {
		// Cancellations make room, unless they pile up behind an offline partition or an open transaction.
		return led.backlog.Load() <= limit
	}

	// Producers can outrun the runner, so what is written and not yet applied counts as timers.
	adding := timers
	if applied := led.applied.Load(); applied >= 0 {
		adding += max(0, offset-applied-controlSlack)
	}
	total := l.held.Load() + adding
	withinEvenShare := (led.load.held.Load()+adding)*l.schedules.Load() <= limit

	switch {
	case total <= limit:
		return true
	case withinEvenShare && total <= 2*limit:
		return true
	default:
		return total <= limit+limit/4 && !led.load.isHeavySender(sender, limit)
	}
}

// scheduleLoad is what one schedule holds on this broker, and how many timers each client has lately sent to it.
type scheduleLoad struct {
	held atomic.Int64
	seed maphash.Seed

	mu sync.Mutex // It guards the fields below.
	// sent is keyed by the hash of a client, since its ID may be long. All counts are halved from time to time, so old ones fade.
	sent      map[uint64]int64
	totalSent int64
	mostSent  int64 // It is the highest count in sent.
}

func newScheduleLoad() *scheduleLoad {
	return &scheduleLoad{seed: maphash.MakeSeed(), sent: map[uint64]int64{}}
}

// recordRequest counts timers whether or not they will be refused, so that a client keeps the blame for as long as it keeps trying.
func (s *scheduleLoad) recordRequest(sender fairshare.Client, timers int, limit int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.totalSent > 2*limit || len(s.sent) >= maxClients {
		s.halveLocked()
	}

	key := maphash.Comparable(s.seed, sender)
	s.sent[key] += int64(timers)
	s.totalSent += int64(timers)
	s.mostSent = max(s.mostSent, s.sent[key])
}

func (s *scheduleLoad) halveLocked() {
	s.totalSent = 0
	s.mostSent /= 2
	for key, count := range s.sent {
		if count < 2 {
			delete(s.sent, key)
			continue
		}
		s.sent[key] = count / 2
		s.totalSent += count / 2
	}
}

// isHeavySender reports whether a client has sent at least a hundredth of the limit, and at least half as much as any other.
func (s *scheduleLoad) isHeavySender(sender fairshare.Client, limit int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent[maphash.Comparable(s.seed, sender)] >= max(s.mostSent/2, limit/100)
}
