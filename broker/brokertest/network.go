package brokertest

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
)

func (n *Node) portAt(addr string) *port {
	for _, p := range n.ports {
		if p.addr == addr {
			return p
		}
	}
	return nil
}

func (n *Node) listen(addr string) (net.Listener, error) {
	p := n.portAt(addr)
	if p == nil {
		return net.Listen("tcp", addr)
	}
	return p.listen()
}

// dial fails as the network would: brokers take a refusal as proof that a peer
// is dead, and anything else as silence.
func (n *Node) dial(ctx context.Context, addr string) (net.Conn, error) {
	for _, other := range n.c.nodes {
		switch p := other.portAt(addr); {
		case p == nil:
		case n.links.isCut() || other.links.isCut():
			return nil, syscall.EHOSTUNREACH
		case p.current.Load() == nil:
			return nil, syscall.ECONNREFUSED
		}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return n.links.track(conn)
}

// links are a node's open connections.
type links struct {
	mu   sync.Mutex
	down bool
	open map[*link]struct{}
}

type link struct {
	*net.TCPConn
	links *links
}

func (s *links) track(conn net.Conn) (net.Conn, error) {
	l := &link{TCPConn: conn.(*net.TCPConn), links: s}
	s.mu.Lock()
	down := s.down
	if s.open == nil {
		s.open = make(map[*link]struct{})
	}
	s.open[l] = struct{}{}
	s.mu.Unlock()
	if down {
		l.Close()
		return nil, syscall.EHOSTUNREACH
	}
	return l, nil
}

func (l *link) Close() error {
	l.links.mu.Lock()
	delete(l.links.open, l)
	l.links.mu.Unlock()
	return l.TCPConn.Close()
}

func (s *links) isCut() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.down
}

func (s *links) cut(down bool) {
	s.mu.Lock()
	s.down = down
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	if down {
		for _, l := range open {
			l.Close()
		}
	}
}
