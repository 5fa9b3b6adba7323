package schedule

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// maxClients bounds the clients that an account tells apart.
	maxClients = 1024
	// controlSlack is more than the schedule's own records that are usually on their way to being applied.
	controlSlack = 8
)

// Client is who sent a batch, as far as a broker can tell.
type Client struct{ Principal, Host, ID string }

// account is what one schedule holds on this broker, and who has lately asked for it.
type account struct {
	held atomic.Int64
	seed maphash.Seed

	mu    sync.Mutex
	asked map[uint64]int64 // by the hash of a Client, since its ID may be long
	total int64
	most  int64
}

func newAccount() *account { return &account{seed: maphash.MakeSeed(), asked: map[uint64]int64{}} }

// note counts refused records too, so that a client stays at fault for as long as it keeps trying.
func (a *account) note(c Client, records int, limit int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.total > 2*limit || len(a.asked) >= maxClients {
		a.halveLocked()
	}
	key := maphash.Comparable(a.seed, c)
	a.asked[key] += int64(records)
	a.total += int64(records)
	a.most = max(a.most, a.asked[key])
}

func (a *account) halveLocked() {
	a.total = 0
	a.most /= 2
	for key, n := range a.asked {
		a.asked[key] = n / 2
		a.total += n / 2
		if n < 2 {
			delete(a.asked, key)
		}
	}
}

// atFault reports whether c has asked for a fair part of the limit, and for about as much as any other client.
func (a *account) atFault(c Client, limit int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.asked[maphash.Comparable(a.seed, c)] >= max(a.most/2, limit/100)
}

// checkRoom decides whether t may take so many more timers, at offset. Past the limit it turns away first the clients
// that filled the fullest schedules, then all clients of those schedules, and at twice the limit everyone.
func (m *Manager) checkRoom(t *term, c Client, timers int, offset int64) error {
	limit := m.Config().ScheduleMaxPendingRecords
	adding := int64(timers)
	if applied := t.applied.Load(); applied >= 0 {
		adding += max(0, offset-applied-controlSlack) // what is written but not applied counts as timers
	}
	total := m.held.Load() + adding
	overShare := (t.account.held.Load()+adding)*m.schedules.Load() > limit
	switch {
	case timers == 0 && t.backlog.Load() <= limit: // cancellations take room only while a partition is offline
		return nil
	case timers == 0:
	case total <= limit:
		return nil
	case !overShare && total <= 2*limit:
		return nil
	case total <= limit+limit/4 && !t.account.atFault(c, limit):
		return nil
	}
	m.refused.Add(1)
	return protocol.Errorf(kerr.PolicyViolation,
		"this broker's schedules hold %d pending records, %d of them this one's, and schedule.max.pending.records is %d",
		m.held.Load(), t.account.held.Load(), limit)
}
