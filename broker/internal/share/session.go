package share

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	// A request with one of these share session epochs opens or closes its session.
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
	epoch     int32              // The epoch that the next request must name.
	openings  int                // How often it was opened. The close of an earlier connection does not end it.
	unbind    func() bool        // It stops the watch on the connection.
	interrupt context.CancelFunc // It ends the wait of the newest request.

	requestLock chan struct{} // A one-slot lock, held while a request is served. It guards the fields of this block.
	entries     map[replica.Ref]*entry
	closed      bool
	settings    resolvedSettings
	ackWait     time.Duration // How long its next fetch may wait while it has locks in a full window.

	mu     sync.Mutex
	marked []*entry // The entries that may have records, longest waiting first. It is guarded by mu.
	wake   chan struct{}
}

// resolvedSettings are a group's settings with what they were resolved from, which takes too long to repeat for each request.
type resolvedSettings struct {
	group     *config.Group
	broker    *config.Broker
	overrides map[string]string
}

// settingsOf returns the current settings of a session's group. The caller holds requestLock.
func (m *Manager) settingsOf(s *session) *config.Group {
	broker, overrides := m.opts.Config(), m.opts.Images.Current().GroupConfigs(s.group)
	if broker != s.settings.broker || !maps.Equal(overrides, s.settings.overrides) {
		s.settings = resolvedSettings{broker.Group(overrides), broker, overrides}
	}
	return s.settings.group
}

// entry is a partition in a session.
type entry struct {
	session *session
	ref     replica.Ref

	// Guarded by session.requestLock.
	partition       *partition // It is nil until the entry is attached.
	attachedVersion int64      // The partition's version when the entry was attached.
	forgotten       bool       // The session has dropped it, though it may still be marked.

	marked bool // It is in session.marked. Guarded by session.mu.
}

// mark queues the entry for its session's next fetch, and wakes one that is waiting.
func (e *entry) mark() {
	session := e.session
	session.mu.Lock()
	defer session.mu.Unlock()
	if !e.marked {
		e.marked = true
		session.marked = append(session.marked, e)
	}
	signal(session.wake)
}

// takeMarked empties the queue of marked entries, and returns those that are still in the session.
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

// putBack marks entries again for the next attempt, and wakes nobody.
func (s *session) putBack(entries []*entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range entries {
		if !e.marked {
			e.marked = true
			s.marked = append(s.marked, e)
		}
	}
}

func (e *entry) detach() {
	if e.partition != nil {
		e.partition.removeEntry(e)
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
		s.putBack(s.takeMarked()) // This drops the forgotten entries from the queue.
	}
	return nil
}

func (s *session) forgetAll() { _ = s.update(nil, slices.Collect(maps.Keys(s.entries))) }

// lockSession checks a request's epoch, and returns its session with requestLock held. ctx lasts as long as the connection.
// A fetch that is still waiting in the session is cut short, and interrupt is how the next request does so to this one.
func (m *Manager) lockSession(ctx context.Context, key sessionKey, epoch int32, interrupt context.CancelFunc) (*session, error) {
	s, err := m.advanceSession(ctx, key, epoch, interrupt)
	if err != nil {
		return nil, err
	}
	s.requestLock <- struct{}{}
	if s.closed {
		<-s.requestLock
		return nil, kerr.ShareSessionNotFound
	}
	return s, nil
}

// advanceSession finds, opens or drops the session, as the request's epoch says, and advances the epoch.
func (m *Manager) advanceSession(ctx context.Context, key sessionKey, epoch int32, interrupt context.CancelFunc) (*session, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sessions[key]
	switch {
	case epoch == openingEpoch:
		var err error
		s, err = m.openLocked(ctx, key)
		if err != nil {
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
	s.interrupt = interrupt
	s.epoch = epoch%math.MaxInt32 + 1 // After the largest epoch comes 1, since 0 would open a session.
	return s, nil
}

// openLocked starts a member's session. If there is one, it moves to this connection, and the member keeps its locks.
func (m *Manager) openLocked(ctx context.Context, key sessionKey) (*session, error) {
	s := m.sessions[key]
	if s != nil {
		s.unbind()
	} else if limit := m.opts.Config().GroupShareMaxShareSessions; len(m.sessions) >= limit {
		return nil, protocol.Errorf(kerr.ShareSessionLimitReached,
			"this broker has its limit of %d share sessions (group.share.max.share.sessions)", limit)
	} else {
		m.lastOwner++
		s = &session{
			sessionKey: key, owner: m.lastOwner, interrupt: func() {},
			requestLock: make(chan struct{}, 1), entries: map[replica.Ref]*entry{}, wake: make(chan struct{}, 1),
		}
		m.sessions[key] = s
	}

	s.openings++
	opening := s.openings
	s.unbind = context.AfterFunc(ctx, func() { m.tasks.Start(func() { m.onDisconnect(s, opening) }) })
	return s, nil
}

// dropLocked hides a session from new requests. closeSession must follow.
func (m *Manager) dropLocked(s *session) {
	s.unbind()
	s.interrupt()
	delete(m.sessions, s.sessionKey)
}

// onDisconnect ends a session whose connection has closed, unless it has been opened again on another since.
func (m *Manager) onDisconnect(s *session, opening int) {
	m.mu.Lock()
	current := m.sessions[s.sessionKey] == s && s.openings == opening
	if current {
		m.dropLocked(s)
	}
	m.mu.Unlock()
	if current {
		s.requestLock <- struct{}{}
		m.closeSession(s)
		<-s.requestLock
	}
}

// closeSession ends a dropped session, whose requestLock is held. It frees its locks, on partitions that it has forgotten too.
func (m *Manager) closeSession(s *session) {
	settings := m.settingsOf(s)
	for _, p := range m.partitionsOf(s.group) {
		p.releaseAll(s.owner, settings)
	}
	s.forgetAll()
	s.closed = true
}
