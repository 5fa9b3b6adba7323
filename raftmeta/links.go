package raftmeta

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
)

const (
	pingInterval = 250 * time.Millisecond
	pingTimeout  = 2 * time.Second
	// minHold is how long a connection must last to reset the back-off.
	minHold = 2 * minBackoff
)

// link is what a connection kept open to another node has shown. The node is
// known to be dead once that connection has closed and a redial is refused or
// is answered by another process. Silence alone proves nothing.
type link struct {
	up          bool
	conn        net.Conn
	addr        string   // where it last answered
	incarnation [16]byte // who did
	heard       time.Time

	dead   [16]byte // the last incarnation known to have ended
	diedAt time.Time
}

// down reports whether the last process seen there is known to have ended.
func (l link) down() bool { return !l.diedAt.IsZero() && l.dead == l.incarnation }

// link returns a copy, which is zero for a server that is not watched.
func (p *peers) link(s server) link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[s]; l != nil {
		return *l
	}
	return link{}
}

// run keeps one watcher for each other member, and for each seed that is not
// a member: it may belong to another cluster, and nobody else would notice.
func (p *peers) run() {
	n := p.node
	watchers := map[server]context.CancelFunc{}
	for {
		changed := n.changed.next()
		wanted := map[server]bool{}
		for _, s := range n.others() {
			wanted[s] = true
			if watchers[s] == nil {
				ctx, cancel := context.WithCancel(n.ctx)
				watchers[s] = cancel
				n.wg.Go(func() { p.watch(ctx, s) })
				n.wg.Go(func() { n.reportProgress(ctx, s) })
			}
		}
		for s, cancel := range watchers {
			if !wanted[s] {
				cancel()
				delete(watchers, s)
			}
		}
		// Raft takes the members from a snapshot without telling anyone.
		if !pause(n.ctx, changed, time.Second) {
			return
		}
	}
}

// others returns the other members, and the seeds that are not among them.
func (n *Node) others() []server {
	var others []server
	seen := map[int32]bool{n.self.NodeID: true}
	for _, m := range n.members() {
		if m.NodeID != n.self.NodeID {
			others, seen[m.NodeID] = append(others, m.server), true
		}
	}
	for _, seed := range n.cfg.Peers {
		if !seen[seed.ID] {
			others = append(others, server{NodeID: seed.ID})
		}
	}
	return others
}

func (p *peers) watch(ctx context.Context, s server) {
	l := &link{}
	p.update(func() { p.links[s] = l })
	defer p.update(func() {
		if p.links[s] == l {
			delete(p.links, s)
		}
	})
	var retry backoff
	for {
		changed := p.node.changed.next()
		addr := p.resolve(s)
		conn, answered, err := p.dial(ctx, s, addr, peer.Probe)
		if l.addr != "" && !l.down() && (err == nil && answered.Incarnation != l.incarnation || addr == l.addr && vacated(err)) {
			p.update(func() { l.dead, l.diedAt = l.incarnation, time.Now() })
			p.node.log.Info().Int32("peer", s.NodeID).Msg("a peer has stopped")
			p.node.wg.Go(func() { p.node.succeed(s) })
		}
		if err == nil {
			began := time.Now()
			p.hold(ctx, l, conn, addr, answered)
			if changed = nil; time.Since(began) > minHold {
				retry = 0
			}
		}
		if !retry.wait(ctx, changed) {
			return
		}
	}
}

// vacated reports whether a dial's error shows that the process last seen at the address has left it.
func vacated(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || peer.IsRefusal(err)
}

// hold keeps the link up until the connection closes or falls silent.
func (p *peers) hold(ctx context.Context, l *link, conn net.Conn, addr string, answered peer.Identity) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	p.update(func() {
		l.up, l.conn, l.addr, l.incarnation, l.heard = true, conn, addr, answered.Incarnation, time.Now()
		if l.down() { // something between the two refused, not the peer
			l.dead, l.diedAt = [16]byte{}, time.Time{}
		}
	})
	for ping(conn) {
		p.mu.Lock()
		l.heard = time.Now()
		p.mu.Unlock()
	}
	if ctx.Err() == nil {
		p.hangUp(answered.Incarnation)
	}
	p.update(func() { l.up, l.conn = false, nil })
}

// ping waits out the interval in a read, so as to see a close at once, and then has a byte echoed.
func ping(conn net.Conn) bool {
	var b [1]byte
	if conn.SetDeadline(time.Now().Add(pingInterval)) != nil {
		return false
	}
	_, err := conn.Read(b[:])
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		return false
	}
	if conn.SetDeadline(time.Now().Add(pingTimeout)) != nil {
		return false
	}
	if _, err = conn.Write(b[:]); err == nil {
		_, err = io.ReadFull(conn, b[:])
	}
	return err == nil
}

func (p *peers) update(change func()) {
	p.mu.Lock()
	change()
	p.mu.Unlock()
	p.node.changed.fire()
}
