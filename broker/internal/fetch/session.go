package fetch

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
)

// session is the set of partitions that one client or follower reads. Later requests name only what they change. A fetch that
// has no session on the wire gets one that is not cached, and that ends with it.
type session struct {
	// id is 0 if the session is not cached.
	id int32
	// byID is set if the session's requests name topics by ID.
	byID bool
	// wake has one slot, and is signalled when an entry becomes dirty.
	wake   chan struct{}
	usedAt atomic.Pointer[time.Time]

	// stateMu guards the next four.
	stateMu   sync.Mutex
	nextEpoch int32     // What the next request has to name, so that a lost or repeated one is noticed.
	inUse     bool      // A Fetch owns the session.
	evicted   bool      // It is no longer in the cache. The cache's mu is held too when it is set.
	sentAfter time.Time // The last request followed a reply that was made then. It is zero for a session's first.
	// cachedEntries is how many entries the cache has counted for it. Only its owner sets it, with the cache's mu held.
	cachedEntries int

	// The Fetch that owns the session owns these.
	entries  map[replica.Ref]*entry
	active   []*entry    // The entries to read, in the order in which they get a part of the reply.
	lookedAt time.Time   // When the active entries were last read.
	timer    *time.Timer // It is nil until the first wait, and stopped between waits.
	spares   []*entry    // Those of the last fetch that this uncached session has served.

	mu    sync.Mutex
	dirty []*entry // The entries whose partitions have changed. Guarded by mu.
}

// entry is one partition in a session. It is the replica.Subscriber of its cursor.
type entry struct {
	session *session
	ref     replica.Ref
	// dirty is set while the entry is in session.dirty, so that a busy partition does not take the session's lock each time.
	dirty atomic.Bool

	// The Fetch that owns the session owns these.
	cursor    replica.Cursor
	want      replica.Position
	sent      replica.Bounds // What the last reply said.
	result    replica.ReadResult
	active    bool // The entry is in session.active.
	forgotten bool // The entry has left the session, but may still be in session.dirty.

	// lastLimit is where the readable records ended at the last look. Those from there on were written since session.lookedAt.
	lastLimit   int64
	background  *backgroundRead // It is nil unless a read is running, or its outcome has yet to be sent.
	readsSlowly bool            // The last such read took longer than diskPatience, so no fetch waits for the next.
}

func newSession(byID bool, now time.Time) *session {
	s := &session{byID: byID, wake: make(chan struct{}, 1), nextEpoch: 1, inUse: true, entries: make(map[replica.Ref]*entry)}
	s.usedAt.Store(&now)
	return s
}

func (s *session) stoppedTimer() *time.Timer {
	if s.timer == nil {
		s.timer = time.NewTimer(time.Hour)
		s.timer.Stop()
	}
	return s.timer
}

// LastFetchAt implements replica.Subscriber.
func (e *entry) LastFetchAt() time.Time { return *e.session.usedAt.Load() }

// LastFetchSentAfter implements replica.Subscriber.
func (e *entry) LastFetchSentAfter() time.Time {
	e.session.stateMu.Lock()
	defer e.session.stateMu.Unlock()
	return e.session.sentAfter
}

// PartitionChanged implements replica.Subscriber. It marks the entry dirty, and wakes the fetch that may be waiting.
func (e *entry) PartitionChanged() {
	if !e.dirty.CompareAndSwap(false, true) {
		return
	}

	s := e.session
	s.mu.Lock()
	s.dirty = append(s.dirty, e)
	s.mu.Unlock()

	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// activateDirty adds the entries whose partitions have changed to the active ones.
func (s *session) activateDirty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.dirty {
		e.dirty.Store(false)
		s.activate(e)
	}
	clear(s.dirty)
	s.dirty = s.dirty[:0]
}

func (s *session) activate(e *entry) {
	if !e.active && !e.forgotten {
		e.active = true
		s.active = append(s.active, e)
	}
}

// update applies the partitions that a request adds, changes and forgets.
func (s *session) update(req *kmsg.FetchRequest, fromFollower bool) {
	for i := range req.Topics {
		topic := &req.Topics[i]
		for j := range topic.Partitions {
			asked := &topic.Partitions[j]
			ref := replica.Ref{Topic: topic.Topic, TopicID: topic.TopicID, Partition: asked.Partition, ByID: s.byID}
			e := s.entries[ref]
			if e == nil {
				e = s.addEntry(ref, fromFollower)
			}
			e.want = replica.DecodePosition(asked)
			s.activate(e)
		}
	}

	if req.SessionEpoch > newSessionEpoch {
		s.forget(req.ForgottenTopics)
	}
}

// addEntry gives a follower no spare entry, since a partition keeps the cursor of a follower's last fetch.
func (s *session) addEntry(ref replica.Ref, forFollower bool) *entry {
	var e *entry
	if last := len(s.spares) - 1; last >= 0 && !forFollower {
		e, s.spares = s.spares[last], s.spares[:last]
	} else {
		e = new(entry)
	}
	*e = entry{session: s, ref: ref, sent: replica.UnknownBounds(), lastLimit: math.MaxInt64}
	e.cursor.Init(e, forFollower)
	s.entries[ref] = e
	return e
}

func (s *session) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, topic := range topics {
		for _, partition := range topic.Partitions {
			ref := replica.Ref{Topic: topic.Topic, TopicID: topic.TopicID, Partition: partition, ByID: s.byID}
			if e := s.entries[ref]; e != nil {
				e.forgotten = true
				e.detach()
				delete(s.entries, ref)
			}
		}
	}
	s.active = slices.DeleteFunc(s.active, func(e *entry) bool { return e.forgotten })
}

// close stops watching the session's partitions. It takes their locks, so the caller must not hold the cache's.
func (s *session) close() {
	for _, e := range s.entries {
		e.detach()
	}
}

// reset empties a closed session that was never cached, so that it can serve another fetch. No partition can reach it any more.
func (s *session) reset() {
	s.spares = s.spares[:0]
	for _, e := range s.entries {
		s.spares = append(s.spares, e)
	}
	clear(s.entries)
	clear(s.active)
	clear(s.dirty)
	s.active, s.dirty = s.active[:0], s.dirty[:0]
	select {
	case <-s.wake:
	default:
	}
}
