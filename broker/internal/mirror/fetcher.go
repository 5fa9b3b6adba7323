package mirror

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/retry"
)

const (
	// maxFetchWait is how long the source holds a fetch that finds nothing. Records end the wait at once.
	maxFetchWait = 500 * time.Millisecond
	// These bound a reply, and one partition's part of it. The source always sends at least one batch.
	maxFetchBytes     = 16 << 20
	minFetchBytes     = 256 << 10
	maxPartitionBytes = 4 << 20

	// After a reply of largeReplyBytes, the fetcher waits for the followers to have the large reply before it, but no longer than
	// maxCommitWait. Copying a backlog would otherwise leave them so far behind that they drop out of the ISR.
	largeReplyBytes = 1 << 20
	maxCommitWait   = time.Second
)

// fetcher copies the partitions that one broker of the source leads. It keeps a fetch session (KIP-227), so a request and its reply
// name only the partitions that have changed.
type fetcher struct {
	r      *runner
	broker int32
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan struct{}

	// runner.mu guards these three.
	assigned map[sourceKey]*partition
	changed  map[sourceKey]struct{} // These have to be added to the session, moved in it, or taken out of it.
	// confirmedAt is when the last request that has been answered was sent.
	confirmedAt time.Time

	// The remaining fields belong to the fetcher's goroutine.
	session                 map[sourceKey]*position
	topicIDs                map[string][16]byte // A source before Kafka 3.1 answers with names.
	sessionID, sessionEpoch int32
	maxBytes                int32
	// startsToFollow has the source's starts that the high watermark here has yet to reach.
	startsToFollow map[*replica.Leader]int64
	uncommitted    []replica.Write
}

// position is what the session asks of a partition.
type position struct {
	*partition
	// These are as they were when the partition was last named.
	log         *replica.Leader
	offset      int64
	lastEpoch   int32
	leaderEpoch int32
}

func newFetcher(r *runner, broker int32) *fetcher {
	f := &fetcher{
		r: r, broker: broker, wake: make(chan struct{}, 1), maxBytes: maxFetchBytes,
		assigned: map[sourceKey]*partition{}, changed: map[sourceKey]struct{}{},
		session: map[sourceKey]*position{}, topicIDs: map[string][16]byte{}, startsToFollow: map[*replica.Leader]int64{},
	}
	f.ctx, f.cancel = context.WithCancel(r.ctx)
	return f
}

func (f *fetcher) run() {
	defer f.cancel()
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}
	for f.r.m.throttle.wait(f.ctx, f.r.m.Config) {
		req, nextRetry := f.nextRequest()
		if len(f.session) == 0 {
			// The source is not told of the last partitions that left, so the next request starts a new session.
			f.sessionEpoch = 0
			retry.Sleep(f.ctx, f.wake, nextRetry)
			continue
		}

		req.MaxWaitMillis = int32(min(maxFetchWait, nextRetry).Milliseconds())
		if err := f.fetch(f.r.source.client.Load(), req); err == nil {
			backoff.Reset()
		} else if f.ctx.Err() == nil {
			f.abandonSession(err)
			backoff.Wait(f.ctx, nil)
		}
	}
}

// nextRequest brings the session up to date. It also returns how soon a partition that is left out wants to be looked at again.
func (f *fetcher) nextRequest() (req *kmsg.FetchRequest, nextRetry time.Duration) {
	req = kmsg.NewPtrFetchRequest()
	req.SessionID, req.SessionEpoch, req.MinBytes = f.sessionID, f.sessionEpoch, 1
	req.MaxBytes = int32(min(int64(f.maxBytes), f.r.m.Config().MirrorMaxBytesPerSecond/4+1))
	builder := requestBuilder{req: req}

	f.r.mu.Lock()
	defer f.r.mu.Unlock()
	now := time.Now()
	nextRetry = time.Hour
	for key := range f.changed {
		p := f.assigned[key]
		wanted := p != nil && !p.needsRoute && !p.awaitsEpoch()
		// The source names a partition that stays in the session only if it has changed. One that has to hear its state afresh must
		// therefore leave first.
		mustRejoin := wanted && !p.inSession && f.session[key] != nil
		if wanted && !mustRejoin && !now.Before(p.retryAt) {
			at := &position{p, p.leader, p.leader.Offsets().End, p.leader.LastBatchEpoch(), p.sourceEpoch}
			f.session[key], f.topicIDs[p.topic] = at, key.topicID
			builder.add(at)
			delete(f.changed, key)
			continue
		}

		if at := f.session[key]; at != nil {
			builder.forget(at)
			delete(f.session, key)
		}
		if p != nil {
			p.leaveSession()
		}
		if wanted {
			nextRetry = min(nextRetry, max(0, p.retryAt.Sub(now))+time.Millisecond)
		} else {
			delete(f.changed, key)
		}
	}
	return req, nextRetry
}

func (f *fetcher) fetch(client *kgo.Client, req *kmsg.FetchRequest) error {
	askedAt := time.Now()
	resp, err := req.RequestWith(f.ctx, client.Broker(int(f.broker)))
	if err != nil {
		if time.Since(askedAt) >= fetchTimeout {
			f.maxBytes = max(minFetchBytes, f.maxBytes/4) // The link may be too slow for so much.
		}
		return f.r.source.failed(err)
	}
	if resp.ErrorCode != 0 {
		return sourceError(resp.ErrorCode)
	}
	if time.Since(askedAt) < fetchTimeout/8 {
		f.maxBytes = min(maxFetchBytes, 2*f.maxBytes)
	}

	size, writes := f.takeReply(client, resp, askedAt)
	f.advanceSession(resp.SessionID, askedAt)
	for log, start := range f.startsToFollow {
		if log.FollowSourceStart(start) {
			delete(f.startsToFollow, log)
		}
	}

	f.r.m.throttle.charge(size, f.r.m.Config())
	if size >= largeReplyBytes {
		deadline := time.Now().Add(maxCommitWait)
		for _, write := range f.uncommitted {
			_ = write.Wait(f.ctx, deadline) // The next append is refused if the partition has lost its leader or its followers.
		}
		f.uncommitted = writes
	}
	return nil
}

// advanceSession follows a reply. A source that has no room for a session gives the ID 0, and must be asked in full each time.
func (f *fetcher) advanceSession(id int32, askedAt time.Time) {
	f.r.mu.Lock()
	defer f.r.mu.Unlock()
	f.confirmedAt, f.sessionID = askedAt, id
	if id == 0 {
		f.restartSessionLocked()
	} else {
		f.sessionEpoch = f.sessionEpoch%math.MaxInt32 + 1
	}
}

// restartSessionLocked makes the next request a full one. That keeps the session's ID, so that the source can drop the old one.
func (f *fetcher) restartSessionLocked() {
	f.sessionEpoch = 0
	clear(f.session)
	clear(f.topicIDs)
	for key := range f.assigned {
		f.changed[key] = struct{}{}
	}
}

// abandonSession follows a request that has failed as a whole. The partitions then wait for fresh metadata. A source before Kafka 3.1
// is asked by name, and whatever answers next may have another topic under that name.
func (f *fetcher) abandonSession(err error) {
	f.r.mu.Lock()
	defer f.r.mu.Unlock()
	f.restartSessionLocked()
	for _, p := range f.assigned {
		p.leaveSession()
		p.hinder(err.Error())
		p.needsRoute = true
	}
	signal(f.r.routeNow)
}

// requestBuilder groups a request's partitions by topic.
type requestBuilder struct {
	req *kmsg.FetchRequest
	// These map a topic's ID to its place in the request's lists.
	added, forgotten map[[16]byte]int
}

func (b *requestBuilder) add(at *position) {
	i, found := b.added[at.key.topicID]
	if !found {
		if b.added == nil {
			b.added = map[[16]byte]int{}
		}
		i = len(b.req.Topics)
		b.added[at.key.topicID] = i
		b.req.Topics = append(b.req.Topics, kmsg.FetchRequestTopic{Topic: at.topic, TopicID: at.key.topicID})
	}

	// With the epoch of the last batch, the source says so if it no longer has that batch (KIP-595).
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = at.key.partition, at.offset, maxPartitionBytes
	p.CurrentLeaderEpoch, p.LastFetchedEpoch = at.leaderEpoch, at.lastEpoch
	b.req.Topics[i].Partitions = append(b.req.Topics[i].Partitions, p)
}

func (b *requestBuilder) forget(at *position) {
	i, found := b.forgotten[at.key.topicID]
	if !found {
		if b.forgotten == nil {
			b.forgotten = map[[16]byte]int{}
		}
		i = len(b.req.ForgottenTopics)
		b.forgotten[at.key.topicID] = i
		b.req.ForgottenTopics = append(b.req.ForgottenTopics, kmsg.FetchRequestForgottenTopic{Topic: at.topic, TopicID: at.key.topicID})
	}
	b.req.ForgottenTopics[i].Partitions = append(b.req.ForgottenTopics[i].Partitions, at.key.partition)
}
