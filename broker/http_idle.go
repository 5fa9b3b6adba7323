package broker

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// idleConnections keeps a place free on the HTTP port, so that clients which connect and send nothing cannot lock out the health
// checks. Whenever all places are taken, the one that has been idle longest is closed.
type idleConnections struct {
	limit int

	mu   sync.Mutex
	open int
	idle []net.Conn // They have no request under way, and the first has waited longest.
}

// onStateChange is the server's ConnState hook.
func (c *idleConnections) onStateChange(conn net.Conn, state http.ConnState) {
	evicted := c.track(conn, state)
	// Closing a TLS connection would first write to it, and could hold up the loop that accepts.
	if secured, ok := evicted.(*tlsOrPlainConn); ok {
		evicted = secured.Conn
	}
	if evicted != nil {
		_ = evicted.Close() // The server sees its read fail, and reports StateClosed.
	}
}

// track returns the connection to close, or nil.
func (c *idleConnections) track(conn net.Conn, state http.ConnState) (evicted net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = slices.DeleteFunc(c.idle, func(other net.Conn) bool { return other == conn })
	switch state {
	case http.StateNew:
		// The newcomer has had no chance to send its request, so it is not the one to go.
		c.open++
		evicted = c.takeOldestIfFullLocked()
		c.idle = append(c.idle, conn)
	case http.StateIdle:
		c.idle = append(c.idle, conn)
		evicted = c.takeOldestIfFullLocked()
	case http.StateClosed, http.StateHijacked:
		c.open--
	}
	return evicted
}

func (c *idleConnections) takeOldestIfFullLocked() net.Conn {
	if c.open < c.limit || len(c.idle) == 0 {
		return nil
	}
	oldest := c.idle[0]
	c.idle = c.idle[1:]
	return oldest
}
