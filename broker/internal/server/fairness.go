package server

import (
	"hash/maphash"
	"runtime"
	"time"
)

// Connections cost a client nothing, so whatever is shared evenly among them goes to the client that opens most. Memory is
// therefore shared among flows, and a connection that always has a further request waiting gives up the processor in turns.

// flow is the connections of one user at one address that have shown as much of themselves. Behind a proxy, or without logins, many
// clients have one user and address. The standing then keeps those that have finished their requests apart from those that only
// begin them.
type flow struct {
	// source is a hash of the user and the address.
	source   uint64
	standing int32
}

// The standings, of which a connection never loses one.
const (
	deliveredNothing int32 = iota
	deliveredRequest
	deliveredLargeRequest
	standings
)

func (c *conn) flow() flow { return flow{source: c.source.Load(), standing: c.standing.Load()} }

// noteSource is called whenever the session's principal has changed.
func (c *conn) noteSource() {
	c.source.Store(maphash.Comparable(c.server.sourceSeed, [...]string{c.session.Principal, c.session.ClientHost}))
}

// noteDelivered is called for each request that has arrived whole.
func (c *conn) noteDelivered(size int) {
	earned := deliveredRequest
	if size > readSize {
		earned = deliveredLargeRequest
	}
	if earned > c.standing.Load() {
		c.standing.Store(earned)
	}
}

// turnstile lets goroutines through no faster than the scheduler gets round to them. Only as many as it has slots are among the
// goroutines that wait for a processor, so the rest delay nobody. While a processor is idle, passing takes no time.
type turnstile chan struct{}

func (t turnstile) pass() {
	t <- struct{}{}
	runtime.Gosched()
	<-t
}

// newcomersPerCore is how many new connections begin in one round of the scheduler. A handshake or a first read takes up to a
// millisecond, so a flood of them would otherwise delay each step of every open connection.
const newcomersPerCore = 2

const (
	// A connection's turn ends once it has had both turnRequests and turnTime. The count is above what clients keep in flight
	// by default, so that a request which has merely waited behind a long poll ends no turn.
	turnRequests = 8
	turnTime     = 2 * time.Millisecond
)

// backlog is a run of requests, each of which had arrived before the last was dispatched.
type backlog struct {
	requests int
	// first and latest are when the run's first and its latest request were dispatched.
	first, latest time.Duration
}

// maybeYield ends the turn of a connection with a backlog. Go's scheduler would give each such connection 10 ms, so a few hundred
// of them would keep every other goroutine waiting for seconds.
func (c *conn) maybeYield() {
	b := &c.backlog
	if len(c.in.unread()) == 0 || c.session.Peer {
		b.requests = 0
		return
	}
	if b.requests == 0 {
		b.first = b.latest
	}
	b.requests++
	if b.requests < turnRequests || b.latest-b.first < turnTime {
		return
	}

	b.requests = 0
	c.countHeldInput()
	c.server.backlogged.pass()
}
