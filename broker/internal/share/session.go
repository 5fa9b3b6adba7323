package share

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	openingEpoch = 0
	closingEpoch = -1

	maxSessionPartitions = 10_000
)

var errSessionTooLarge = protocol.Errorf(kerr.InvalidRequest, "a share session holds at most %d partitions", maxSessionPartitions)

type sessionKey struct{ group, member string }

// session is one member's fetching from this broker. As in Kafka, it ends with the connection that opened it.
type session struct {
	sessionKey
	owner sharestate.Owner

	// Guarded by Manager.mu.
	epoch     int32 // that the next request must name
	openings  int
	unbind    func() bool        // from the connection
	interrupt context.CancelFunc // ends the wait of the newest request

	turn    chan struct{} // guards these two
	entries map[replica.Ref]*entry
	closed  bool

	mu     sync.Mutex
	marked []*entry // those worth a look, longest waiting first
	wake   chan struct{}
}

// entry is a partition in a session.
type entry struct {
	session *session
	ref     replica.Ref

	// Guarded by session.turn.
	partition *partition // nil until attached
	since     int64      // the partition's version then
	forgotten bool

	marked bool // guarded by session.mu
}

func (e *entry) mark() {
	s := e.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !e.marked {
		e.marked, s.marked = true, append(s.marked, e)
	}
	signal(s.wake)
}

func (s *session) takeMarked() []*entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	marked := s.marked
	s.marked = nil
	for _, e := range marked {
		e.marked = false
	}
	return slices.DeleteFunc(marked, func(e *entry) bool { return e.forgotten })
}

// putBack keeps entries for the next look, and wakes nobody.
func (s *session) putBack(entries []*entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range entries {
		if !e.marked {
			e.marked, s.marked = true, append(s.marked, e)
		}
	}
}

func (e *entry) detach() {
	if e.partition != nil {
		e.partition.remove(e)
		e.partition = nil
	}
}

// update changes the session's partitions.
func (s *session) update(add, forget []replica.Ref) error {
	for _, ref := range add {
		if s.entries[ref] == nil {
			if len(s.entries) >= maxSessionPartitions {
				return errSessionTooLarge
			}
			s.entries[ref] = &entry{session: s, ref: ref}
			s.entries[ref].mark()
		}
	}
	for _, ref := range forget {
		if e := s.entries[ref]; e != nil {
			e.detach()
			e.forgotten = true
			delete(s.entries, ref)
		}
	}
	if len(forget) > 0 {
		s.putBack(s.takeMarked()) // without the forgotten
	}
	return nil
}

func (s *session) forgetAll() { _ = s.update(nil, slices.Collect(maps.Keys(s.entries))) }

// enter checks a request's epoch, and returns its session with the turn held. ctx lasts as long as the connection.
// A fetch that is still waiting in the session is cut short; interrupt is how the next request does so to this one.
func (m *Manager) enter(ctx context.Context, key sessionKey, epoch int32, interrupt context.CancelFunc) (*session, error) {
	s, err := m.admit(ctx, key, epoch, interrupt)
	if err != nil {
		return nil, err
	}
	if s.turn <- (struct{}{}); s.closed {
		<-s.turn
		return nil, kerr.ShareSessionNotFound
	}
	return s, nil
}

func (m *Manager) admit(ctx context.Context, key sessionKey, epoch int32, interrupt context.CancelFunc) (*session, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sessions[key]
	switch {
	case epoch == openingEpoch:
		var err error
		if s, err = m.openLocked(ctx, key); err != nil {
			return nil, err
		}
	case s == nil:
		return nil, kerr.ShareSessionNotFound
	case epoch == closingEpoch:
		m.dropLocked(s)
	case epoch != s.epoch:
		return nil, protocol.Errorf(kerr.InvalidShareSessionEpoch, "the share session expects epoch %d, not %d", s.epoch, epoch)
	}
	s.interrupt()
	s.epoch, s.interrupt = epoch%math.MaxInt32+1, interrupt
	return s, nil
}

// openLocked starts a member's session, or moves it to this connection; then the member keeps its locks.
func (m *Manager) openLocked(ctx context.Context, key sessionKey) (*session, error) {
	s := m.sessions[key]
	if s != nil {
		s.unbind()
	} else if limit := m.opts.Config().GroupShareMaxShareSessions; len(m.sessions) >= limit {
		return nil, protocol.Errorf(kerr.ShareSessionLimitReached, "this broker has its limit of %d share sessions (group.share.max.share.sessions)", limit)
	} else {
		m.lastOwner++
		s = &session{
			sessionKey: key, owner: m.lastOwner, interrupt: func() {},
			turn: make(chan struct{}, 1), entries: map[replica.Ref]*entry{}, wake: make(chan struct{}, 1),
		}
		m.sessions[key] = s
	}
	s.openings++
	opening := s.openings
	s.unbind = context.AfterFunc(ctx, func() { m.tasks.Start(func() { m.disconnected(s, opening) }) })
	return s, nil
}

func (m *Manager) dropLocked(s *session) {
	s.unbind()
	s.interrupt()
	delete(m.sessions, s.sessionKey)
}

func (m *Manager) disconnected(s *session, opening int) {
	m.mu.Lock()
	current := m.sessions[s.sessionKey] == s && s.openings == opening
	if current {
		m.dropLocked(s)
	}
	m.mu.Unlock()
	if current {
		s.turn <- struct{}{}
		m.release(s)
		<-s.turn
	}
}

// release ends a dropped session, whose turn is held. It frees its locks, on partitions that it has forgotten too.
func (m *Manager) release(s *session) {
	m.mu.Lock()
	partitions := slices.Collect(maps.Values(m.partitions[s.group]))
	m.mu.Unlock()
	limit := m.settings(s.group).ShareDeliveryCountLimit
	for _, p := range partitions {
		p.releaseAll(s.owner, limit)
	}
	s.forgetAll()
	s.closed = true
}
