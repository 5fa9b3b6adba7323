package brokertest

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
)

// portAt returns nil if the address is not one of the node's.
func (n *Node) portAt(addr string) *port {
	for _, p := range n.ports {
		if p.addr == addr {
			return p
		}
	}
	return nil
}

// listen is the broker's net.Listen. An address that the test chose itself gets an ordinary socket.
func (n *Node) listen(addr string) (net.Listener, error) {
	p := n.portAt(addr)
	if p == nil {
		return net.Listen("tcp", addr)
	}
	return p.listen()
}

// dial is the broker's net.Dial. It fails as a real network would, because brokers tell the errors apart: they take a refusal
// as proof that a peer is dead, and anything else as silence.
func (n *Node) dial(ctx context.Context, addr string) (net.Conn, error) {
	for _, target := range n.cluster.nodes {
		p := target.portAt(addr)
		if p == nil {
			continue
		}
		if n.conns.isCutOff() || target.conns.isCutOff() {
			return nil, syscall.EHOSTUNREACH
		}
		if p.listener.Load() == nil {
			return nil, syscall.ECONNREFUSED
		}
	}

	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return n.conns.add(conn)
}

// connSet is a node's open connections, both dialed and accepted.
type connSet struct {
	mu     sync.Mutex // It guards the fields below.
	cutOff bool
	open   map[*trackedConn]struct{}
}

// trackedConn leaves its set when it is closed. It embeds *net.TCPConn, and not net.Conn, so that the broker can still use sendfile.
type trackedConn struct {
	*net.TCPConn
	set *connSet
}

// add closes the connection if the node was cut off while it was being made.
func (s *connSet) add(conn net.Conn) (net.Conn, error) {
	tracked := &trackedConn{TCPConn: conn.(*net.TCPConn), set: s}

	s.mu.Lock()
	cutOff := s.cutOff
	if s.open == nil {
		s.open = make(map[*trackedConn]struct{})
	}
	s.open[tracked] = struct{}{}
	s.mu.Unlock()

	if cutOff {
		tracked.Close()
		return nil, syscall.EHOSTUNREACH
	}
	return tracked, nil
}

func (c *trackedConn) Close() error {
	c.set.mu.Lock()
	delete(c.set.open, c)
	c.set.mu.Unlock()
	return c.TCPConn.Close()
}

func (s *connSet) isCutOff() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cutOff
}

// setCutOff also closes every connection when a cut begins.
func (s *connSet) setCutOff(cutOff bool) {
	s.mu.Lock()
	s.cutOff = cutOff
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()

	if cutOff {
		for _, conn := range open {
			conn.Close()
		}
	}
}
