package controller

import (
	"hash/maphash"
	"maps"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/rate"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxMutationAccounts bounds the clients that are metered apart. Further ones are charged to their share's Overflow.
	maxMutationAccounts = 100_000
	// maxThrottle is the longest time that a response can name.
	maxThrottle = math.MaxInt32 * time.Millisecond
)

// Sender is the client whose request the controller decides. The zero Sender is a broker, to which no quota applies.
type Sender struct{ User, ClientID string }

// MutationAccounts meters controller_mutation_rate (KIP-599), which counts the partitions that are created or deleted. As in
// Kafka, the active controller keeps the accounts in memory, so a quota holds for the whole cluster and a new controller starts
// afresh. The zero value is ready for use.
type MutationAccounts struct {
	// Moments are durations since started.
	started time.Time
	sweptAt time.Duration
	// accounts has the hash of an image.QuotaShare as its key, so that a long client ID takes no room.
	accounts map[uint64]rate.Account
	seed     maphash.Seed
}

// MutationQuota is the quota of one request. A nil one allows everything.
type MutationQuota struct {
	all        *MutationAccounts
	account    uint64
	rate       float64
	now, burst time.Duration
	// strict is set if the client knows THROTTLING_QUOTA_EXCEEDED. An older one is served, and has to wait afterwards.
	strict   bool
	throttle time.Duration
}

// QuotaFor returns nil if no quota applies to the request.
func (m *MutationAccounts) QuotaFor(
	img *image.Image, settings *config.Broker, from Sender, req kmsg.Request, now time.Time,
) *MutationQuota {
	strictSince, mutates := firstStrictVersion(req)
	if !mutates || from.User == "" || img.QuotaCount() == 0 {
		return nil
	}
	share, found := image.FindQuota(img.Quota, image.ControllerMutationRate, from.User, from.ClientID)
	if !found {
		return nil
	}

	if m.accounts == nil {
		m.started, m.accounts, m.seed = now, map[uint64]rate.Account{}, maphash.MakeSeed()
	}
	windows := min(settings.ControllerQuotaWindowNum, 10_000) // The cap keeps the product from overflowing.
	quota := &MutationQuota{
		all: m, account: maphash.Comparable(m.seed, share), rate: share.Rate, strict: req.GetVersion() >= strictSince,
		now: now.Sub(m.started), burst: time.Duration(windows) * settings.ControllerQuotaWindowSize,
	}
	m.maybeSweep(quota.now)
	if _, exists := m.accounts[quota.account]; !exists && len(m.accounts) >= maxMutationAccounts {
		quota.account = maphash.Comparable(m.seed, share.Overflow())
	}
	return quota
}

func firstStrictVersion(req kmsg.Request) (version int16, mutates bool) {
	switch req.(type) {
	case *kmsg.CreateTopicsRequest:
		return 6, true
	case *kmsg.DeleteTopicsRequest:
		return 5, true
	case *kmsg.CreatePartitionsRequest:
		return 3, true
	}
	return 0, false
}

// maybeSweep forgets the accounts without a debt, once a second at most.
func (m *MutationAccounts) maybeSweep(now time.Duration) {
	if now-m.sweptAt >= time.Second {
		m.sweptAt = now
		maps.DeleteFunc(m.accounts, func(_ uint64, account rate.Account) bool { return account.Debt(now) == 0 })
	}
}

// charge counts the partitions of one topic, or refuses them. A client that is within its quota may change a topic of any size, which
// could otherwise never be created.
func (q *MutationQuota) charge(partitions int) error {
	if q == nil {
		return nil
	}
	account := q.all.accounts[q.account]
	if excess := account.Debt(q.now) - q.burst; q.strict && excess > 0 {
		q.throttle = excess
		return protocol.Errorf(kerr.ThrottlingQuotaExceeded, "%s allows %v partitions a second", image.ControllerMutationRate, q.rate)
	}

	debt := account.Charge(int64(partitions), q.rate, q.now, q.burst+maxThrottle)
	q.all.accounts[q.account] = account
	if !q.strict {
		q.throttle = debt - q.burst
	}
	return nil
}

// setThrottle rounds up, so that a client which waits for that long is not refused again.
func (q *MutationQuota) setThrottle(resp kmsg.Response) {
	if q != nil && q.throttle > 0 {
		resp.(kmsg.SetThrottleResponse).SetThrottle(int32((q.throttle + time.Millisecond - 1).Milliseconds()))
	}
}
