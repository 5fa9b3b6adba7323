package server

import (
	"hash/maphash"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxAccounts bounds the clients that are metered apart. Further ones share an account.
	maxAccounts  = 100_000
	sweepSpacing = 10 * time.Second
	maxThrottle  = math.MaxInt32 * time.Millisecond
)

// quotas meters clients against the cluster's quotas. An account is a single time: when the bytes that it has used
// will have been paid for. It may be ahead of the clock by the burst before its clients are throttled.
type quotas struct {
	burst time.Duration
	seed  maphash.Seed

	ratesMu sync.RWMutex
	rates   map[image.QuotaEntity]*image.QuotaRecord

	mu     sync.Mutex
	paidAt map[uint64]time.Duration // since server.started
	swept  time.Duration
}

// UpdateQuotas puts img's quotas in force. old is the image of the last call, or at first the empty one. Only the
// clients of a quota that has changed start afresh.
func (s *Server) UpdateQuotas(old, img *image.Image, burst time.Duration) {
	if img.QuotaCount() == 0 {
		s.quotas.Store(nil)
		return
	}
	q := s.quotas.Load()
	if q == nil {
		q = &quotas{
			burst: burst, seed: maphash.MakeSeed(),
			rates: map[image.QuotaEntity]*image.QuotaRecord{}, paidAt: map[uint64]time.Duration{},
		}
	}
	q.ratesMu.Lock()
	defer q.ratesMu.Unlock()
	for before, after := range img.ChangedQuotas(old) {
		if after == nil {
			delete(q.rates, before.Entity)
		} else {
			q.rates[after.Entity] = after
		}
	}
	s.quotas.Store(q)
}

// account is where a request is charged.
type account struct {
	*quotas
	key  uint64
	rate int64
	// requestBytes is the cost of a Produce. A fetch costs what it returns.
	requestBytes int
}

// find returns nil if no quota applies. The order of precedence is Kafka's.
func (q *quotas) find(user, clientID string, produce bool) *account {
	choices := func(name string) [3]image.EntityName {
		return [...]image.EntityName{{Kind: image.EntityNamed, Name: name}, {Kind: image.EntityDefault}, {}}
	}
	q.ratesMu.RLock()
	defer q.ratesMu.RUnlock()
	for _, u := range choices(user) {
		for _, id := range choices(clientID) {
			r := q.rates[image.QuotaEntity{User: u, ClientID: id}]
			if r == nil {
				continue
			}
			rate := r.ConsumerByteRate
			if produce {
				rate = r.ProducerByteRate
			}
			if rate == 0 {
				continue
			}
			key := struct {
				quota          image.QuotaRecord
				user, clientID string
				produce        bool
			}{quota: *r, produce: produce}
			if u.Kind == image.EntityDefault {
				key.user = user
			}
			if id.Kind == image.EntityDefault {
				key.clientID = clientID
			}
			return &account{quotas: q, key: maphash.Comparable(q.seed, key), rate: rate}
		}
	}
	return nil
}

// charge returns by how long the account is over its quota, which is negative while it is under.
func (a *account) charge(bytes int, now time.Duration) time.Duration {
	cost := time.Duration(min(float64(bytes)/float64(a.rate)*float64(time.Second), float64(maxThrottle)))
	a.mu.Lock()
	defer a.mu.Unlock()
	if now-a.swept > sweepSpacing {
		a.swept = now
		maps.DeleteFunc(a.paidAt, func(_ uint64, at time.Duration) bool { return at <= now })
	}
	if _, known := a.paidAt[a.key]; !known && len(a.paidAt) >= maxAccounts {
		a.key = 0
	}
	ahead := min(max(a.paidAt[a.key]-now, 0)+cost, a.burst+maxThrottle)
	a.paidAt[a.key] = now + ahead
	return ahead - a.burst
}

// openAccount finds a request's account, and keeps a fetch within what is left of it.
func (c *conn) openAccount(q *quotas, body kmsg.Request, size int) *account {
	var maxBytes *int32
	switch req := body.(type) {
	case *kmsg.ProduceRequest:
	case *kmsg.FetchRequest:
		maxBytes = &req.MaxBytes
	case *kmsg.ShareFetchRequest:
		maxBytes = &req.MaxBytes
	default:
		return nil
	}
	a := q.find(strings.TrimPrefix(c.session.Principal, auth.UserPrefix), c.clientID, maxBytes == nil)
	switch {
	case a == nil:
		return nil
	case maxBytes == nil:
		a.requestBytes = size
	default:
		left := -a.charge(0, c.server.now()).Seconds() * float64(a.rate)
		*maxBytes = int32(min(float64(*maxBytes), max(left, 1)))
	}
	c.metered = true
	return a
}

// settle charges for a reply. If that overdraws the account, it tells the client how long to wait, and sees to it.
func (c *conn) settle(a *account, reply Reply) {
	bytes := a.requestBytes
	for _, records := range reply.Records {
		if records != nil {
			bytes += records.Len()
		}
	}
	if share, ok := reply.Response.(*kmsg.ShareFetchResponse); ok {
		for _, t := range share.Topics {
			for _, p := range t.Partitions {
				bytes += len(p.Records)
			}
		}
	}
	now := c.server.now()
	over := a.charge(bytes, now)
	if over < time.Millisecond {
		return
	}
	c.mutedUntil.Store(int64(now + over))
	if resp, ok := reply.Response.(kmsg.SetThrottleResponse); ok {
		resp.SetThrottle(int32(over.Milliseconds()))
	}
}

// awaitQuota holds back a client that does not wait by itself.
func (c *conn) awaitQuota() {
	if wait := time.Duration(c.mutedUntil.Load()) - c.server.now(); wait > 0 {
		c.flushIfIdle(1)
		c.holdInput()
		c.pause(wait)
	}
}
