package brokertest

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// port stays bound for the whole test, so that no other process can take it
// while its node is stopped. It passes connections to the running broker.
type port struct {
	net.Listener
	current atomic.Pointer[listener]
	done    sync.WaitGroup
}

func (n *Node) newPort() *port {
	n.c.t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		n.c.t.Fatalf("brokertest: %v", err)
	}
	p := &port{Listener: l}
	n.ports = append(n.ports, p)
	p.done.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			// HTTP stays reachable, so that a test can watch a node that is cut off.
			if p != n.httpPort {
				conn, err = n.links.track(conn)
			}
			if err == nil {
				p.pass(conn)
			}
		}
	})
	return p
}

func (p *port) pass(conn net.Conn) {
	if l := p.current.Load(); l != nil {
		select {
		case l.conns <- conn:
			return
		case <-l.closed:
		}
	}
	conn.Close()
}

func (p *port) close() {
	p.Close()
	p.done.Wait()
}

// listener is one broker's view of a port.
type listener struct {
	*port
	conns  chan net.Conn
	closed chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	if l.current.CompareAndSwap(l, nil) {
		close(l.closed)
	}
	return nil
}

func (n *Node) portAt(addr string) *port {
	for _, p := range n.ports {
		if p.Addr().String() == addr {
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
	l := &listener{port: p, conns: make(chan net.Conn), closed: make(chan struct{})}
	p.current.Store(l)
	return l, nil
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
