package server

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	defaultMaxRequestBytes = 100 << 20
	defaultRequestMemory   = 128 << 20

	// closeGrace is how long replies in flight may take to go out when a connection or the server is closed.
	closeGrace = 500 * time.Millisecond

	minAcceptBackoff = 5 * time.Millisecond
	maxAcceptBackoff = time.Second
)

// Options configures a Server.
type Options struct {
	APIs []API
	Log  zerolog.Logger
	// MaxRequestBytes is socket.request.max.bytes. 0 means 100 MiB.
	MaxRequestBytes int
	// RequestMemory is the bytes shared by the requests that are too large for a connection's own read buffer. Requests
	// with long lists share half as much again. A few requests at a time may exceed each pool. 0 or less means 128 MiB.
	RequestMemory int
	// HeldMemory bounds the bytes that slow clients hold besides. 0 or less means 128 MiB.
	HeldMemory int
	// ConnectionLimits is called for each new connection, since the limits can change. Nil means that there are none.
	ConnectionLimits func() ConnectionLimits
	// IdleTimeout is connections.max.idle.ms. 0 or less means none. Peers are exempt.
	IdleTimeout time.Duration
	// QuotaWindow says how far a client may run ahead of a quota.
	QuotaWindow QuotaWindow
	// Recorder, if set, gets the Meter of each connection that has closed.
	Recorder *traffic.Recorder
	// Audit records the logins. It may be nil.
	Audit *audit.Log
}

// ListenerInfo says what a listener's connections are.
type ListenerInfo struct {
	Name string
	// OnAccept, if set, sees each new connection and may change its LocalAddr.
	OnAccept func(*Session)
	// Realm, if set, is where clients must log in.
	Realm *auth.Realm
	// Peer means that the listener yields only authenticated brokers.
	Peer bool
}

// Server serves the Kafka protocol on any number of listeners.
type Server struct {
	options Options
	// apis and traffic are indexed by slotOf. Handle is nil for a key that is not served.
	apis    []API
	traffic []apiTraffic
	// sampledLog is for what clients can cause at will. It drops lines in a flood.
	sampledLog zerolog.Logger
	started    time.Time

	// ctx ends, under mu, when the server begins to close. From then on no listener or connection is added.
	ctx    context.Context
	cancel context.CancelFunc
	// running counts the goroutines of listeners, readers and writers.
	running sync.WaitGroup

	spareWriters spareWriters

	// frameMemory is for the bytes of large requests, and decodeMemory for decoding and answering long lists.
	frameMemory, decodeMemory memoryPools
	// heldBytes is the sum of every connection's heldMemory.
	heldBytes atomic.Int64
	// evicting lets one goroutine at a time look for slow clients.
	evicting sync.Mutex
	// quotas is nil while the cluster has none.
	quotas atomic.Pointer[quotas]
	// throttled has the nanoseconds for which each kind of quota has held connections back. The map does not change.
	throttled map[string]*atomic.Int64
	rates     connectionRates

	// sourceSeed is for the hash of a connection's user and address.
	sourceSeed maphash.Seed
	// Clients' connections pass newcomers before they are first read, and backlogged after each turn.
	newcomers, backlogged turnstile

	// mu guards the fields below.
	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*conn]struct{}
	clients   connectionCounts
}

// New returns a Server with no listeners yet.
func New(options Options) *Server {
	options.MaxRequestBytes = cmp.Or(options.MaxRequestBytes, defaultMaxRequestBytes)
	options.HeldMemory = cmp.Or(max(options.HeldMemory, 0), defaultRequestMemory)
	if options.ConnectionLimits == nil {
		options.ConnectionLimits = noConnectionLimits
	}
	memory := cmp.Or(max(options.RequestMemory, 0), defaultRequestMemory)
	quarter := memory / 4

	s := &Server{
		options:    options,
		sampledLog: options.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Second}),
		started:    time.Now(),
		throttled:  newQuotaCounters(),
		sourceSeed: maphash.MakeSeed(),
		newcomers:  make(turnstile, newcomersPerCore*runtime.GOMAXPROCS(0)),
		backlogged: make(turnstile, 1),
		conns:      map[*conn]struct{}{},
		clients:    connectionCounts{byAddress: map[netip.Addr]int{}},
	}
	s.frameMemory.fill(memory-quarter, quarter)
	s.decodeMemory.fill(quarter, quarter)
	s.ctx, s.cancel = context.WithCancel(context.Background())

	for _, api := range options.APIs {
		for len(s.apis) <= slotOf(api.Key) {
			s.apis = append(s.apis, API{})
		}
		s.apis[slotOf(api.Key)] = api
	}
	s.traffic = make([]apiTraffic, len(s.apis))
	return s
}

// Serve starts accepting from the listener and returns at once. The Server closes the listener.
func (s *Server) Serve(listener net.Listener, info ListenerInfo) {
	s.mu.Lock()
	closing := s.ctx.Err() != nil
	if !closing {
		s.listeners = append(s.listeners, listener)
		s.running.Go(func() { s.acceptConns(listener, info) })
	}
	s.mu.Unlock()

	if closing {
		_ = listener.Close()
	}
}

// Pipe returns a connection for this broker's own use, with a peer's rights.
func (s *Server) Pipe() net.Conn {
	clientEnd, serverEnd := net.Pipe()
	s.startConn(serverEnd, ListenerInfo{Peer: true})
	return clientEnd
}

// PipeAs returns a connection for a user of this broker's console, with that user's rights.
func (s *Server) PipeAs(user peer.User) net.Conn {
	clientEnd, serverEnd := net.Pipe()
	s.startConn(&peer.UserConn{Conn: serverEnd, User: user}, ListenerInfo{})
	return clientEnd
}

// Connections returns the number of open connections.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// Close stops accepting and reading, gives the replies in flight a moment to go out, and returns once every handler has.
func (s *Server) Close() {
	s.stopAccepting()
	for _, c := range s.openConns() {
		c.drain()
	}

	cutOff := time.AfterFunc(closeGrace, s.closeConns)
	defer cutOff.Stop()
	s.running.Wait()
}

// Abort is Close with no time for replies.
func (s *Server) Abort() {
	s.stopAccepting()
	s.closeConns()
	s.running.Wait()
}

func (s *Server) stopAccepting() {
	s.mu.Lock()
	s.cancel()
	listeners := s.listeners
	s.listeners = nil
	s.mu.Unlock()

	for _, listener := range listeners {
		_ = listener.Close()
	}
}

func (s *Server) closeConns() {
	for _, c := range s.openConns() {
		c.closeNow()
	}
}

// openConns returns a copy, so that the caller can act on the connections without holding mu.
func (s *Server) openConns() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

func (s *Server) acceptConns(listener net.Listener, info ListenerInfo) {
	backoff := retry.Backoff{Min: minAcceptBackoff, Max: maxAcceptBackoff}
	for {
		socket, err := listener.Accept()
		if err == nil {
			backoff.Reset()
			s.startAccepted(socket, info)
			continue
		}

		// Any other error usually means that the process is out of file descriptors, which passes.
		if errors.Is(err, net.ErrClosed) || !backoff.Wait(s.ctx, nil) {
			return
		}
		s.options.Log.Warn().Err(err).Str("listener", info.Name).Msg("cannot accept a connection")
	}
}

// startAccepted holds a client's connection to the limits on the rate of new ones. The console bounds its own connections.
func (s *Server) startAccepted(socket net.Conn, info ListenerInfo) {
	if _, forwarded := socket.(*peer.UserConn); !forwarded && !info.Peer {
		if s.refuseIfOverQuota(socket) {
			return
		}
		s.awaitCreationRate()
	}
	s.startConn(socket, info)
}

// startConn starts a connection's reader, or closes the socket if a limit is reached or the server is closing.
func (s *Server) startConn(socket net.Conn, info ListenerInfo) {
	c := newConn(s, socket, info)
	added, limitErr := s.addConn(c, s.options.ConnectionLimits())
	if !added {
		c.logClosing(limitErr)
		c.closeNow()
	}
}

// addConn starts the reader under mu, so that a concurrent Close either keeps the connection out or waits for it.
func (s *Server) addConn(c *conn, limits ConnectionLimits) (added bool, limitErr error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false, nil
	}
	// The console bounds its own connections, and is how an operator finds and closes those that have used up the limit.
	if c.session.Forwarded {
		limits.Total = math.MaxInt
	}
	if !c.session.Peer {
		if err := s.clients.tryAdd(c.session.ClientIP, limits); err != nil {
			return false, err
		}
	}

	s.conns[c] = struct{}{}
	s.running.Go(func() {
		c.run()
		s.options.Recorder.Retire(c.session.Meter)
		s.removeConn(c)
	})
	return true, nil
}

func (s *Server) removeConn(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	if !c.session.Peer {
		s.clients.remove(c.session.ClientIP)
	}
}

// lookUpAPI returns nil for a key that is not served.
func (s *Server) lookUpAPI(key int16) *API {
	slot := slotOf(key)
	if slot < 0 || slot >= len(s.apis) {
		return nil
	}
	api := &s.apis[slot]
	if api.Handle == nil || api.Key != key {
		return nil
	}
	return api
}

// slotOf closes the gap between Kafka's keys and the private ones, so that the tables stay small.
func slotOf(key int16) int {
	if key >= private.FirstKey {
		return int(key) - private.FirstKey + kmsg.MaxKey + 1
	}
	return int(key)
}

// now returns the time since the server started. Unlike a time.Time, that fits in an atomic.
func (s *Server) now() time.Duration { return time.Since(s.started) }
