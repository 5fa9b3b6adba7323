package server

import (
	"errors"
	"net/netip"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol/private"
)

var errClosedOnRequest = errors.New("an operator has asked for that")

// Meters returns those of the clients' open connections.
func (s *Server) Meters() (meters []*traffic.Meter) {
	for _, c := range s.openConns() {
		if c.session.Meter != nil {
			meters = append(meters, c.session.Meter)
		}
	}
	return meters
}

// ListClients returns the clients' connections that match, without their Broker.
func (s *Server) ListClients(matches func(private.Connection) bool) []private.Connection {
	return s.visitClients(matches, func(*conn) bool { return true })
}

// CloseClients closes the clients' connections that match, other than that of the asker, and returns them. Requests that wait get no
// reply, as if the network had failed.
func (s *Server) CloseClients(matches func(private.Connection) bool, asker *Session) []private.Connection {
	return s.visitClients(matches, func(c *conn) bool {
		if &c.session == asker {
			return false
		}
		c.logClosing(errClosedOnRequest)
		c.closeNow()
		return true
	})
}

// visitClients returns the connections that match, and for which visit then returns true.
func (s *Server) visitClients(matches func(private.Connection) bool, visit func(*conn) bool) (visited []private.Connection) {
	for _, c := range s.openConns() {
		if c.session.Meter == nil || c.closed.Load() {
			continue
		}
		if described := c.describe(); matches(described) && visit(c) {
			visited = append(visited, described)
		}
	}
	return visited
}

// describe reads only what does not change, what is atomic and what the Meter guards, so any goroutine may call it.
func (c *conn) describe() private.Connection {
	client, totals := c.session.Meter.Describe()
	remote, _ := netip.ParseAddrPort(c.session.RemoteAddr.String())
	lastActive := max(time.Duration(c.lastActive.Load()), c.openedAt)
	now := c.server.now()
	return private.Connection{
		Client: client, Port: remote.Port(), Listener: c.session.Listener, TLS: c.session.Encrypted,
		AgeMs: (now - c.openedAt).Milliseconds(), IdleMs: (now - lastActive).Milliseconds(),
		Requests: totals.Requests, ReceivedBytes: totals.ReceivedBytes, SentBytes: totals.SentBytes,
		ThrottledMs: totals.Throttled.Milliseconds(),
	}
}

// Throttled returns how long the quota with that name has held connections back, summed over them.
func (s *Server) Throttled(quota string) time.Duration {
	return time.Duration(s.throttled[quota].Load())
}

// extendThrottle never shortens a wait. It counts only the time that it adds, since the waits of requests in flight together overlap.
func (c *conn) extendThrottle(now, until time.Duration, quota string) {
	added := until - max(now, time.Duration(c.throttledUntil.Load()))
	if added > 0 {
		c.throttledUntil.Store(int64(until))
		c.session.Meter.CountThrottle(added)
		c.server.throttled[quota].Add(int64(added))
	}
}
