package replica

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A full cache gives up a session only once it has been idle this long.
	sessionEvictableAfter = 2 * time.Minute
	sessionExpiry         = 10 * time.Minute
	// maxCachedEntries bounds the partitions held by all cached sessions.
	maxCachedEntries = 1_000_000

	newSessionEpoch = 0
	noSessionEpoch  = -1
)

// session is the set of partitions that one fetcher reads. Each entry watches
// its partition for as long as the session lives, so the cost of a fetch follows
// the partitions that changed and not those that are idle. A fetch without a
// session gets one that is not cached.
type session struct {
	id     int32 // 0 if not cached
	byID   bool
	events event
	wake   chan struct{}
	used   atomic.Pointer[time.Time]

	// Guarded by the cache's mu.
	epoch  int32
	busy   bool // a fetch owns the session
	closed bool
	size   int

	// Owned by the fetch in progress.
	entries map[Ref]*entry
	active  []*entry // those to look at, in the order in which they get their turn

	mu    sync.Mutex
	dirty []*entry
}

// entry is one partition in a session.
type entry struct {
	session *session
	ref     Ref
	dirty   atomic.Bool
	// following is set while a replica's fetches through this entry succeed.
	following atomic.Bool

	// Owned by the fetch in progress.
	want      position
	partition *Partition
	watcher   watcher
	active    bool
	forgotten bool
	sent      bounds // as of the last reply
	served    int    // the bytes of records in that reply, until a follower's next fetch confirms them
	result    readResult
}

func (s *session) lastUsed() time.Time { return *s.used.Load() }

func (e *entry) markDirty() {
	if !e.dirty.CompareAndSwap(false, true) {
		return
	}
	s := e.session
	s.mu.Lock()
	s.dirty = append(s.dirty, e)
	s.mu.Unlock()
	signal(s.wake)
}

// activateDirty adds the entries whose partitions changed to the active ones.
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
func (s *session) update(req *kmsg.FetchRequest) {
	for i := range req.Topics {
		t := &req.Topics[i]
		for j := range t.Partitions {
			ref := Ref{Topic: t.Topic, TopicID: t.TopicID, Partition: t.Partitions[j].Partition, ByID: s.byID}
			e := s.entries[ref]
			if e == nil {
				e = &entry{session: s, ref: ref, sent: noBounds}
				e.watcher = watcher{events: s.events, entry: e}
				s.entries[ref] = e
			}
			e.want = positionOf(&t.Partitions[j])
			s.activate(e)
		}
	}
	if req.SessionEpoch <= newSessionEpoch {
		return
	}
	for _, t := range req.ForgottenTopics {
		for _, partition := range t.Partitions {
			ref := Ref{Topic: t.Topic, TopicID: t.TopicID, Partition: partition, ByID: s.byID}
			if e := s.entries[ref]; e != nil {
				e.forgotten = true
				e.detach()
				delete(s.entries, ref)
			}
		}
	}
	s.active = slices.DeleteFunc(s.active, func(e *entry) bool { return e.forgotten })
}

// attach finds the entry's partition and watches it. Watching comes before the
// first look, so that no event is missed.
func (e *entry) attach(m *Manager) error {
	if e.partition != nil {
		return nil
	}
	p, err := m.Lookup(e.ref)
	if err != nil {
		return err
	}
	e.partition = p
	p.watch(&e.watcher)
	return nil
}

func (e *entry) detach() {
	e.following.Store(false)
	if e.partition != nil {
		e.partition.unwatch(&e.watcher)
		e.partition = nil
	}
}

func (s *session) detach() {
	for _, e := range s.entries {
		e.detach()
	}
}

// sessionCache keeps sessions between fetches.
type sessionCache struct {
	mu      sync.Mutex
	byID    map[int32]*session
	entries int
}

// acquire returns the session that req goes on with or starts, for the caller
// alone until it calls release.
func (c *sessionCache) acquire(req *kmsg.FetchRequest, events event, slots int, now time.Time) (*session, error) {
	byID := req.Version >= 13
	if req.Version >= 7 && req.SessionEpoch != newSessionEpoch && req.SessionEpoch != noSessionEpoch {
		return c.resume(req, byID, now)
	}
	s := &session{byID: byID, events: events, wake: make(chan struct{}, 1), busy: true, epoch: 1, entries: make(map[Ref]*entry)}
	s.used.Store(&now)
	if req.Version < 7 {
		return s, nil
	}
	c.mu.Lock()
	ended := c.closeLocked(c.byID[req.SessionID], nil)
	if req.SessionEpoch == newSessionEpoch {
		ended = c.cacheLocked(s, slots, now, ended)
	}
	c.mu.Unlock()
	detachAll(ended)
	return s, nil
}

func (c *sessionCache) resume(req *kmsg.FetchRequest, byID bool, now time.Time) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byID[req.SessionID]
	switch {
	case s == nil:
		return nil, kerr.FetchSessionIDNotFound
	case s.busy || s.epoch != req.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != byID:
		return nil, kerr.FetchSessionTopicIDError
	}
	s.busy, s.epoch = true, s.epoch%math.MaxInt32+1
	s.used.Store(&now)
	return s, nil
}

func (c *sessionCache) cacheLocked(s *session, slots int, now time.Time, ended []*session) []*session {
	if len(c.byID) >= slots {
		ended = c.closeIdleLocked(now, sessionEvictableAfter, ended)
	}
	if len(c.byID) >= slots {
		return ended
	}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32()
	}
	if c.byID == nil {
		c.byID = make(map[int32]*session)
	}
	c.byID[s.id] = s
	return ended
}

// closeLocked removes s, and adds it to ended unless a fetch still owns it.
func (c *sessionCache) closeLocked(s *session, ended []*session) []*session {
	if s == nil {
		return ended
	}
	delete(c.byID, s.id)
	c.entries -= s.size
	s.closed = true
	if s.busy {
		return ended
	}
	return append(ended, s)
}

func (c *sessionCache) closeIdleLocked(now time.Time, idle time.Duration, ended []*session) []*session {
	for _, s := range c.byID {
		if !s.busy && now.Sub(s.lastUsed()) >= idle {
			ended = c.closeLocked(s, ended)
		}
	}
	return ended
}

// release ends a fetch's ownership of s. It returns the ID for the reply: 0 if
// the session is over.
func (c *sessionCache) release(s *session, keep bool) int32 {
	id := s.id
	if id != 0 {
		c.mu.Lock()
		if !s.closed {
			c.entries += len(s.entries) - s.size
			s.size = len(s.entries)
			if !keep || c.entries > maxCachedEntries {
				c.closeLocked(s, nil)
			}
		}
		if s.busy = false; s.closed {
			id = 0
		}
		c.mu.Unlock()
	}
	if id == 0 {
		s.detach()
	}
	return id
}

func (c *sessionCache) expire(now time.Time) {
	c.mu.Lock()
	ended := c.closeIdleLocked(now, sessionExpiry, nil)
	c.mu.Unlock()
	detachAll(ended)
}

func detachAll(sessions []*session) {
	for _, s := range sessions {
		s.detach()
	}
}
