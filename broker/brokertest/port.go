package brokertest

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
)

// port stays bound for the whole test, so that the system gives it to no one
// else. It listens only while a broker does: clients treat a refusal as a dead
// broker, and a connection that closes at once as a wrong TLS or SASL setting.
type port struct {
	addr        string
	placeholder int
	links       *links // nil for HTTP, so that a test can watch a node that is cut off
	current     atomic.Pointer[listener]

	mu     sync.Mutex
	socket net.Listener
	done   sync.WaitGroup
}

func (n *Node) newPort(links *links) *port {
	n.c.t.Helper()
	fd, number, err := reserve()
	if err != nil {
		n.c.t.Fatalf("brokertest: reserve a port: %v", err)
	}
	p := &port{addr: fmt.Sprint("127.0.0.1:", number), placeholder: fd, links: links}
	n.ports = append(n.ports, p)
	return p
}

// reserve binds a socket that never listens. It takes the wildcard address, which
// both Linux and macOS let a loopback listener share under SO_REUSEADDR.
func reserve() (fd, number int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0); err != nil {
		return 0, 0, err
	}
	syscall.CloseOnExec(fd)
	var bound syscall.Sockaddr
	if err = syscall.Bind(fd, new(syscall.SockaddrInet4)); err == nil {
		err = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	if err == nil {
		bound, err = syscall.Getsockname(fd)
	}
	if err != nil {
		_ = syscall.Close(fd)
		return 0, 0, err
	}
	return fd, bound.(*syscall.SockaddrInet4).Port, nil
}

func (p *port) listen() (net.Listener, error) {
	l := &listener{port: p, conns: make(chan net.Conn), closed: make(chan struct{})}
	p.current.Store(l)
	return l, p.update()
}

// update opens or closes the socket to match the broker and its links.
func (p *port) update() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := p.current.Load() != nil && (p.links == nil || !p.links.isCut())
	switch {
	case wanted && p.socket == nil:
		socket, err := net.Listen("tcp", p.addr)
		if err != nil {
			return err
		}
		p.socket = socket
		p.done.Go(func() { p.accept(socket) })
	case !wanted && p.socket != nil:
		p.socket.Close()
		p.socket = nil
	}
	return nil
}

func (p *port) accept(socket net.Listener) {
	for {
		conn, err := socket.Accept()
		if err != nil {
			return
		}
		if p.links != nil {
			conn, err = p.links.track(conn)
		}
		if err == nil {
			p.pass(conn)
		}
	}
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

// release follows the broker's end.
func (p *port) release() {
	p.done.Wait()
	_ = syscall.Close(p.placeholder)
}

// listener is one broker's view of a port. It outlasts a cut.
type listener struct {
	port   *port
	conns  chan net.Conn
	closed chan struct{}
}

func (l *listener) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(l.port.addr))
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
	if l.port.current.CompareAndSwap(l, nil) {
		close(l.closed)
	}
	return l.port.update()
}
