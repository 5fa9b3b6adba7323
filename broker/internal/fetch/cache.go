package fetch

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request's session epoch has two special values. Either one also ends the session that the request names.
const (
	newSessionEpoch = 0  // The request is complete, and asks for a session.
	noSessionEpoch  = -1 // The request is complete, and wants no session.
)

const (
	// A full cache gives up a session only once it has been idle this long, so that clients do not keep evicting each other.
	sessionEvictableAfter = 2 * time.Minute
	// A session that has been idle this long is dropped, since its entries still cost their partitions a little at each change.
	sessionExpiry = 10 * time.Minute
	// maxCachedEntries bounds the partitions held by all cached sessions.
	maxCachedEntries = 1_000_000
	// maxSpareEntries is the size of the largest session that is used again, since a map that has grown is slow to clear.
	maxSpareEntries = 8
)

// sessionCache keeps sessions between fetches. A client that finds it full still gets its reply, only without a session.
//
// Closing a session takes its partitions' locks. So the methods that hold mu only collect the sessions to close, and their callers
// close them afterwards. An evicted session that a Fetch still owns is closed when that Fetch releases it.
//
// A fetch that goes on with a session, or wants none, does not take mu. It comes before a session's stateMu.
type sessionCache struct {
	// mu is held to change byID, which maps an int32 to a *session. It guards the two counts.
	mu   sync.Mutex
	byID sync.Map
	// sessions is the size of byID, and entries is the sum of their cachedEntries.
	sessions, entries int

	// spares has emptied sessions for the fetches that want none, as all those of librdkafka and sarama.
	spares sync.Pool
}

func (c *sessionCache) uncachedSession(byID bool, now time.Time) *session {
	s, ok := c.spares.Get().(*session)
	if !ok {
		return newSession(byID, now)
	}
	s.byID = byID
	s.usedAt.Store(&now)
	return s
}

// find returns nil if no session has the ID.
func (c *sessionCache) find(id int32) *session {
	found, _ := c.byID.Load(id)
	s, _ := found.(*session)
	return s
}

// acquire returns the session that req goes on with or starts. It is the caller's alone until it calls release.
func (c *sessionCache) acquire(req *kmsg.FetchRequest, slots int, now time.Time) (*session, error) {
	byID := req.Version >= firstVersionWithTopicIDs
	switch {
	case req.Version < firstVersionWithSessions, req.SessionEpoch == noSessionEpoch && req.SessionID == 0:
		return c.uncachedSession(byID, now), nil
	case req.SessionEpoch != newSessionEpoch && req.SessionEpoch != noSessionEpoch:
		return c.resume(req, byID, now)
	}

	s := newSession(byID, now)
	c.mu.Lock()
	toClose := c.evictLocked(c.find(req.SessionID), nil)
	if req.SessionEpoch == newSessionEpoch {
		toClose = c.maybeInsertLocked(s, slots, now, toClose)
	}
	c.mu.Unlock()

	closeAll(toClose)
	return s, nil
}

func (c *sessionCache) resume(req *kmsg.FetchRequest, byID bool, now time.Time) (*session, error) {
	s := c.find(req.SessionID)
	if s == nil {
		return nil, kerr.FetchSessionIDNotFound
	}

	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	switch {
	case s.evicted:
		return nil, kerr.FetchSessionIDNotFound
	case s.inUse || s.nextEpoch != req.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != byID:
		return nil, kerr.FetchSessionTopicIDError
	}

	s.inUse = true
	s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1 // It wraps round to 1.
	s.usedAt.Store(&now)
	s.sentAfter = s.lookedAt
	return s, nil
}

// maybeInsertLocked gives s an ID and caches it, if a slot is free or can be freed.
func (c *sessionCache) maybeInsertLocked(s *session, slots int, now time.Time, toClose []*session) []*session {
	if c.sessions >= slots {
		toClose = c.evictIdleLocked(now, sessionEvictableAfter, toClose)
	}
	if c.sessions >= slots {
		return toClose
	}

	// IDs are random, so that one from before a restart is unlikely to name another client's session.
	for s.id == 0 || c.find(s.id) != nil {
		s.id = rand.Int32()
	}
	c.byID.Store(s.id, s)
	c.sessions++
	return toClose
}

// evictLocked removes s, which may be nil, and appends it to toClose unless a Fetch owns it.
func (c *sessionCache) evictLocked(s *session, toClose []*session) []*session {
	if s == nil {
		return toClose
	}

	c.byID.Delete(s.id)
	c.sessions--
	c.entries -= s.cachedEntries

	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	s.evicted = true
	if s.inUse {
		return toClose
	}
	return append(toClose, s)
}

func (c *sessionCache) evictIdleLocked(now time.Time, idleFor time.Duration, toClose []*session) []*session {
	for _, each := range c.byID.Range {
		if s := each.(*session); s.hasBeenIdle(idleFor, now) {
			toClose = c.evictLocked(s, toClose)
		}
	}
	return toClose
}

func (s *session) hasBeenIdle(idleFor time.Duration, now time.Time) bool {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	return !s.inUse && now.Sub(*s.usedAt.Load()) >= idleFor
}

func (s *session) isEvicted() bool {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	return s.evicted
}

// release ends a Fetch's ownership of s. It returns the session ID for the reply, which is 0 if the session is over.
func (c *sessionCache) release(s *session, keep bool) int32 {
	if s.id != 0 && c.putBack(s, keep) {
		return s.id
	}
	s.close()
	if s.id == 0 && len(s.entries) <= maxSpareEntries {
		s.reset()
		c.spares.Put(s)
	}
	return 0
}

// putBack reports whether s stays in the cache. If it does, another Fetch may own it from now on.
func (c *sessionCache) putBack(s *session, keep bool) bool {
	if !keep || len(s.entries) != s.cachedEntries {
		c.recount(s, keep)
	}

	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	s.inUse = false
	return !s.evicted
}

// recount counts the entries of a session that the caller owns, and evicts it if it is not to be kept or there are too many.
func (c *sessionCache) recount(s *session, keep bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.evicted {
		return
	}
	c.entries += len(s.entries) - s.cachedEntries
	s.cachedEntries = len(s.entries)
	if !keep || c.entries > maxCachedEntries {
		c.evictLocked(s, nil)
	}
}

func (c *sessionCache) expire(now time.Time, idleFor time.Duration) {
	c.mu.Lock()
	toClose := c.evictIdleLocked(now, idleFor, nil)
	c.mu.Unlock()
	closeAll(toClose)
}

func closeAll(sessions []*session) {
	for _, s := range sessions {
		s.close()
	}
}
