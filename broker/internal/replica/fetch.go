package replica

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

// watermarkLinger is how long a follower's fetch waits for records to ride along
// with a new high watermark. Replying at once would double the round trips.
const watermarkLinger = 5 * time.Millisecond

// Fetch is one Fetch request on its way to a reply. It owns its session until
// Finish, which must be called exactly once.
type Fetch struct {
	m       *Manager
	cache   *sessionCache
	session *session
	resp    *kmsg.FetchResponse

	mayRead         func(Ref) error
	incremental     bool
	isolation       Isolation
	replicaID       int32 // -1 unless the peer port vouches for it
	replicaEpoch    int64
	mayReadFollower bool
	rack            string
	minBytes        int
	maxBytes        int
	deadline        time.Time
	ready           bool
}

func (f *Fetch) fromFollower() bool { return f.replicaID >= 0 }

// Fetch starts on req and takes a first look. Only a request from the peer port
// can speak for a follower.
func (m *Manager) Fetch(req *kmsg.FetchRequest, fromPeer bool) *Fetch {
	return m.fetch(req, fromPeer, nil)
}

// FetchIf is Fetch for a client that may read only some partitions. It asks at every look, because a session
// outlives both the request that named its partitions and a change of rights.
func (m *Manager) FetchIf(req *kmsg.FetchRequest, mayRead func(Ref) error) *Fetch {
	return m.fetch(req, false, mayRead)
}

func (m *Manager) fetch(req *kmsg.FetchRequest, fromPeer bool, mayRead func(Ref) error) *Fetch {
	cfg, now := m.Config(), time.Now()
	f := &Fetch{
		m: m, mayRead: mayRead, cache: &m.sessions, resp: req.ResponseKind().(*kmsg.FetchResponse),
		incremental: req.Version >= 7 && req.SessionEpoch > newSessionEpoch,
		replicaID:   -1, mayReadFollower: req.Version >= 11,
		maxBytes: min(int(req.MaxBytes), cfg.FetchMaxBytes),
		deadline: now.Add(time.Duration(req.MaxWaitMillis) * time.Millisecond),
	}
	f.minBytes = min(int(req.MinBytes), f.maxBytes)
	events, slots := offsetsMoved, cfg.MaxIncrementalFetchSessionCacheSlots
	switch {
	case fromPeer && req.ReplicaState.ID >= 0:
		f.replicaID, f.replicaEpoch = req.ReplicaState.ID, req.ReplicaState.Epoch
		f.cache, f.isolation, f.mayReadFollower = &m.peerSessions, ReadToEnd, false
		events, slots = anyEvent, math.MaxInt32
	case req.IsolationLevel == int8(ReadCommitted):
		f.isolation = ReadCommitted
	}
	if cfg.RackAwareReplicaSelector {
		f.rack = req.Rack
	}

	var err error
	if f.session, err = f.cache.acquire(req, events, slots, now); err != nil {
		f.resp.ErrorCode, f.ready = protocol.Code(err), true
		return f
	}
	f.session.update(req)
	f.look(now)
	return f
}

// Ready reports whether the reply need not wait.
func (f *Fetch) Ready() bool { return f.ready }

// Wait blocks until there is enough to return, the request's wait is over or
// ctx ends.
func (f *Fetch) Wait(ctx context.Context) {
	if f.ready {
		return
	}
	deadline := f.deadline
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	for !f.ready {
		select {
		case <-f.session.wake:
		case <-timer.C:
			f.deadline = time.Time{}
		case <-ctx.Done():
			f.deadline = time.Time{}
		}
		f.look(time.Now())
		if !f.ready && f.deadline.Before(deadline) {
			deadline = f.deadline
			timer.Reset(time.Until(deadline))
		}
	}
}

// look reads every active entry, and decides whether that is enough to reply.
func (f *Fetch) look(now time.Time) {
	s := f.session
	s.activateDirty()
	budget, available, urgent, empty := f.maxBytes, 0, len(s.entries) == 0, true
	for _, e := range s.active {
		r := &e.result
		limit := max(0, min(int(e.want.maxBytes), budget))
		f.lookAt(e, limit, empty, now)
		urgent = urgent || r.urgent()
		switch {
		case r.records != nil:
			empty = false
			budget -= r.records.Len()
			available += r.records.Len()
			if r.records.More() {
				// Waiting cannot make this partition's share any larger.
				available += max(0, limit-r.records.Len())
			}
		case f.fromFollower() && r.bounds != e.sent:
			f.replyBy(now.Add(watermarkLinger))
		}
	}
	f.ready = urgent || available >= f.minBytes || !now.Before(f.deadline)
	if !f.ready {
		for _, e := range s.active {
			e.result.release()
		}
	}
}

func (f *Fetch) lookAt(e *entry, maxBytes int, atLeastOne bool, now time.Time) {
	if f.mayRead != nil {
		if err := f.mayRead(e.ref); err != nil {
			e.detach()
			e.result.fail(err)
			return
		}
	}
	if err := e.attach(f.m); err != nil {
		e.result.fail(err)
		return
	}
	if !f.fromFollower() {
		if err := e.partition.advanceDue(); err != nil {
			e.result.fail(err)
			e.detach()
			return
		}
	}
	log := e.partition.locate(f, e, now)
	if log != nil && e.result.throttled {
		if wait := f.m.leaderThrottle.delay(f.m.Config().LeaderReplicationThrottledRate, now); wait > 0 {
			f.replyBy(now.Add(wait))
			return
		}
	}
	if log != nil {
		e.partition.read(log, f, e, maxBytes, atLeastOne)
	}
	if e.result.err != nil {
		// The name may mean another replica by the next fetch.
		e.detach()
		if _, err := f.m.Lookup(e.ref); err != nil {
			e.result.err = err
		}
	}
}

func (f *Fetch) replyBy(t time.Time) {
	if t.Before(f.deadline) {
		f.deadline = t
	}
}

// Finish builds the reply of a fetch that is ready. It returns the records of
// each partition in the reply, in order, which the caller must release.
func (f *Fetch) Finish() (*kmsg.FetchResponse, []protocol.Records) {
	s := f.session
	if s == nil {
		return f.resp, nil
	}
	var records []protocol.Records
	var served []*entry
	waiting := s.active[:0]
	for _, e := range s.active {
		r := &e.result
		if !f.incremental || r.urgent() || r.records != nil || r.bounds != e.sent {
			records = append(records, f.addPartition(e))
		}
		// An entry stays active while asking again would still yield something.
		// Those just served go last, so that none starves the others.
		switch {
		case r.records != nil:
			served, e.served = append(served, e), r.records.Len()
		case r.urgent() || e.want.offset < r.limit:
			waiting = append(waiting, e)
		default:
			e.active = false
		}
		e.sent, e.result = r.bounds, readResult{}
	}
	s.active = append(waiting, served...) //nolint:gocritic // waiting is a prefix of s.active
	f.resp.SessionID = f.cache.release(s, !f.incremental || len(s.entries) > 0)
	return f.resp, records
}

func (f *Fetch) addPartition(e *entry) protocol.Records {
	topics := f.resp.Topics
	if n := len(topics); n == 0 || topics[n-1].Topic != e.ref.Topic || topics[n-1].TopicID != e.ref.TopicID {
		f.resp.Topics = append(f.resp.Topics, kmsg.FetchResponseTopic{Topic: e.ref.Topic, TopicID: e.ref.TopicID})
	}
	t := &f.resp.Topics[len(f.resp.Topics)-1]
	t.Partitions = append(t.Partitions, e.result.partition(e.ref.Partition, f.isolation))

	r := &e.result
	if r.records == nil {
		return nil
	}
	if r.filtered != nil {
		r.records.Release()
		return nil
	}
	if r.throttled {
		f.m.leaderThrottle.record(r.records.Len(), f.m.Config().LeaderReplicationThrottledRate, time.Now())
	}
	return r.records
}

func (r *readResult) partition(index int32, isolation Isolation) kmsg.FetchResponseTopicPartition {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.ErrorCode, p.PreferredReadReplica = index, protocol.Code(r.err), r.preferred
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = r.highWatermark, r.lastStable, r.logStart
	p.RecordBatches = []byte{}
	if r.filtered != nil {
		p.RecordBatches = r.filtered
	}
	setCompactionOffset(&p.UnknownTags, r.removal)
	setDelay(&p.UnknownTags, storage.Delay{Ms: r.delayMs, Due: r.due})
	setScheduleState(&p.UnknownTags, storage.ScheduleState{Floor: r.floor, Trimmed: r.trimmed})
	setGrace(&p.UnknownTags, r.grace)
	if r.producers != nil {
		p.UnknownTags.Set(producersTag, r.producers)
	}
	if r.diverged {
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = r.divergingEpoch, r.divergingEnd
	}
	if isolation == ReadCommitted && !r.urgent() {
		p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(r.aborted))
		for i, txn := range r.aborted {
			p.AbortedTransactions[i].ProducerID, p.AbortedTransactions[i].FirstOffset = txn.ProducerID, txn.FirstOffset
		}
	}
	return p
}
