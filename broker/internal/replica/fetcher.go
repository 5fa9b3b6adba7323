package replica

import (
	"context"
	"errors"
	"math"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

const (
	replicaFetchVersion = 17
	// A leader usually refuses because its metadata is a few milliseconds behind.
	minFetchBackoff = 5 * time.Millisecond
	// startSaveWait is how soon a follower looks again whether its log start is saved, which DeleteRecords waits to hear.
	startSaveWait = 10 * time.Millisecond
	// leaderSilence, on top of the wait asked for, is how long a leader may send nothing.
	leaderSilence = 10 * time.Second
	// failureLogInterval is how often fetches that keep failing are logged.
	failureLogInterval = time.Minute
)

// fetcher copies, over one connection and one fetch session, every partition
// that this broker follows from one leader.
type fetcher struct {
	m       *Manager
	source  int32
	changed queue // partitions whose role or position may have changed

	mu        sync.Mutex
	interrupt context.CancelFunc // of the fetch in flight

	// Owned by run.
	client       *protocol.Client
	followed     map[Ref]*followed
	paused       map[*followed]struct{}
	touched      map[*followed]struct{} // their positions may differ from the session's
	forgotten    []Ref
	sessionID    int32
	sessionEpoch int32
}

// followed is one partition in one leader epoch.
type followed struct {
	p     *Partition
	epoch int32

	inSession bool
	sent      position
	inDoubt   bool // of the last records, so the leader is to check the next
	backoff   time.Duration
	resumeAt  time.Time
}

func newFetcher(m *Manager, source int32) *fetcher {
	dial := func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, leaderSilence)
		defer cancel()
		conn, err := m.Cluster.DialBroker(ctx, source)
		if err != nil {
			return nil, err
		}
		return silenceLimitedConn{conn, m.Config().ReplicaFetchWaitMax + leaderSilence}, nil
	}
	return &fetcher{
		m: m, source: source, changed: newQueue(),
		client:   protocol.NewClient(dial, "replica-"+strconv.Itoa(int(m.NodeID))),
		followed: make(map[Ref]*followed),
		paused:   make(map[*followed]struct{}),
		touched:  make(map[*followed]struct{}),
	}
}

// reassigned tells the fetcher that p has begun or ceased to follow its source.
// It breaks off a parked fetch: the new leader commits nothing until it hears
// from us.
func (f *fetcher) reassigned(p *Partition) {
	f.changed.add(p)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.interrupt != nil {
		f.interrupt()
	}
}

func (f *fetcher) run() {
	defer f.client.Close()
	var backoff time.Duration
	var loggedAt time.Time
	for f.m.ctx.Err() == nil {
		err := f.fetchOnce()
		if err == nil {
			backoff = 0
			continue
		}
		f.sessionEpoch = newSessionEpoch
		if errors.Is(err, context.Canceled) {
			sleep(f.m.ctx, time.Millisecond) // lets the rest of the reassignments in
			continue
		}
		switch {
		case backoff == 0:
			loggedAt = time.Now()
			f.m.Log.Info().Err(err).Int32("leader", f.source).Msg("replica fetch failed; retrying")
		case time.Since(loggedAt) >= failureLogInterval:
			loggedAt = time.Now()
			f.m.Log.Warn().Err(err).Int32("leader", f.source).Msg("replica fetches keep failing; retrying")
		}
		backoff = f.longer(backoff)
		select {
		case <-time.After(backoff):
		case <-f.changed.wake:
		case <-f.m.ctx.Done():
		}
	}
}

func (f *fetcher) longer(backoff time.Duration) time.Duration {
	return max(minFetchBackoff, min(2*backoff, f.m.Config().ReplicaFetchBackoff))
}

func (f *fetcher) fetchOnce() error {
	cfg := f.m.Config()
	ctx, cancel := context.WithCancel(f.m.ctx)
	defer cancel()
	f.mu.Lock()
	f.interrupt = cancel
	f.mu.Unlock()

	f.applyChanges()
	wait := f.resumeDue(time.Now(), cfg.ReplicaFetchWaitMax)
	if len(f.followed) == len(f.paused) {
		f.idle(wait)
		return nil
	}
	req := f.buildRequest(wait)
	reply, err := f.client.Do(ctx, req)
	if ctx.Err() != nil {
		return context.Canceled
	}
	if err != nil {
		return err
	}
	resp := reply.(*kmsg.FetchResponse)
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return err
	}
	f.sessionID, f.sessionEpoch = resp.SessionID, f.sessionEpoch%math.MaxInt32+1
	if resp.SessionID == 0 {
		f.sessionEpoch = newSessionEpoch
	}
	f.applyResponse(resp)
	return nil
}

// idle waits while there is nothing to fetch.
func (f *fetcher) idle(untilResume time.Duration) {
	var resume <-chan time.Time
	if len(f.paused) > 0 {
		resume = time.After(untilResume)
	}
	select {
	case <-resume:
	case <-f.changed.wake:
	case <-f.m.ctx.Done():
	}
}

func (f *fetcher) applyChanges() {
	for p := range f.changed.take() {
		epoch, follows := p.followsThrough(f)
		ref := refOf(p.id)
		current := f.followed[ref]
		if current != nil && (follows || current.p == p) && (!follows || current.p != p || current.epoch != epoch) {
			f.withdraw(current)
			delete(f.paused, current)
			delete(f.followed, ref)
			current = nil
		}
		if !follows {
			continue
		}
		if current == nil {
			current = &followed{p: p, epoch: epoch}
			f.followed[ref] = current
		}
		if _, paused := f.paused[current]; !paused {
			f.touched[current] = struct{}{}
		}
	}
}

// withdraw takes a partition out of the session with the next request.
func (f *fetcher) withdraw(fp *followed) {
	delete(f.touched, fp)
	if fp.inSession {
		fp.inSession = false
		f.forgotten = append(f.forgotten, refOf(fp.p.id))
	}
}

func (f *fetcher) pause(fp *followed, d time.Duration) {
	f.withdraw(fp)
	fp.resumeAt = time.Now().Add(d)
	f.paused[fp] = struct{}{}
}

// resumeDue ends the pauses that are over, and returns how long a fetch may wait
// without overrunning another.
func (f *fetcher) resumeDue(now time.Time, wait time.Duration) time.Duration {
	for fp := range f.paused {
		if left := fp.resumeAt.Sub(now); left > 0 {
			wait = min(wait, left)
			continue
		}
		delete(f.paused, fp)
		f.touched[fp] = struct{}{}
	}
	return wait
}

func (f *fetcher) buildRequest(wait time.Duration) *kmsg.FetchRequest {
	cfg := f.m.Config()
	req := kmsg.NewPtrFetchRequest()
	req.Version = replicaFetchVersion
	req.ReplicaState.ID, req.ReplicaState.Epoch = f.m.NodeID, f.m.BrokerEpoch
	req.MaxWaitMillis = int32((wait + time.Millisecond - 1) / time.Millisecond)
	req.MinBytes, req.MaxBytes = 1, int32(cfg.ReplicaFetchResponseMaxBytes)
	req.SessionID, req.SessionEpoch = f.sessionID, f.sessionEpoch
	if f.sessionEpoch == newSessionEpoch {
		f.forgotten = nil
		for _, fp := range f.followed {
			if _, paused := f.paused[fp]; !paused {
				fp.inSession, f.touched[fp] = false, struct{}{}
			}
		}
	}
	var saving []*followed
	for fp, at := range f.positions(int32(cfg.ReplicaFetchMaxBytes)) {
		if at.startUnsaved {
			saving = append(saving, fp)
		}
		if at.checked = fp.inDoubt; !fp.inSession || at != fp.sent {
			fp.inSession, fp.sent = true, at
			addPosition(req, refOf(fp.p.id), at)
		}
	}
	clear(f.touched)
	for _, fp := range saving {
		f.touched[fp] = struct{}{}
		req.MaxWaitMillis = min(req.MaxWaitMillis, int32(startSaveWait.Milliseconds()))
	}
	for _, ref := range f.forgotten {
		if fp := f.followed[ref]; fp == nil || !fp.inSession {
			req.ForgottenTopics = append(req.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{TopicID: ref.TopicID, Partitions: []int32{ref.Partition}})
		}
	}
	f.forgotten = nil
	return req
}

func addPosition(req *kmsg.FetchRequest, ref Ref, at position) {
	if n := len(req.Topics); n == 0 || req.Topics[n-1].TopicID != ref.TopicID {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: ref.TopicID})
	}
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.LogStartOffset, p.PartitionMaxBytes = ref.Partition, at.offset, at.logStart, at.maxBytes
	p.CurrentLeaderEpoch, p.LastFetchedEpoch = at.leaderEpoch, at.lastEpoch
	setCompactionOffset(&p.UnknownTags, at.cleaned)
	if at.checked {
		p.UnknownTags.Set(checkTag, nil)
	}
	t := &req.Topics[len(req.Topics)-1]
	t.Partitions = append(t.Partitions, p)
}

func (f *fetcher) applyResponse(resp *kmsg.FetchResponse) {
	for i := range resp.Topics {
		t := &resp.Topics[i]
		for j := range t.Partitions {
			data := &t.Partitions[j]
			if fp := f.followed[Ref{TopicID: t.TopicID, Partition: data.Partition, ByID: true}]; fp != nil && fp.inSession {
				f.applyPartition(fp, data)
			}
		}
	}
}

func (f *fetcher) applyPartition(fp *followed, data *kmsg.FetchResponseTopicPartition) {
	if len(data.RecordBatches) > 0 {
		if fp.inDoubt = !isPlain(data.RecordBatches, fp.sent); fp.inDoubt && !fp.sent.checked {
			f.touched[fp] = struct{}{}
			return
		}
	}
	throttled, err := fp.p.follow(fp.sent, data)
	fp.inDoubt = fp.inDoubt || errors.Is(err, storage.ErrBadBatch)
	switch {
	case errors.Is(err, errWouldLoseCommitted):
		fp.p.logged(f.m.Log.Error()).Err(err).Msg("this replica has stopped and keeps its files")
		f.pause(fp, time.Minute)
	case err != nil:
		if !errors.As(err, new(*kerr.Error)) {
			fp.p.logged(f.m.ioErrors.Error()).Err(err).Msg("could not store the leader's records; retrying")
		}
		fp.backoff = f.longer(fp.backoff)
		f.pause(fp, fp.backoff)
	default:
		fp.backoff = 0
		f.touched[fp] = struct{}{}
		if throttled && len(data.RecordBatches) > 0 {
			rate, now := f.m.Config().FollowerReplicationThrottledRate, time.Now()
			f.m.followerThrottle.record(len(data.RecordBatches), rate, now)
			f.pause(fp, min(f.m.followerThrottle.delay(rate, now), time.Minute))
		}
	}
}
