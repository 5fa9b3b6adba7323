package server

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/protocol"
)

// conn is one connection.
type conn struct {
	server  *Server
	nc      net.Conn
	session Session
	addr    netip.Addr      // The client's; invalid on a pipe.
	ctx     context.Context // The handlers'; ends on disconnect or shutdown.
	cancel  context.CancelFunc

	// The reader's.
	in       input
	claim    claim
	lane     *budget // Where claim is held; nil if it is not.
	clientID string
	metered  bool  // A quota has applied to some request.
	readErr  error // Met while reading ahead; counts once the input has been handled.

	// The writer's while it runs, and otherwise the reader's.
	out protocol.Responses

	stopping   atomic.Bool  // No further request is started.
	hungUp     atomic.Bool  // No further reply is sent.
	waiting    atomic.Bool  // The writer waits for a handler, so the client is not idle.
	lastActive atomic.Int64 // Time since server.started, like the next three.
	loginDue   atomic.Int64 // 0 once the client has been identified.
	frameDue   atomic.Int64 // 0 unless the reader waits for the rest of a request.
	mutedUntil atomic.Int64

	heldInput, heldRequest, heldOutput, heldTLS holding

	mu        sync.Mutex
	idleTimer *time.Timer
	queue     []job // The jobs that the writer has not taken yet.
	weight    int   // Of all unfinished jobs.
	writing   bool  // The writer runs.
	exclusive bool  // Its job is not a Produce, so nothing may overlap it.
	blocked   turn  // What the reader is waiting for, if anything.
	wake      chan struct{}
}

func newConn(s *Server, nc net.Conn, info ListenerInfo) *conn {
	c := &conn{server: s, nc: nc, wake: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.session = Session{Listener: info.Name, Peer: info.Peer, LocalAddr: nc.LocalAddr(), RemoteAddr: nc.RemoteAddr()}
	if info.Greet != nil {
		info.Greet(&c.session)
	}
	host := c.session.RemoteAddr.String()
	if withoutPort, _, err := net.SplitHostPort(host); err == nil {
		host = withoutPort
	}
	c.session.ClientHost = "/" + host
	c.addr, _ = netip.ParseAddr(host)
	if info.Realm != nil {
		c.session.Login = info.Realm.NewLogin()
	}
	c.in.open(nc)
	return c
}

// run returns when the connection is closed and its writer has gone.
func (c *conn) run() {
	c.watchIdle()
	err := c.identify()
	if err == nil {
		err = c.readRequests()
	}
	if refusal, ok := err.(refusal); ok { //nolint:errorlint // Never wrapped.
		c.logRefusal(refusal.error)
		c.dropInput()
		_ = c.awaitTurn(alone) // The requests before the bad one are answered as usual.
	}
	c.dropInput()
	if !c.stopping.Load() {
		c.cancel()
	}
	c.joinWriter()
	c.flush()
	c.hangUp()
	c.hold(&c.heldRequest, 0)
	c.hold(&c.heldTLS, 0)
}

func (c *conn) dropInput() {
	c.in.consume(len(c.in.unread()))
	c.releaseInput()
}

func (c *conn) releaseInput() {
	if c.lane != nil {
		c.lane.release(&c.claim)
		c.lane = nil
	}
	c.hold(&c.heldInput, 0)
}

// hangUp closes the connection at once. Any goroutine may call it.
func (c *conn) hangUp() {
	c.stopping.Store(true)
	if c.hungUp.Swap(true) {
		return
	}
	_ = c.nc.Close()
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idleTimer != nil {
		c.idleTimer.Stop()
	}
}

// drain stops reading and lets the replies in flight finish. A long poll is ended
// early, but a Produce is left to get its acknowledgement.
func (c *conn) drain() {
	c.mu.Lock()
	c.stopping.Store(true)
	c.interruptLocked()
	exclusive := c.exclusive
	c.mu.Unlock()
	if exclusive {
		c.cancel()
	}
}

// interruptLocked gets the reader out of a read, or out of a wait for its turn.
func (c *conn) interruptLocked() {
	_ = c.nc.SetReadDeadline(time.Unix(1, 0))
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// setReadDeadline takes the lock so as not to undo the interruption by drain.
func (c *conn) setReadDeadline(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopping.Load() {
		_ = c.nc.SetReadDeadline(t)
	}
}

func (c *conn) touch() { c.lastActive.Store(int64(time.Since(c.server.started))) }

// watchIdle sets a timer that is moved only when it fires, not for each request.
func (c *conn) watchIdle() {
	if c.session.Peer {
		return
	}
	c.touch()
	c.loginDue.Store(int64(c.server.now() + stallTimeout))
	left, _ := c.timeLeft()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hungUp.Load() {
		c.idleTimer = time.AfterFunc(left, c.checkIdle)
	}
}

// timeLeft returns when to look again, and if that is now, what the client has failed to do.
func (c *conn) timeLeft() (left time.Duration, overdue error) {
	now := c.server.now()
	left = stallTimeout
	if idle := c.server.options.IdleTimeout; idle > 0 {
		left = min(left, idle-(now-time.Duration(c.lastActive.Load())))
	}
	if due := time.Duration(c.loginDue.Load()); due != 0 && due-now <= left {
		left, overdue = due-now, errNoLogin
	}
	if due := time.Duration(c.frameDue.Load()); due != 0 && due-now <= left {
		left, overdue = due-now, errHalfSent
	}
	return left, overdue
}

func (c *conn) checkIdle() {
	if c.waiting.Load() {
		c.touch()
	}
	left, overdue := c.timeLeft()
	if left <= 0 {
		c.logRefusal(overdue)
		c.hangUp()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hungUp.Load() {
		c.idleTimer.Reset(left)
	}
}

func (c *conn) logRefusal(err error) {
	if err != nil {
		c.server.refusals.Info().Err(err).Str("client", c.session.RemoteAddr.String()).Str("listener", c.session.Listener).Msg("closing a connection")
	}
}
