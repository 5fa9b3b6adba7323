package server

import (
	"fmt"
	"time"
)

// One timer for each connection enforces three limits: on idleness, on the time to log in, and on the time to finish sending
// a request. Requests only store times in atomics. The timer is moved only when it fires, which keeps it off the hot path.

// stallTimeout is how long a client may take over a login or a request. The timer also fires at least this often, so that
// it is never late for a deadline that was set in between.
const stallTimeout = 30 * time.Second

var (
	errNoLogin  = fmt.Errorf("the client has not logged in within %v", stallTimeout)
	errHalfSent = fmt.Errorf("a request has been half sent for %v", stallTimeout)
)

func (c *conn) markActive() { c.lastActive.Store(int64(c.server.now())) }

// startIdleTimer does nothing for a peer, whose connection may be idle for any time.
func (c *conn) startIdleTimer() {
	if c.session.Peer {
		return
	}
	c.markActive()
	c.loginDeadline.Store(int64(c.server.now() + stallTimeout))
	left, _ := c.nextDeadline()

	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed.Load() {
		c.idleTimer = time.AfterFunc(left, c.checkDeadlines)
	}
}

// nextDeadline returns the time until the nearest deadline, and what to log if that is missed. Idleness is not logged.
func (c *conn) nextDeadline() (left time.Duration, ifMissed error) {
	now := c.server.now()
	left = stallTimeout
	if c.server.options.IdleTimeout > 0 {
		idleFor := now - time.Duration(c.lastActive.Load())
		left = min(left, c.server.options.IdleTimeout-idleFor)
	}

	login := time.Duration(c.loginDeadline.Load())
	if login != 0 && login-now <= left {
		left, ifMissed = login-now, errNoLogin
	}
	frame := time.Duration(c.frameDeadline.Load())
	if frame != 0 && frame-now <= left {
		left, ifMissed = frame-now, errHalfSent
	}
	return left, ifMissed
}

// checkDeadlines runs when the timer fires. It closes the connection or sets the timer again.
func (c *conn) checkDeadlines() {
	if c.handling.Load() {
		c.markActive()
	}
	left, ifMissed := c.nextDeadline()
	if left <= 0 {
		c.logClosing(ifMissed)
		c.closeNow()
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed.Load() {
		c.idleTimer.Reset(left)
	}
}
