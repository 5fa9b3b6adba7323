// Package server owns listeners and connections: it reads requests, hands them to
// the table of APIs, and writes the replies in the order the requests came.
//
// A connection has one goroutine, its reader. The reader runs inline handlers and
// writes their replies itself. A second goroutine, the writer, exists only while
// some reply has to wait; for that time it alone writes. Consecutive Produce
// requests overlap. Any other request starts when all earlier replies have been
// finished, and holds back all later ones.
//
// An idle connection holds no buffer. A client that does not read stops being
// read. Server.mu, conn.mu, budget.mu and quotas.mu guard memory only, and are never nested.
package server

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/auth"
)

const (
	defaultMaxRequestBytes = 100 << 20
	defaultRequestMemory   = 128 << 20

	// closeGrace is how long Close lets replies in flight go out.
	closeGrace = 500 * time.Millisecond

	minAcceptBackoff = 5 * time.Millisecond
	maxAcceptBackoff = time.Second
)

// Options configures a Server.
type Options struct {
	APIs []API
	Log  zerolog.Logger
	// MaxRequestBytes is socket.request.max.bytes; 0 means 100 MiB.
	MaxRequestBytes int
	// RequestMemory is shared by the requests that are too large for a connection's
	// own read buffer, and half as much again by those with long lists. One request
	// at a time may exceed each share. 0 or less means 128 MiB.
	RequestMemory int
	// HeldMemory bounds what slow clients hold besides; 0 or less means 128 MiB.
	HeldMemory int
	// ConnectionLimits is asked for each new connection. Nil means none.
	ConnectionLimits func() ConnectionLimits
	// Authorizer is nil if everyone may do everything.
	Authorizer *auth.Authorizer
	// IdleTimeout is connections.max.idle.ms; 0 or less means none. Peers are exempt.
	IdleTimeout time.Duration
}

// ListenerInfo says what a listener's connections are.
type ListenerInfo struct {
	// Greet, if set, sees each new connection and may change its LocalAddr.
	Greet func(*Session)
	Name  string
	// Realm, if set, is where clients must log in.
	Realm *auth.Realm
	// Peer means that the listener yields only authenticated brokers.
	Peer bool
}

// Server serves the Kafka protocol on any number of listeners.
type Server struct {
	options Options
	apis    []API        // By key; Handle is nil in the gaps.
	traffic []apiTraffic // By key.
	frames  lanes        // For the bytes of large requests.
	work    lanes        // For decoding and answering long lists.
	started time.Time
	closing chan struct{}
	running sync.WaitGroup
	// refusals is the log for what clients can cause at will. It drops lines in a flood.
	refusals zerolog.Logger

	toSpareWriter chan *conn
	spareWriters  atomic.Int32

	quotas   atomic.Pointer[quotas] // Nil while there are none.
	held     atomic.Int64
	shedding sync.Mutex

	mu        sync.Mutex
	closed    bool
	listeners []net.Listener
	conns     map[*conn]struct{}
	clients   census
}

// New returns a Server with no listeners yet.
func New(options Options) *Server {
	options.MaxRequestBytes = cmp.Or(options.MaxRequestBytes, defaultMaxRequestBytes)
	options.HeldMemory = cmp.Or(max(options.HeldMemory, 0), defaultRequestMemory)
	if options.ConnectionLimits == nil {
		options.ConnectionLimits = func() ConnectionLimits { return ConnectionLimits{Total: math.MaxInt, PerAddress: math.MaxInt} }
	}
	memory := cmp.Or(max(options.RequestMemory, 0), defaultRequestMemory)
	s := &Server{
		refusals: options.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Second}),
		clients:  census{byAddress: map[netip.Addr]int{}},
		options:  options,
		frames:   lanes{budget{free: memory - memory/4}, budget{free: memory / 4}},
		work:     lanes{budget{free: memory / 4}, budget{free: memory / 4}},
		started:  time.Now(),
		closing:  make(chan struct{}),
		conns:    make(map[*conn]struct{}),

		toSpareWriter: make(chan *conn),
	}
	for _, api := range options.APIs {
		for len(s.apis) <= int(api.Key) {
			s.apis = append(s.apis, API{})
		}
		s.apis[api.Key] = api
	}
	s.traffic = make([]apiTraffic, len(s.apis))
	return s
}

// Serve starts accepting from l and returns at once. The Server closes l.
func (s *Server) Serve(l net.Listener, info ListenerInfo) {
	s.mu.Lock()
	closed := s.closed
	if !closed {
		s.listeners = append(s.listeners, l)
		s.running.Go(func() { s.accept(l, info) })
	}
	s.mu.Unlock()
	if closed {
		_ = l.Close()
	}
}

// Pipe returns a connection for this broker's own use, with a peer's rights.
func (s *Server) Pipe() net.Conn {
	near, far := net.Pipe()
	s.start(far, ListenerInfo{Peer: true})
	return near
}

// Connections returns the number of open connections.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// Close stops accepting and reading, gives the replies in flight a moment to go
// out, and returns once every handler has.
func (s *Server) Close() {
	for _, c := range s.stopAccepting() {
		c.drain()
	}
	cutOff := time.AfterFunc(closeGrace, s.hangUpAll)
	defer cutOff.Stop()
	s.running.Wait()
}

// Abort is Close with no time for replies.
func (s *Server) Abort() {
	s.hangUpAll()
	s.running.Wait()
}

func (s *Server) hangUpAll() {
	for _, c := range s.stopAccepting() {
		c.hangUp()
	}
}

// stopAccepting returns the connections that are left.
func (s *Server) stopAccepting() []*conn {
	s.mu.Lock()
	if !s.closed {
		s.closed = true
		close(s.closing)
	}
	listeners, conns := s.listeners, slices.Collect(maps.Keys(s.conns))
	s.listeners = nil
	s.mu.Unlock()
	for _, l := range listeners {
		_ = l.Close()
	}
	return conns
}

func (s *Server) accept(l net.Listener, info ListenerInfo) {
	backoff := minAcceptBackoff
	for {
		nc, err := l.Accept()
		if err == nil {
			backoff = minAcceptBackoff
			s.start(nc, info)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Usually out of file descriptors, which passes.
		select {
		case <-s.closing:
			return
		case <-time.After(backoff):
		}
		s.options.Log.Warn().Err(err).Str("listener", info.Name).Msg("cannot accept a connection")
		backoff = min(2*backoff, maxAcceptBackoff)
	}
}

func (s *Server) start(nc net.Conn, info ListenerInfo) {
	c := newConn(s, nc, info)
	limits := s.options.ConnectionLimits()
	var err error
	s.mu.Lock()
	closed := s.closed
	if !closed && !info.Peer {
		err = s.clients.admit(c.addr, limits)
	}
	if !closed && err == nil {
		s.conns[c] = struct{}{}
	}
	s.mu.Unlock()
	if closed || err != nil {
		c.logRefusal(err)
		c.hangUp()
		return
	}
	s.running.Go(func() {
		c.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
		if !info.Peer {
			s.clients.leave(c.addr)
		}
	})
}

func (s *Server) api(key int16) *API {
	if key < 0 || int(key) >= len(s.apis) || s.apis[key].Handle == nil {
		return nil
	}
	return &s.apis[key]
}
