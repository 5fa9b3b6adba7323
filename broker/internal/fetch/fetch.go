package fetch

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol"
)

// These are the versions of Fetch that brought what this package has to tell apart.
const (
	firstVersionWithSessions      = 7
	firstVersionWithFollowerReads = 11
	firstVersionWithTopicIDs      = 13
)

// A follower's fetch waits this long for records to go along with a new high watermark. Replying at once would double the round
// trips of a busy partition. The short wait is for news that somebody may be waiting for.
const (
	watermarkLinger = 50 * time.Millisecond
	shortLinger     = 5 * time.Millisecond
)

// Fetch is one Fetch request on its way to a reply. It owns its session until Finish, which must be called exactly once, after
// Ready has reported true or Wait has returned. It is not safe for concurrent use.
type Fetch struct {
	service *Service
	cache   *sessionCache
	session *session // It is nil if the request named a session that it cannot have.
	resp    kmsg.FetchResponse
	lists   replyLists

	reader replica.Reader
	// mayRead is nil if the reader may read every partition.
	mayRead func(replica.Ref) error
	// meter is nil unless the reader is a client.
	meter *traffic.Meter
	// incremental is set if the reply lists only the partitions that have news.
	incremental        bool
	minBytes, maxBytes int

	// deadline is when the reply goes out with whatever there is. Only maybeHoldLonger and awaitDownload move it further away.
	deadline time.Time
	hold     idleHold
	ready    bool
	// awaitsDownload is set once the deadline allows for a download from the bucket.
	awaitsDownload bool
	// lookedLately is set if the session's partitions were last looked at within cachedFor of this look.
	lookedLately bool
}

// Origin is where a request came from.
type Origin struct {
	// Peer is set for the peer port. Only a request from there can speak for a follower, since a follower's fetch commits records.
	Peer bool
	// Encrypted is set for a connection with TLS.
	Encrypted bool
	// MayRead, if set, returns nil for the partitions that the client may read. It is asked before every read, because a session
	// outlives both the request that named its partitions and a change of rights.
	MayRead func(replica.Ref) error
	// Meter is set for a client. Only what clients read counts as traffic.
	Meter *traffic.Meter
}

// Start is StartFrom for a plain connection that may read every partition.
func (s *Service) Start(req *kmsg.FetchRequest, fromPeer bool) *Fetch {
	return s.StartFrom(req, Origin{Peer: fromPeer})
}

// StartFrom begins to serve req, and reads what there is already.
func (s *Service) StartFrom(req *kmsg.FetchRequest, origin Origin) *Fetch {
	cfg, now := s.config(), time.Now()
	f, ok := s.spareFetches.Get().(*Fetch)
	if !ok {
		f = new(Fetch)
	}
	*f = Fetch{
		service:     s,
		cache:       &s.consumerSessions,
		resp:        kmsg.FetchResponse{Version: req.Version},
		lists:       f.lists,
		reader:      readerOf(req, origin.Peer),
		mayRead:     origin.MayRead,
		meter:       origin.Meter,
		incremental: req.Version >= firstVersionWithSessions && req.SessionEpoch > newSessionEpoch,
		maxBytes:    min(int(req.MaxBytes), cfg.FetchMaxBytes),
		deadline:    now.Add(time.Duration(req.MaxWaitMillis) * time.Millisecond),
	}
	f.minBytes = min(int(req.MinBytes), f.maxBytes)
	f.reader.Encrypted, f.reader.MayCheckLate = origin.Encrypted, !origin.Peer
	if cfg.RackAwareReplicaSelector {
		f.reader.Rack = req.Rack
	}

	slots := cfg.MaxIncrementalFetchSessionCacheSlots
	if f.reader.IsFollower() {
		f.cache, slots = &s.followerSessions, math.MaxInt32
		if wait := f.deadline.Sub(now); wait >= cfg.ReplicaFetchWaitMax {
			f.hold.wait = wait
		}
	}
	session, err := f.cache.acquire(req, slots, now)
	if err != nil {
		f.resp.ErrorCode, f.ready = protocol.Code(err), true
		return f
	}

	f.session = session
	session.update(req, f.reader.IsFollower())
	f.readActive(now)
	return f
}

func readerOf(req *kmsg.FetchRequest, fromPeer bool) replica.Reader {
	if fromPeer && req.ReplicaState.ID >= 0 {
		return replica.Reader{
			ReplicaID: req.ReplicaState.ID, BrokerEpoch: req.ReplicaState.Epoch, Isolation: replica.ReadToEnd, Version: req.Version,
			Fetcher: replica.FetcherNumber(req),
		}
	}

	consumer := replica.Reader{
		ReplicaID: replica.NoReplica, Version: req.Version, MayReadFollower: req.Version >= firstVersionWithFollowerReads,
	}
	if req.IsolationLevel == int8(replica.ReadCommitted) {
		consumer.Isolation = replica.ReadCommitted
	}
	return consumer
}

// Ready reports whether the reply need not wait.
func (f *Fetch) Ready() bool { return f.ready }

// Wait blocks until there is enough to return, the request's wait is over or ctx ends.
func (f *Fetch) Wait(ctx context.Context) { f.WaitAtMost(ctx, math.MaxInt64) }

// WaitAtMost is Wait, except that it gives up after limit. The Fetch is then not ready, and may be waited for again.
func (f *Fetch) WaitAtMost(ctx context.Context, limit time.Duration) {
	if f.ready {
		return
	}

	if f.reader.IsFollower() {
		f.service.waitingFollowers.Add(1)
		defer f.service.waitingFollowers.Add(-1)
	}

	timer := f.session.stoppedTimer()
	defer timer.Stop()
	start := time.Now()
	for now := start; !f.ready && now.Sub(start) < limit; {
		timer.Reset(min(f.deadline.Sub(now), limit-now.Sub(start)))
		select {
		case <-f.session.wake:
		case <-timer.C:
		case <-ctx.Done():
			f.deadline, f.hold.wait, f.awaitsDownload = time.Time{}, 0, true
		}
		// A follower that breaks a fetch off starts a new session. A further look would put this one's cursors and older offsets in
		// the place of that one's (TestFetchThatWasBrokenOffDoesNotDisplaceItsSuccessor).
		if f.reader.IsFollower() && f.session.isEvicted() {
			f.ready = true
			return
		}

		now = time.Now()
		if !now.Before(f.deadline) {
			f.maybeHoldLonger()
		}
		f.readActive(now)
	}
}

// replyBy brings the deadline forward.
func (f *Fetch) replyBy(deadline time.Time) {
	if deadline.Before(f.deadline) {
		f.deadline = deadline
		f.hold.wait = 0
	}
}

// readActive reads every active entry, and decides whether that is enough to reply. A read only finds where the records lie in
// their file, so it is cheap to drop and repeat.
func (f *Fetch) readActive(now time.Time) {
	f.lookedLately, f.session.lookedAt = now.Sub(f.session.lookedAt) < cachedFor, now
	f.session.activateDirty()

	budget := f.maxBytes // What is left of the reply's bytes.
	available := 0       // What counts towards minBytes.
	hasRecords, downloading := false, false
	urgent := len(f.session.entries) == 0
	for _, e := range f.session.active {
		maxBytes := max(0, min(int(e.want.MaxBytes), budget))
		f.readEntry(e, maxBytes, !hasRecords, now)

		result := &e.result
		urgent, downloading = urgent || result.Urgent(), downloading || result.Downloading
		switch {
		case result.Records != nil:
			size := result.Records.Len()
			hasRecords = true
			budget -= size
			if result.Records.More() {
				size = max(size, maxBytes) // Waiting cannot make this partition's part any larger, so it counts as full.
			}
			available += size
		case f.reader.IsFollower() && result.Bounds != e.sent:
			// The follower needs the high watermark to serve consumers, and to start from if it is elected.
			f.replyBy(now.Add(f.service.lingerFor(result, e.sent)))
		}
	}

	f.ready = urgent || available >= f.minBytes || !now.Before(f.deadline)
	if downloading && !hasRecords && !urgent {
		f.awaitDownload(now)
	}
	if !f.ready {
		for _, e := range f.session.active {
			e.result.Release()
		}
	}
}

// lingerFor returns how long a follower's new Bounds wait for records. With racks, the wait delays consumers that read from followers.
func (s *Service) lingerFor(result *replica.ReadResult, sent replica.Bounds) time.Duration {
	cfg := s.config()
	hasRacks := cfg.RackAwareReplicaSelector && cfg.BrokerRack != ""
	if hasRacks || !result.FollowerCanWait(sent) {
		return shortLinger
	}
	return watermarkLinger
}

// awaitDownload keeps a fetch that would return nothing waiting for the bucket, as in Kafka even if it asked for no wait. That is
// granted once. The download goes on if the reply leaves without it.
func (f *Fetch) awaitDownload(now time.Time) {
	if !f.awaitsDownload {
		f.awaitsDownload = true
		if until := now.Add(f.service.config().Remote.FetchMaxWait); until.After(f.deadline) {
			f.deadline = until
		}
	}
	f.ready = !now.Before(f.deadline)
}

// readEntry sets e.result. With atLeastOne, it reads the first batch even if that exceeds maxBytes.
func (f *Fetch) readEntry(e *entry, maxBytes int, atLeastOne bool, now time.Time) {
	if err := f.attach(e); err != nil {
		e.detach()
		e.result.Fail(err)
		return
	}

	log := e.cursor.Locate(&f.reader, e.want, now, &e.result)
	switch {
	case log == nil:
		e.dropBackgroundRead()
	case f.holdBackThrottled(e, now):
	case f.mayWaitForDisk(e):
		f.readInBackground(e, log, maxBytes, atLeastOne, now)
	default:
		e.cursor.Read(log, &f.reader, e.want, maxBytes, atLeastOne, &e.result)
	}
	e.lastLimit = e.result.Limit

	if e.result.Err != nil {
		// The replica may be gone, and its name may mean another by the next fetch. If it is gone, that is the better error.
		e.detach()
		if _, err := f.service.replicas.Lookup(e.ref); err != nil {
			e.result.Err = err
		}
	}
}

// attach checks the reader's right to the entry's partition, and makes sure that the entry watches it.
func (f *Fetch) attach(e *entry) error {
	if f.mayRead != nil {
		if err := f.mayRead(e.ref); err != nil {
			return err
		}
	}
	return e.cursor.Attach(f.service.replicas, e.ref)
}

// holdBackThrottled reports whether the entry's records have to wait for the replication throttle. If so, the fetch ends no
// later than that wait, since no event will mark its end.
func (f *Fetch) holdBackThrottled(e *entry, now time.Time) bool {
	wait := e.result.ThrottleWait
	if wait > 0 {
		f.replyBy(now.Add(wait))
	}
	return wait > 0
}
