package server

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
)

// consoleListener stands for the listener of a forwarded connection. The names of real listeners are in upper case.
const consoleListener = "console"

// conn is one connection. Times in its fields are durations since the server started.
type conn struct {
	server   *Server
	socket   net.Conn
	session  Session
	openedAt time.Duration
	// ctx is the handlers' context. It ends on a disconnect or a shutdown.
	ctx    context.Context
	cancel context.CancelFunc

	// Only the reader uses the fields of this group.
	in input
	// framePool is where frameMemory is reserved, or nil unless a large request is being read.
	framePool   *memoryPool
	frameMemory reservation
	// clientID is that of the last request. It is kept so that the usual request needs no new string.
	clientID string
	// produce is nil until the first Produce.
	produce *produceMemory
	// loggingIn is set while a SASL login, the first or a later one, is under way.
	loggingIn bool
	// hasQuota is set once a quota has applied to some request.
	hasQuota bool
	// readErr was met while reading ahead. It takes effect when the requests before it have been handled.
	readErr error
	// poll is the job of a LongPoll between its dispatch and awaitPoll, and otherwise zero.
	poll    job
	backlog backlog

	// out belongs to the writer while that runs, and otherwise to the reader.
	out protocol.Responses

	// stopping means that no further request is started, and closed that no further reply is sent.
	stopping, closed atomic.Bool
	// handling is set while a handler is waited for. The client does not count as idle then.
	handling   atomic.Bool
	lastActive atomic.Int64
	// loginDeadline is 0 once the client has been identified.
	loginDeadline atomic.Int64
	// frameDeadline is 0 unless the reader waits for the rest of a request.
	frameDeadline  atomic.Int64
	throttledUntil atomic.Int64

	// source and standing are the parts of the connection's flow. Only the reader changes them.
	source   atomic.Uint64
	standing atomic.Int32

	heldInput, heldRequest, heldOutput, heldTLS heldMemory

	// wake has room for one signal, which tells a waiting reader to look at the state again.
	wake chan struct{}

	// mu guards the fields below.
	mu        sync.Mutex
	idleTimer *time.Timer
	// queue has the jobs that the writer has not taken yet.
	queue []job
	// queueWeight is the weight of all unfinished jobs, taken or not.
	queueWeight   int
	writerRunning bool
	// writerExclusive is set if the writer's job is not a Produce, so that no request may overlap it.
	writerExclusive bool
	// readerPolls is set while the reader waits for a LongPoll.
	readerPolls bool
	// blocked is the ordering of the request that the reader is waiting to start, or notBlocked.
	blocked ordering
}

func newConn(server *Server, socket net.Conn, info ListenerInfo) *conn {
	c := &conn{server: server, socket: socket, openedAt: server.now(), wake: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.in.open(socket)

	c.session = Session{Listener: info.Name, Peer: info.Peer, LocalAddr: socket.LocalAddr(), RemoteAddr: socket.RemoteAddr()}
	_, c.session.Encrypted = socket.(*auth.TLSConn)
	if forwarded, ok := socket.(*peer.UserConn); ok {
		c.session.Listener, c.session.Principal, c.session.Forwarded = consoleListener, forwarded.User.Principal, true
	}
	if info.OnAccept != nil {
		info.OnAccept(&c.session)
	}
	host := c.session.RemoteAddr.String()
	if withoutPort, _, err := net.SplitHostPort(host); err == nil {
		host = withoutPort
	}
	c.session.ClientHost = "/" + host
	c.session.ClientIP, _ = netip.ParseAddr(host)
	c.noteSource()
	if !info.Peer {
		c.session.Meter = traffic.NewMeter(host)
	}
	if info.Realm != nil {
		c.session.Login = info.Realm.NewLogin()
	}
	return c
}

// run is the reader's goroutine. It returns when the connection is closed and its writer has finished.
func (c *conn) run() {
	if !c.session.Peer {
		c.server.newcomers.pass()
	}
	c.startIdleTimer()
	err := c.identify()
	if err == nil {
		err = c.readRequests()
	}

	if bad, ok := err.(badRequest); ok { //nolint:errorlint // It is never wrapped.
		c.logClosing(bad.error)
		c.discardInput()
		// The requests before the bad one are answered as usual.
		_ = c.awaitEarlierReplies(exclusive)
	}
	c.discardInput()

	// If the broker chose to stop, the handlers may finish. Otherwise the client has gone, and they should give up.
	if !c.stopping.Load() {
		c.cancel()
	}
	c.joinWriter()
	c.flush()
	c.closeNow()
	if c.session.Login != nil {
		c.logClosing(c.session.Login.Abandon())
		c.maybeAuditUnfinishedLogin(err)
	}
	c.setHeld(&c.heldRequest, 0)
	c.setHeld(&c.heldTLS, 0)
}

func (c *conn) discardInput() {
	c.in.consume(len(c.in.unread()))
	c.releaseInputMemory()
}

func (c *conn) releaseInputMemory() {
	if c.framePool != nil {
		c.framePool.release(&c.frameMemory)
		c.framePool = nil
	}
	c.setHeld(&c.heldInput, 0)
}

// closeNow closes the connection without waiting for any reply. Any goroutine may call it, and more than once.
func (c *conn) closeNow() {
	c.stopping.Store(true)
	if c.closed.Swap(true) {
		return
	}
	_ = c.socket.Close()
	c.cancel()

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idleTimer != nil {
		c.idleTimer.Stop()
	}
}

// drain stops reading and lets the replies in flight finish. A long poll is ended early, but a Produce is left to get its
// acknowledgement.
func (c *conn) drain() {
	c.mu.Lock()
	c.stopReadingLocked()
	mayPoll := c.writerExclusive || c.readerPolls
	c.mu.Unlock()

	if mayPoll {
		c.cancel()
	}
}

func (c *conn) stopReadingLocked() {
	c.stopping.Store(true)
	c.interruptReaderLocked()
}

// interruptReaderLocked gets the reader out of a read, by a deadline in the past, or out of a wait on wake.
func (c *conn) interruptReaderLocked() {
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// setReadDeadline takes the lock, so that it cannot undo the interruption by stopReadingLocked.
func (c *conn) setReadDeadline(deadline time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopping.Load() {
		_ = c.socket.SetReadDeadline(deadline)
	}
}

// pauseReader sleeps on the reader's goroutine, and returns early if the connection is closing.
func (c *conn) pauseReader(pause time.Duration) {
	end := time.Now().Add(pause)
	for !c.stopping.Load() && time.Now().Before(end) {
		if !retry.Sleep(c.ctx, c.wake, time.Until(end)) {
			return
		}
	}
}

// logClosing logs why the broker closes the connection. A nil cause logs nothing.
func (c *conn) logClosing(cause error) {
	if cause != nil {
		c.server.sampledLog.Info().Err(cause).Str("client", c.session.RemoteAddr.String()).Str("listener", c.session.Listener).
			Msg("closing a connection")
	}
}
