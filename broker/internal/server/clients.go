package server

import (
	"errors"
	"net/netip"
	"sync/atomic"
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

// throttleTimes sums up how long quotas have held connections back, in nanoseconds.
type throttleTimes struct{ produce, fetch atomic.Int64 }

// Throttled returns how long quotas have held producers and consumers back, summed over their connections.
func (s *Server) Throttled() (produce, fetch time.Duration) {
	return time.Duration(s.throttled.produce.Load()), time.Duration(s.throttled.fetch.Load())
}

// countThrottle is called before throttledUntil moves to until. It counts only the time that this adds, since the waits of requests
// in flight together overlap.
func (c *conn) countThrottle(now, until time.Duration, produce bool) {
	added := max(0, until-max(now, time.Duration(c.throttledUntil.Load())))
	c.session.Meter.CountThrottle(added)
	if produce {
		c.server.throttled.produce.Add(int64(added))
	} else {
		c.server.throttled.fetch.Add(int64(added))
	}
}
