package server

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/rate"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxAccounts bounds the clients that are metered apart. Further ones are charged to their share's Overflow.
	maxAccounts = 100_000
	// forgottenAccount marks an account that is being removed, so that no charge goes to it and is lost.
	forgottenAccount = -1
	// sweepInterval is how often the accounts without a debt are forgotten.
	sweepInterval = 10 * time.Second
	// maxThrottle is the longest time that a response can name.
	maxThrottle = math.MaxInt32 * time.Millisecond
)

// QuotaWindow is quota.window.num and quota.window.size.seconds.
type QuotaWindow struct {
	Num  int
	Size time.Duration
}

// burst is how far a client may run ahead, which is all of Kafka's windows but the current one. The cap keeps the product from
// overflowing.
func (w QuotaWindow) burst() time.Duration {
	return time.Duration(min(max(w.Num-1, 1), 10_000)) * w.Size
}

// quotas meters clients against the cluster's quotas (KIP-13). What a client uses adds to its debt, which time pays off. A client
// whose debt exceeds the burst is throttled for the excess. Only a client that has no account yet takes a lock.
type quotas struct {
	window QuotaWindow
	seed   maphash.Seed

	// limits maps an image.QuotaEntity to its *image.QuotaRecord.
	limits sync.Map
	// entities counts those that have each kind of quota, so that a kind which nobody has needs no search. The map does not change.
	entities map[string]*atomic.Int64

	// accounts maps the hash of an image.QuotaShare, so that a long client ID takes no room, to an *atomic.Int64 that holds a
	// rate.Account or forgottenAccount. Times are durations since the server started.
	accounts     sync.Map
	accountCount atomic.Int64
	lastSweep    atomic.Int64
}

// account is where a client is charged for one kind of quota.
type account struct {
	quotas *quotas
	share  image.QuotaShare
	// key is the hash of share, or of its Overflow.
	key uint64
	// perSecond is in the unit of the charges.
	perSecond float64
	// maxExcess is how far the debt can go beyond the burst.
	maxExcess time.Duration
}

// UpdateQuotas puts img's quotas in force. old is the image of the last call, or at first the empty one. Only the
// clients of a quota that has changed start afresh.
func (s *Server) UpdateQuotas(old, img *image.Image) {
	if img.QuotaCount() == 0 {
		s.quotas.Store(nil)
		return
	}
	current := s.quotas.Load()
	if current == nil {
		current = &quotas{window: s.options.QuotaWindow, seed: maphash.MakeSeed(), entities: newQuotaCounters()}
	}

	for before, after := range img.ChangedQuotas(old) {
		if after == nil {
			current.limits.Delete(before.Entity)
		} else {
			current.limits.Store(after.Entity, after)
		}
		for key, count := range current.entities {
			switch had, has := before.Rate(key) != 0, after.Rate(key) != 0; {
			case has && !had:
				count.Add(1)
			case had && !has:
				count.Add(-1)
			}
		}
	}
	s.quotas.Store(current)
}

func newQuotaCounters() map[string]*atomic.Int64 {
	counters := map[string]*atomic.Int64{}
	for _, key := range image.QuotaKeys() {
		counters[key] = new(atomic.Int64)
	}
	return counters
}

func (q *quotas) inUse(key string) bool { return q.entities[key].Load() > 0 }

func (q *quotas) lookUp(entity image.QuotaEntity) *image.QuotaRecord {
	found, _ := q.limits.Load(entity)
	quota, _ := found.(*image.QuotaRecord)
	return quota
}

// find returns a client's account for the quota with that name, or nil if none applies.
func (q *quotas) find(key, user, clientID string) *account {
	if !q.inUse(key) {
		return nil
	}
	return q.accountOf(image.FindQuota(q.lookUp, key, user, clientID))
}

func (q *quotas) accountOf(share image.QuotaShare, found bool) *account {
	if !found {
		return nil
	}
	return &account{quotas: q, share: share, key: maphash.Comparable(q.seed, share), perSecond: share.Rate, maxExcess: maxThrottle}
}

// charge adds to the account, and returns by how long it is over its quota. That is negative while it is under.
func (a *account) charge(amount int64, now time.Duration) time.Duration {
	return a.chargeUpTo(math.MaxInt64, amount, now)
}

// chargeUpTo is charge, except that it leaves the account as it is if the result is above the limit.
func (a *account) chargeUpTo(limit time.Duration, amount int64, now time.Duration) time.Duration {
	all, burst := a.quotas, a.quotas.window.burst()
	all.maybeSweep(now)
	for {
		stored := a.findAccount()
		before := stored.Load()
		if before == forgottenAccount {
			all.forget(a.key, stored)
			continue
		}

		after := rate.Account(before)
		excess := after.Charge(amount, a.perSecond, now, burst+a.maxExcess) - burst
		if excess > limit || stored.CompareAndSwap(before, int64(after)) {
			return excess
		}
	}
}

// findAccount opens the account if there is none. Overflows, and requests that open one at the same moment, go over maxAccounts.
func (a *account) findAccount() *atomic.Int64 {
	all := a.quotas
	if found, ok := all.accounts.Load(a.key); ok {
		return found.(*atomic.Int64)
	}
	if all.accountCount.Load() >= maxAccounts {
		a.key = maphash.Comparable(all.seed, a.share.Overflow())
	}

	found, existed := all.accounts.LoadOrStore(a.key, new(atomic.Int64))
	if !existed {
		all.accountCount.Add(1)
	}
	return found.(*atomic.Int64)
}

// maybeSweep forgets the accounts without a debt, once in each sweepInterval.
func (q *quotas) maybeSweep(now time.Duration) {
	last := q.lastSweep.Load()
	if now-time.Duration(last) <= sweepInterval || !q.lastSweep.CompareAndSwap(last, int64(now)) {
		return
	}
	for key, value := range q.accounts.Range {
		stored := value.(*atomic.Int64)
		account := stored.Load()
		if rate.Account(account).Debt(now) == 0 && stored.CompareAndSwap(account, forgottenAccount) {
			q.forget(key.(uint64), stored)
		}
	}
}

func (q *quotas) forget(key uint64, stored *atomic.Int64) {
	if q.accounts.CompareAndDelete(key, stored) {
		q.accountCount.Add(-1)
	}
}
