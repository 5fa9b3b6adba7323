package simnet

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// conn is one end of a connection. It implements net.Conn, with the errors that a TCP socket would give.
type conn struct {
	host    *Host
	peer    *conn
	addr    netip.AddrPort
	in, out *pipe
	id      int  // Both ends have the same one.
	dialled bool // This end dialled, and the other accepted.

	closed bool // This end has been closed.
	reset  bool // The connection has been reset, which both ends notice at once.
}

// newPairLocked makes both ends and returns the one that dialled.
func newPairLocked(from, to *Host, addr netip.AddrPort) *conn {
	n := from.net
	n.lastConnID++
	up := &pipe{from: from, to: to, reader: newWaiter(), writer: newWaiter()}
	down := &pipe{from: to, to: from, reader: newWaiter(), writer: newWaiter()}
	local := netip.AddrPortFrom(from.ip, from.ephemeralPortLocked())
	client := &conn{host: from, addr: local, in: down, out: up, id: n.lastConnID, dialled: true}
	server := &conn{host: to, addr: addr, in: up, out: down, id: n.lastConnID, peer: client}
	client.peer = server
	from.conns[client], to.conns[server] = struct{}{}, struct{}{}
	return client
}

func (c *conn) Read(buf []byte) (int, error) {
	n, w := c.host.net, &c.in.reader
	w.inUse <- struct{}{}
	defer func() { <-w.inUse }()
	n.mu.Lock()
	defer n.mu.Unlock()

	for {
		now := time.Now()
		if err := c.checkUsableLocked(w, now); err != nil {
			return 0, opError("read", err)
		}
		if c.host.paused {
			c.parkPausedLocked(w)
			continue
		}

		got, next, err := c.in.receiveLocked(buf, now)
		switch {
		case got > 0 || len(buf) == 0:
			c.in.writer.wakeLocked() // There is room in the buffer again.
			return got, nil
		case errors.Is(err, io.EOF):
			return 0, io.EOF // Callers compare it with ==, so it is not wrapped.
		case err != nil:
			return 0, opError("read", err)
		}
		w.parkLocked(n, next)
	}
}

func (c *conn) Write(data []byte) (int, error) {
	n, w := c.host.net, &c.out.writer
	w.inUse <- struct{}{}
	defer func() { <-w.inUse }()
	heldBy := c.filter(data)
	n.mu.Lock()
	defer n.mu.Unlock()

	for sent := 0; ; {
		if err := c.checkUsableLocked(w, time.Now()); err != nil {
			return sent, opError("write", err)
		}
		if c.host.paused {
			c.parkPausedLocked(w)
			continue
		}
		if c.peerRebootedLocked() {
			c.resetLocked()
			continue
		}
		if c.peerClosedLocked() {
			return sent, opError("write", syscall.EPIPE)
		}

		if size := min(len(data)-sent, BufferBytes-c.out.bytes); size > 0 {
			c.out.sendLocked(chunk{data: bytes.Clone(data[sent : sent+size]), heldBy: heldBy})
			sent += size
		}
		if sent == len(data) {
			return sent, nil
		}
		// The buffer is full. If the peer has closed meanwhile, the write fails when news of that arrives.
		w.parkLocked(n, c.endOfStreamTimeLocked())
	}
}

// checkUsableLocked says why no I/O is possible. A paused process notices nothing.
func (c *conn) checkUsableLocked(w *waiter, now time.Time) error {
	switch {
	case c.closed:
		return net.ErrClosed
	case c.host.paused:
		return nil
	case c.reset:
		return syscall.ECONNRESET
	case w.expiredLocked(now):
		return os.ErrDeadlineExceeded
	}
	return nil
}

// parkPausedLocked is parkLocked with no timer, since a paused process does not notice its deadlines either.
func (c *conn) parkPausedLocked(w *waiter) {
	w.parked = true
	c.host.net.mu.Unlock()
	<-w.wake
	c.host.net.mu.Lock()
	w.parked = false
}

// endOfStreamTimeLocked is when the end of the peer's stream gets here; zero if it
// is not on its way.
func (c *conn) endOfStreamTimeLocked() time.Time {
	if len(c.in.chunks) == 0 {
		return time.Time{}
	}
	last := &c.in.chunks[len(c.in.chunks)-1]
	if last.err == nil || c.in.stoppedLocked(last) {
		return time.Time{}
	}
	return last.arrivesAt
}

func (c *conn) peerClosedLocked() bool {
	at := c.endOfStreamTimeLocked()
	return !at.IsZero() && !at.After(time.Now())
}

// peerRebootedLocked reports whether a machine that knows nothing of this connection now answers at the peer's address. It would
// answer the next write with a reset.
func (c *conn) peerRebootedLocked() bool {
	if !c.peer.host.off {
		return false
	}
	n := c.host.net
	h := n.hostAtLocked(c.peer.addr.Addr())
	return h != nil && !h.off && !n.isCutEitherWayLocked(c.host, h)
}

func (c *conn) Close() error {
	c.host.net.mu.Lock()
	defer c.host.net.mu.Unlock()
	if c.closed {
		return opError("close", net.ErrClosed)
	}
	c.closeLocked()
	return nil
}

func (c *conn) closeLocked() {
	c.closed = true
	delete(c.host.conns, c)
	c.out.sendLocked(chunk{err: io.EOF})
	c.wakeLocked()
	c.peer.wakeLocked()
}

func (c *conn) resetLocked() {
	for _, end := range []*conn{c, c.peer} {
		end.reset = true
		end.wakeLocked()
	}
}

func (c *conn) wakeLocked() {
	c.in.reader.wakeLocked()
	c.out.writer.wakeLocked()
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.addr) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer.addr) }

func (c *conn) SetDeadline(t time.Time) error {
	return c.setDeadline(t, &c.in.reader, &c.out.writer)
}
func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(t, &c.in.reader) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.out.writer) }

func (c *conn) setDeadline(t time.Time, waiters ...*waiter) error {
	c.host.net.mu.Lock()
	defer c.host.net.mu.Unlock()
	if c.closed {
		return opError("set", net.ErrClosed)
	}
	for _, w := range waiters {
		w.deadline = t
		w.wakeLocked()
	}
	return nil
}
