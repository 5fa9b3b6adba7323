package simnet

import (
	"net"
	"net/netip"
)

// listener implements net.Listener. As with a kernel's, a dial succeeds once its connection is queued, before Accept is called.
type listener struct {
	host   *Host
	port   uint16
	queue  []*conn // These are connected and await Accept.
	closed bool
	wake   chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	n := l.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for !l.closed && (l.host.paused || len(l.queue) == 0) {
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-l.wake:
		case <-changed:
		}
		n.mu.Lock()
	}

	if l.closed {
		return nil, opError("accept", net.ErrClosed)
	}
	if len(l.queue) == backlog {
		n.changedLocked() // Dials are waiting for room in the queue.
	}
	c := l.queue[0]
	l.queue = l.queue[1:]
	return c, nil
}

func (l *listener) Close() error {
	l.host.net.change(l.closeLocked)
	return nil
}

func (l *listener) closeLocked() {
	if l.closed {
		return
	}
	l.closed = true
	delete(l.host.listeners, l.port)
	for _, c := range l.queue {
		c.closeLocked()
	}
	l.queue = nil
}

func (l *listener) Addr() net.Addr {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(l.host.ip, l.port))
}
