package rpc

import (
	"context"
	"net"
	"sync"
)

// maxIdleConns is how many control connections to one server are kept between requests.
const maxIdleConns = 4

// trackedConn is a connection that is closed when the node stops, or when the process at its other end falls silent.
type trackedConn struct {
	net.Conn
	peers   *Peers
	unwatch func() bool // It cancels the close that is due when the node stops.
}

func (p *Peers) track(incarnation [16]byte, conn net.Conn) net.Conn {
	tracked := &trackedConn{Conn: conn, peers: p, unwatch: context.AfterFunc(p.ctx, func() { conn.Close() })}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[tracked] = incarnation
	return tracked
}

// Write checks for itself that the node has not stopped. The connections are closed a moment after a write to the disk has
// failed, and in that moment a vote that was never stored could otherwise leave.
func (c *trackedConn) Write(data []byte) (int, error) {
	if c.peers.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(data)
}

func (c *trackedConn) Close() error {
	c.unwatch()
	c.peers.mu.Lock()
	delete(c.peers.conns, c)
	c.peers.mu.Unlock()
	return c.Conn.Close()
}

// Pipe returns the two ends of a connection from this node to itself. Both are closed when the node stops.
func (p *Peers) Pipe() (dialed, accepted net.Conn) {
	dialed, accepted = net.Pipe()
	return p.track(p.cfg.Incarnation, dialed), p.track(p.cfg.Incarnation, accepted)
}

// HangUp closes the tracked connections with one process, each of which would otherwise have to time out by itself. Those
// with a later process of the same node stay open.
func (p *Peers) HangUp(incarnation [16]byte) {
	var conns []net.Conn
	p.mu.Lock()
	for conn, otherEnd := range p.conns {
		if otherEnd == incarnation {
			conns = append(conns, conn)
		}
	}
	p.mu.Unlock()

	for _, conn := range conns {
		conn.Close()
	}
}

// connPool keeps control connections between requests. The zero value is ready to use.
type connPool struct {
	mu    sync.Mutex
	conns map[Server][]net.Conn
}

// take returns an idle connection to the server, or nil.
func (p *connPool) take(s Server) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.conns[s]
	if len(conns) == 0 {
		return nil
	}
	p.conns[s] = conns[:len(conns)-1]
	return conns[len(conns)-1]
}

// put reports whether the pool had room for the connection.
func (p *connPool) put(s Server, conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.conns[s]) == maxIdleConns {
		return false
	}
	if p.conns == nil {
		p.conns = map[Server][]net.Conn{}
	}
	p.conns[s] = append(p.conns[s], conn)
	return true
}
