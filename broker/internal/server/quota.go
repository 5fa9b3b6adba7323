package server

import (
	"hash/maphash"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/rate"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxAccounts bounds the clients that are metered apart. Further ones share the account overflowAccount.
	maxAccounts     = 100_000
	overflowAccount = 0
	// forgottenAccount marks an account that is being removed, so that no charge goes to it and is lost.
	forgottenAccount = -1
	// sweepInterval is how often the accounts without a debt are forgotten.
	sweepInterval = 10 * time.Second
	// maxThrottle is the longest time that a response can name.
	maxThrottle = math.MaxInt32 * time.Millisecond
)

// quotas meters clients against the cluster's byte-rate quotas (KIP-13). Each request adds to its client's debt, which
// time pays off. A client whose debt exceeds the burst is throttled for the excess. Only a client
// that has no account yet takes a lock.
type quotas struct {
	burst time.Duration
	seed  maphash.Seed

	// limits maps an image.QuotaEntity to its *image.QuotaRecord.
	limits sync.Map

	// accounts maps the hash of an accountKey, so that a long client ID takes no room, to an *atomic.Int64 that holds a
	// rate.Account or forgottenAccount. Times are durations since the server started.
	accounts     sync.Map
	accountCount atomic.Int64
	lastSweep    atomic.Int64
}

// accountKey says which clients share an account. It holds the whole quota, so that a change of that starts afresh.
type accountKey struct {
	quota image.QuotaRecord
	// Each name is set only where the quota is a default, which applies to each user or client ID by itself.
	user, clientID string
	produce        bool
}

// appliedQuota is the quota of one request.
type appliedQuota struct {
	quotas         *quotas
	account        uint64
	bytesPerSecond int64
	// requestBytes is the cost of a Produce. It is 0 for a fetch, which costs what it returns.
	requestBytes int
}

// UpdateQuotas puts img's quotas in force. old is the image of the last call, or at first the empty one. Only the
// clients of a quota that has changed start afresh.
func (s *Server) UpdateQuotas(old, img *image.Image, burst time.Duration) {
	if img.QuotaCount() == 0 {
		s.quotas.Store(nil)
		return
	}
	current := s.quotas.Load()
	if current == nil {
		current = &quotas{burst: burst, seed: maphash.MakeSeed()}
	}

	for before, after := range img.ChangedQuotas(old) {
		if after == nil {
			current.limits.Delete(before.Entity)
		} else {
			current.limits.Store(after.Entity, after)
		}
	}
	s.quotas.Store(current)
}

// find returns the quota of a client, or nil if none applies. The order of precedence is Kafka's (KIP-55).
func (q *quotas) find(user, clientID string, produce bool) *appliedQuota {
	for _, userEntity := range entitiesByPrecedence(user) {
		for _, clientEntity := range entitiesByPrecedence(clientID) {
			found, _ := q.limits.Load(image.QuotaEntity{User: userEntity, ClientID: clientEntity})
			quota, _ := found.(*image.QuotaRecord)
			bytesPerSecond := byteRate(quota, produce)
			if bytesPerSecond == 0 {
				continue
			}

			key := accountKey{quota: *quota, produce: produce}
			if userEntity.Kind == image.EntityDefault {
				key.user = user
			}
			if clientEntity.Kind == image.EntityDefault {
				key.clientID = clientID
			}
			return &appliedQuota{quotas: q, account: maphash.Comparable(q.seed, key), bytesPerSecond: bytesPerSecond}
		}
	}
	return nil
}

// entitiesByPrecedence lists the ways in which a quota can cover a name: by that name, as the default, or by saying nothing.
func entitiesByPrecedence(name string) [3]image.EntityName {
	return [...]image.EntityName{{Kind: image.EntityNamed, Name: name}, {Kind: image.EntityDefault}, {}}
}

// byteRate returns 0 if the quota is nil or does not limit that direction.
func byteRate(quota *image.QuotaRecord, produce bool) int64 {
	switch {
	case quota == nil:
		return 0
	case produce:
		return quota.ProducerByteRate
	}
	return quota.ConsumerByteRate
}

// charge adds bytes to the account, and returns by how long it is over its quota. That is negative while it is under.
func (a *appliedQuota) charge(bytes int, now time.Duration) time.Duration {
	all := a.quotas
	all.maybeSweep(now)
	for {
		stored := a.findAccount()
		before := stored.Load()
		if before == forgottenAccount {
			all.forget(a.account, stored)
			continue
		}

		account := rate.Account(before)
		debt := account.Charge(int64(bytes), float64(a.bytesPerSecond), now, all.burst+maxThrottle)
		if stored.CompareAndSwap(before, int64(account)) {
			return debt - all.burst
		}
	}
}

// findAccount opens the account if there is none. Requests that do so at the same moment can go a little over maxAccounts.
func (a *appliedQuota) findAccount() *atomic.Int64 {
	all := a.quotas
	if found, ok := all.accounts.Load(a.account); ok {
		return found.(*atomic.Int64)
	}
	if all.accountCount.Load() >= maxAccounts && a.account != overflowAccount {
		a.account = overflowAccount
		return a.findAccount()
	}

	found, existed := all.accounts.LoadOrStore(a.account, new(atomic.Int64))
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

// applyQuota returns the quota of a request, or nil. It also lowers a fetch's MaxBytes to what is left of that quota, so
// that one large reply does not lead to a long silence.
func (c *conn) applyQuota(body kmsg.Request, size int) *appliedQuota {
	all := c.server.quotas.Load()
	if all == nil || c.session.Peer {
		return nil
	}

	var maxBytes *int32
	switch req := body.(type) {
	case *kmsg.ProduceRequest:
	case *kmsg.FetchRequest:
		maxBytes = &req.MaxBytes
	case *kmsg.ShareFetchRequest:
		maxBytes = &req.MaxBytes
	case *private.SearchRequest:
		maxBytes = &req.Args.MaxScanBytes
		if *maxBytes == 0 {
			*maxBytes = math.MaxInt32
		}
	default:
		return nil
	}
	isProduce := maxBytes == nil

	quota := all.find(strings.TrimPrefix(c.session.Principal, auth.UserPrefix), c.clientID, isProduce)
	if quota == nil {
		return nil
	}
	c.hasQuota = true
	if isProduce {
		quota.requestBytes = size
	} else {
		bytesLeft := -quota.charge(0, c.server.now()).Seconds() * float64(quota.bytesPerSecond)
		*maxBytes = int32(min(float64(*maxBytes), max(bytesLeft, 1)))
	}
	return quota
}

// chargeQuota charges for a request and its reply. If that exceeds the quota, the reply still goes out at once and names
// the time to wait, and the connection is not read for that time (KIP-219).
func (c *conn) chargeQuota(quota *appliedQuota, reply Reply) {
	now := c.server.now()
	throttle := quota.charge(quota.requestBytes+fetchedBytes(reply), now)
	if throttle < time.Millisecond {
		return
	}

	c.countThrottle(now, now+throttle, quota.requestBytes > 0)
	c.throttledUntil.Store(int64(now + throttle))
	if resp, ok := reply.Response.(kmsg.SetThrottleResponse); ok {
		resp.SetThrottle(int32(throttle.Milliseconds()))
	}
}

// fetchedBytes returns the size of the records in the reply to a Fetch or a ShareFetch. A Search costs what it has scanned.
func fetchedBytes(reply Reply) (bytes int) {
	if resp, ok := reply.Response.(*private.SearchResponse); ok {
		return resp.Result.ScannedBytes
	}
	for _, records := range reply.Records {
		if records != nil {
			bytes += records.Len()
		}
	}
	if resp, ok := reply.Response.(*kmsg.ShareFetchResponse); ok {
		for _, topic := range resp.Topics {
			for _, partition := range topic.Partitions {
				bytes += len(partition.Records)
			}
		}
	}
	return bytes
}

// awaitThrottle holds back a throttled client that does not wait by itself.
func (c *conn) awaitThrottle() {
	wait := time.Duration(c.throttledUntil.Load()) - c.server.now()
	if wait > 0 {
		c.maybeFlush(1)
		c.countHeldInput()
		c.pauseReader(wait)
	}
}
