package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/peer"
)

const (
	// DialTimeout bounds a dial together with its handshake.
	DialTimeout = 2 * time.Second
	// refusalLogSpacing is how often one node's refusal for one reason is logged.
	refusalLogSpacing = 10 * time.Second

	// MinBackoff and MaxBackoff bound the pause between two attempts to reach another node.
	MinBackoff = 2 * time.Millisecond
	MaxBackoff = 250 * time.Millisecond
)

// NewBackoff returns the back-off of a loop that tries to reach another node.
func NewBackoff() retry.Backoff { return retry.Backoff{Min: MinBackoff, Max: MaxBackoff} }

// Dial opens an authenticated connection, and returns who answered. The caller must close it, even after the node stops.
func (p *Peers) Dial(ctx context.Context, to Route, channel peer.Channel) (net.Conn, peer.Identity, error) {
	nodeID := to.Server.NodeID
	if to.Addr == "" {
		return nil, peer.Identity{}, fmt.Errorf("no address is known for node %d", nodeID)
	}
	if p.ctx.Err() != nil {
		return nil, peer.Identity{}, context.Cause(p.ctx)
	}

	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	var answered peer.Identity
	conn, err := p.cfg.Dial(ctx, to.Addr)
	if err == nil {
		answered, err = peer.Greet(ctx, conn, p.cfg.Secret, p.identityFor(nodeID), peer.Target(to.Server), channel)
	}
	if err == nil && p.gatekeeper.StopIfForked(answered) {
		conn.Close()
		err = peer.ErrOldCopy
	}
	if err != nil {
		conn = nil
		err = fmt.Errorf("node %d at %s: %w", nodeID, to.Addr, err)
	}

	p.noteDialResult(nodeID, err)
	return conn, answered, err
}

// DialTracked is Dial for a connection that is closed when the node stops, or when HangUp is called for the other end.
func (p *Peers) DialTracked(ctx context.Context, to Route, channel peer.Channel) (net.Conn, error) {
	conn, answered, err := p.Dial(ctx, to, channel)
	if err != nil {
		return nil, err
	}
	return p.track(answered.Incarnation, conn), nil
}

// noteDialResult logs a refusal, and stops this node if it is the one at fault.
//
// Of two nodes with different secrets or clusters either may be wrong, so it takes a majority of the seeds to tell. If this
// node dialed its own ID and another process answered, the cluster knows that other one by the ID, so this one gives way.
func (p *Peers) noteDialResult(nodeID int32, err error) {
	if peer.IsRefusal(err) && p.shouldLog(nodeID, err) {
		p.cfg.Log.Warn().Err(err).Msg("a peer refused the connection")
	}
	p.gatekeeper.StopIfOldCopy(err)

	mismatch := errors.Is(err, peer.ErrSecret) || errors.Is(err, peer.ErrCluster)
	p.mu.Lock()
	if mismatch && p.cfg.Seeds.Contains(nodeID) {
		p.refusals[nodeID] = err
	} else {
		delete(p.refusals, nodeID)
	}
	refusals := len(p.refusals)
	p.mu.Unlock()

	switch seeds := len(p.cfg.Seeds); {
	case err != nil && refusals > seeds/2:
		p.cfg.Fail(fmt.Errorf("refused by %d of the %d nodes in --peers: %w", refusals, seeds, err))
	case errors.Is(err, peer.ErrDuplicate) && nodeID == p.cfg.Self.NodeID:
		p.cfg.Fail(err)
	}
}

// refusal is one kind of line in the log. Its reason is a sentinel error, so there are few for each node.
type refusal struct {
	nodeID int32
	reason error
}

// shouldLog spaces out the reports of a refusal, which comes again at every retry.
func (p *Peers) shouldLog(nodeID int32, err error) bool {
	key := refusal{nodeID: nodeID}
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		key.reason = cause
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if last, ok := p.loggedAt[key]; ok && time.Since(last) < refusalLogSpacing {
		return false
	}
	p.loggedAt[key] = time.Now()
	return true
}
