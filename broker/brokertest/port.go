package brokertest

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
)

// port is one address of a node. It stays bound for the whole test, so that the system gives it to no one else.
//
// It listens only while a broker does. To accept and close at once would not do for a stopped node: clients treat a refusal as a
// dead broker, but a connection that closes at once as a wrong TLS or SASL setting.
type port struct {
	addr        string
	placeholder int                      // This is the descriptor of the socket that keeps the port bound.
	conns       *connSet                 // It is nil for HTTP, so that a test can watch a node that is cut off.
	listener    atomic.Pointer[listener] // It is nil while no broker listens.

	mu        sync.Mutex   // It guards socket.
	socket    net.Listener // It is open while a broker listens and the node is not cut off.
	accepting sync.WaitGroup
}

func (n *Node) reservePorts() {
	n.cluster.t.Helper()
	n.clientPort = n.reservePort(&n.conns)
	n.httpPort = n.reservePort(nil)
	n.peerPort = n.reservePort(&n.conns)
}

func (n *Node) reservePort(conns *connSet) *port {
	n.cluster.t.Helper()
	fd, number, err := bindPlaceholder()
	if err != nil {
		n.cluster.t.Fatalf("brokertest: reserve a port: %v", err)
	}
	p := &port{addr: fmt.Sprint("127.0.0.1:", number), placeholder: fd, conns: conns}
	n.ports = append(n.ports, p)
	return p
}

// bindPlaceholder binds a socket that never listens to a free port. It takes the wildcard address, which both Linux and macOS
// let a loopback listener share under SO_REUSEADDR.
func bindPlaceholder() (fd, number int, err error) {
	// The lock keeps a child process from inheriting the socket before it is marked close-on-exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return 0, 0, err
	}
	syscall.CloseOnExec(fd)

	var bound syscall.Sockaddr
	err = syscall.Bind(fd, new(syscall.SockaddrInet4))
	if err == nil {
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
	p.listener.Store(l)
	return l, p.updateSocket()
}

// updateSocket opens or closes the socket after a broker has started or stopped listening, or a cut has begun or ended.
func (p *port) updateSocket() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	cutOff := p.conns != nil && p.conns.isCutOff()
	wanted := p.listener.Load() != nil && !cutOff

	switch {
	case wanted && p.socket == nil:
		socket, err := net.Listen("tcp", p.addr)
		if err != nil {
			return err
		}
		p.socket = socket
		p.accepting.Go(func() { p.accept(socket) })
	case !wanted && p.socket != nil:
		p.socket.Close()
		p.socket = nil
	}
	return nil
}

// accept runs until the socket is closed.
func (p *port) accept(socket net.Listener) {
	for {
		conn, err := socket.Accept()
		if err != nil {
			return
		}
		if p.conns != nil {
			conn, err = p.conns.add(conn)
		}
		if err == nil {
			p.passToBroker(conn)
		}
	}
}

// passToBroker closes the connection if the broker stops listening first.
func (p *port) passToBroker(conn net.Conn) {
	if l := p.listener.Load(); l != nil {
		select {
		case l.conns <- conn:
			return
		case <-l.closed:
		}
	}
	conn.Close()
}

// release gives the port back to the system. The broker must have stopped.
func (p *port) release() {
	p.accepting.Wait()
	_ = syscall.Close(p.placeholder)
}

// listener is the net.Listener that one run of a broker gets for a port. It stays open during a cut, while the socket is closed.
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
	if l.port.listener.CompareAndSwap(l, nil) {
		close(l.closed)
	}
	return l.port.updateSocket()
}
