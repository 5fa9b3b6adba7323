package server

import (
	"context"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// appliedQuota is the quotas of one request.
type appliedQuota struct {
	// bytes is the account of the byte rate that bytesKey names, or nil.
	bytes    *account
	bytesKey string
	// requestBytes is the cost of a Produce. It is 0 for a fetch, which costs what it returns.
	requestBytes int

	// work is the account of request_percentage, or nil. worked is the time that has yet to be charged to it.
	work   *account
	worked time.Duration

	// mutates is set if the controller may name a throttle time in the response.
	mutates bool
}

// applyQuota returns the quotas of a request, or nil. began is when the work on it did.
func (c *conn) applyQuota(body kmsg.Request, size int, began time.Duration) *appliedQuota {
	all := c.server.quotas.Load()
	if all == nil || c.session.Peer {
		return nil
	}

	var quota appliedQuota
	user := strings.TrimPrefix(c.session.Principal, auth.UserPrefix)
	c.applyByteRate(&quota, all, user, body, size)
	if c.countsAsWork(body) {
		quota.work = all.find(image.RequestPercentage, user, c.clientID)
	}
	if quota.work != nil {
		quota.work.perSecond *= float64(time.Second) / 100
		// Kafka forgets what is older than its windows, so one slow request throttles a client for no longer than those.
		quota.work.maxExcess = all.window.burst() + all.window.Size
		quota.worked = c.server.now() - began
	}
	switch body.(type) {
	case *kmsg.CreateTopicsRequest, *kmsg.DeleteTopicsRequest, *kmsg.CreatePartitionsRequest:
		quota.mutates = all.inUse(image.ControllerMutationRate)
	}

	if quota.bytes == nil && quota.work == nil && !quota.mutates {
		return nil
	}
	c.hasQuota = true
	return new(quota)
}

// applyByteRate also lowers a fetch's MaxBytes to what is left of the quota, so that one large reply does not lead to a long silence.
func (c *conn) applyByteRate(quota *appliedQuota, all *quotas, user string, body kmsg.Request, size int) {
	var maxBytes *int32
	switch req := body.(type) {
	case *kmsg.ProduceRequest:
		quota.bytesKey, quota.requestBytes = image.ProducerByteRate, size
		quota.bytes = all.find(quota.bytesKey, user, c.clientID)
		return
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
		return
	}

	quota.bytesKey = image.ConsumerByteRate
	quota.bytes = all.find(quota.bytesKey, user, c.clientID)
	if quota.bytes != nil {
		bytesLeft := -quota.bytes.charge(0, c.server.now()).Seconds() * quota.bytes.perSecond
		*maxBytes = int32(min(float64(*maxBytes), max(bytesLeft, 1)))
	}
}

// countsAsWork leaves out what Kafka exempts from request_percentage (KIP-124): logging in, and a Produce that gets no response.
func (c *conn) countsAsWork(body kmsg.Request) bool {
	switch req := body.(type) {
	case *kmsg.SASLHandshakeRequest, *kmsg.SASLAuthenticateRequest:
		return false
	case *kmsg.ProduceRequest:
		return req.Acks != 0
	}
	return c.session.Login == nil || c.session.Login.Done()
}

// workClock is the context of a handler whose time counts against request_percentage. Kafka counts a request's time on its threads,
// which ends when the request begins to wait for something else. A handler that is about to wait asks its context for Done, so the
// first such call stops the clock.
type workClock struct {
	context.Context
	server *Server
	// stoppedAt is negative while the clock runs.
	stoppedAt atomic.Int64
}

func (w *workClock) Done() <-chan struct{} {
	w.stop()
	return w.Context.Done()
}

func (w *workClock) stop() time.Duration {
	w.stoppedAt.CompareAndSwap(-1, int64(w.server.now()))
	return time.Duration(w.stoppedAt.Load())
}

// runHandler calls a handler, and times it if its request has a quota for that.
func (c *conn) runHandler(handle Handler, req *Request, quota *appliedQuota) Reply {
	if quota == nil || quota.work == nil {
		return handle(c.ctx, req)
	}
	clock, began := &workClock{Context: c.ctx, server: c.server}, c.server.now()
	clock.stoppedAt.Store(-1)
	reply := handle(clock, req)
	quota.worked += clock.stop() - began
	return reply
}

// chargeQuota charges for a request and its reply. If that exceeds a quota, the reply still goes out at once and names
// the longest time to wait, and the connection is not read for that time (KIP-219). It returns when the charge was made.
func (c *conn) chargeQuota(quota *appliedQuota, reply Reply) (now time.Duration) {
	now = c.server.now()
	var throttle time.Duration
	var cause string
	consider := func(key string, wait time.Duration) {
		if wait > throttle {
			throttle, cause = wait, key
		}
	}

	if quota.bytes != nil {
		consider(quota.bytesKey, quota.bytes.charge(int64(quota.requestBytes+fetchedBytes(reply)), now))
	}
	if quota.work != nil {
		// As in Kafka, one wait is a window at most, so that a pause of the broker's own does not cost a consumer its session.
		consider(image.RequestPercentage, min(quota.work.charge(int64(quota.worked), now), quota.work.quotas.window.Size))
	}
	if resp, ok := reply.Response.(kmsg.ThrottleResponse); ok && quota.mutates {
		millis, _ := resp.Throttle()
		consider(image.ControllerMutationRate, time.Duration(millis)*time.Millisecond)
	}
	if throttle < time.Millisecond {
		return now
	}

	c.extendThrottle(now, now+throttle, cause)
	if resp, ok := reply.Response.(kmsg.SetThrottleResponse); ok {
		resp.SetThrottle(int32(throttle.Milliseconds()))
	}
	return now
}

// chargeEncoding charges for the time since chargeQuota. It can throttle only later requests, since the reply is encoded by now.
func (c *conn) chargeEncoding(quota *appliedQuota, since time.Duration) {
	if quota != nil && quota.work != nil {
		now := c.server.now()
		quota.work.charge(int64(now-since), now)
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
