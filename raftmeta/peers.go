package raftmeta

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
)

const (
	dialTimeout       = 2 * time.Second
	maxClaims         = 4096
	refusalLogSpacing = 10 * time.Second
)

// peers knows where the other nodes are and whether they run, and holds the
// connections to them.
type peers struct {
	node *Node

	mu        sync.Mutex
	claims    map[server]peer.Identity // what each node said of itself when it last connected
	unapplied map[server]loggedAddr    // see loadAddresses
	links     map[server]*link
	conns     map[*trackedConn][16]byte // with the incarnation at the other end
	refusals  map[int32]error           // why a seed turned this node's last dial down
	logged    map[refusal]time.Time
}

type refusal struct {
	node   int32
	reason error
}

func newPeers(n *Node) *peers {
	return &peers{
		node: n, claims: map[server]peer.Identity{}, unapplied: map[server]loggedAddr{}, links: map[server]*link{},
		conns: map[*trackedConn][16]byte{}, refusals: map[int32]error{}, logged: map[refusal]time.Time{},
	}
}

// resolve returns the best address known. Every node dials every other, so one
// that has moved is found through its claim, whatever the flags say.
func (p *peers) resolve(s server) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[s]; l != nil && l.up {
		return l.addr
	}
	img, registered := p.node.Images().Current(), ""
	if logged := p.unapplied[s]; logged.index > img.Index() {
		registered = logged.addr
	} else if b := img.Broker(s.NodeID); b != nil {
		registered = b.PeerAddr
	}
	return cmp.Or(p.claims[s].Addr, p.node.cfg.seedAddr(s.NodeID), registered)
}

func (p *peers) claim(from peer.Identity) {
	s := serverOf(from)
	// The rest changes with every connection.
	from = peer.Identity{
		ClusterID: from.ClusterID, NodeID: from.NodeID, DirectoryID: from.DirectoryID, Incarnation: from.Incarnation, Addr: from.Addr,
	}
	p.mu.Lock()
	news := p.claims[s] != from
	if len(p.claims) == maxClaims {
		clear(p.claims)
	}
	p.claims[s] = from
	var outlived net.Conn
	if l := p.links[s]; l != nil && l.up && l.addr == from.Addr && l.incarnation != from.Incarnation {
		outlived = l.conn // a power cut left it open
	}
	p.mu.Unlock()
	if outlived != nil {
		outlived.Close()
	}
	if news {
		p.node.changed.fire()
	}
}

// dial opens an authenticated connection, and returns who answered.
func (p *peers) dial(ctx context.Context, to server, addr string, channel peer.Channel) (net.Conn, peer.Identity, error) {
	n := p.node
	if addr == "" {
		return nil, peer.Identity{}, fmt.Errorf("no address is known for node %d", to.NodeID)
	}
	if n.ctx.Err() != nil {
		return nil, peer.Identity{}, context.Cause(n.ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var answered peer.Identity
	conn, err := n.cfg.Dial(ctx, addr)
	if err == nil {
		answered, err = peer.Greet(ctx, conn, n.cfg.Secret, n.identityFor(to.NodeID), peer.Target(to), channel)
	}
	if err == nil && n.stopIfForked(answered) {
		conn.Close()
		err = peer.ErrOldCopy
	}
	if err != nil {
		conn, err = nil, fmt.Errorf("node %d at %s: %w", to.NodeID, addr, err)
	}
	p.judge(to, err)
	return conn, answered, err
}

// judge reports a refusal, and stops this node if it is the one at fault.
// Of two nodes that disagree either may be wrong, so it takes a majority of the
// seeds to tell. Of two with one ID, the cluster pointed at the other.
func (p *peers) judge(to server, err error) {
	n := p.node
	if peer.IsRefusal(err) && p.worthLogging(to.NodeID, err) {
		n.log.Warn().Err(err).Msg("a peer refused the connection")
	}
	n.stopIfOldCopy(err)
	p.mu.Lock()
	if n.cfg.seedAddr(to.NodeID) != "" && (errors.Is(err, peer.ErrSecret) || errors.Is(err, peer.ErrCluster)) {
		p.refusals[to.NodeID] = err
	} else {
		delete(p.refusals, to.NodeID)
	}
	refusals := len(p.refusals)
	p.mu.Unlock()
	switch {
	case err != nil && refusals > len(n.cfg.Peers)/2:
		n.fail(fmt.Errorf("refused by %d of the %d nodes in --peers: %w", refusals, len(n.cfg.Peers), err))
	case errors.Is(err, peer.ErrDuplicate) && to.NodeID == n.self.NodeID:
		n.fail(err)
	}
}

// worthLogging spaces out the reports of a refusal, which comes at every retry.
func (p *peers) worthLogging(node int32, err error) bool {
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		err = cause
	}
	key := refusal{node, err}
	p.mu.Lock()
	defer p.mu.Unlock()
	if last, ok := p.logged[key]; ok && time.Since(last) < refusalLogSpacing {
		return false
	}
	p.logged[key] = time.Now()
	return true
}

// trackedConn is closed when the node stops or its link to the other side breaks.
type trackedConn struct {
	net.Conn
	peers *peers
	stop  func() bool
}

func (p *peers) track(with peer.Identity, conn net.Conn) net.Conn {
	c := &trackedConn{Conn: conn, peers: p, stop: context.AfterFunc(p.node.ctx, func() { conn.Close() })}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[c] = with.Incarnation
	return c
}

// Write checks for itself that the node has not failed, so that no vote can
// leave between a failed write to disk and the closing of the connections.
func (c *trackedConn) Write(b []byte) (int, error) {
	if c.peers.node.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(b)
}

func (c *trackedConn) Close() error {
	c.stop()
	c.peers.mu.Lock()
	delete(c.peers.conns, c)
	c.peers.mu.Unlock()
	return c.Conn.Close()
}

// hangUp closes the connections with one process, which would otherwise each
// have to time out. Those of its successor stay.
func (p *peers) hangUp(incarnation [16]byte) {
	var conns []net.Conn
	p.mu.Lock()
	for c, with := range p.conns {
		if with == incarnation {
			conns = append(conns, c)
		}
	}
	p.mu.Unlock()
	for _, c := range conns {
		c.Close()
	}
}
