package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// OldCopyGuard stops a node that was started on an old copy of its data directory.
//
// Raft is safe only while no node forgets a vote or an entry, and an old copy has forgotten both. Its own files agree with
// each other, so only its cluster can tell. There are three ways:
//   - Every node tells the voters how far it has got (progress_report.go). The handshake refuses one that comes back with less.
//   - A sole voter may be a copy from before its cluster grew, and may have run on alone. It checks that it holds what its
//     peers have committed, and that none of them is the controller.
//   - A node compares what a leader sends with the last entry that it knows to be committed.
type OldCopyGuard struct {
	identity *Identity
	quorum   *quorum.Quorum
	peers    *rpc.Peers
}

// NewOldCopyGuard returns the guard, which is the rpc.Gatekeeper of the node's handshakes.
func NewOldCopyGuard(identity *Identity, q *quorum.Quorum, peers *rpc.Peers) *OldCopyGuard {
	return &OldCopyGuard{identity: identity, quorum: q, peers: peers}
}

// WithProgress implements rpc.Gatekeeper.
func (g *OldCopyGuard) WithProgress(self peer.Identity, other int32) peer.Identity {
	committed := g.quorum.Committed()
	self.CommittedIndex = committed.Index
	self.CommittedTerm = committed.Term
	self.Seen = g.quorum.PeerProgress(other)
	self.Term = g.quorum.Term()
	self.LastIndex = g.quorum.LastIndex()
	return self
}

// GivenUpAsLost implements rpc.Gatekeeper.
func (g *OldCopyGuard) GivenUpAsLost(s rpc.Server) bool {
	return len(g.identity.lost) > 0 && slices.Contains(g.identity.lost, s.Name())
}

// StopIfOldCopy implements rpc.Gatekeeper. Both sides of a handshake get the same error, and only the old copy stops.
func (g *OldCopyGuard) StopIfOldCopy(err error) {
	if oldCopy, ok := errors.AsType[*peer.OldCopyError](err); ok && oldCopy.NodeID == g.peers.Self().NodeID {
		g.identity.StopForGood(oldCopy)
	}
}

// StopIfForked implements rpc.Gatekeeper. It stops a sole voter that lacks an entry which a peer has committed, before it can
// mislead that peer. A peer that a recovery has given up may rightly have committed more.
func (g *OldCopyGuard) StopIfForked(other peer.Identity) (stopped bool) {
	if other.CommittedIndex == 0 || !g.quorum.SoleVoter() || g.GivenUpAsLost(rpc.ServerOf(other)) {
		return false
	}
	if !g.surelyLacks(rpc.Position{Index: other.CommittedIndex, Term: other.CommittedTerm}) {
		return false
	}
	g.identity.StopForGood(fmt.Errorf("%w: it makes this node the only voter, but lacks entry %d of term %d, which node %d has committed",
		peer.ErrOldCopy, other.CommittedIndex, other.CommittedTerm, other.NodeID))
	return true
}

// surelyLacks reports whether this node's history does not hold the entry. It reports false where it can no longer tell.
func (g *OldCopyGuard) surelyLacks(wanted rpc.Position) bool {
	if wanted.Index > g.quorum.LastIndex() {
		return true
	}
	stores := g.identity.cfg.Stores
	var entry raft.Log
	if err := stores.GetLog(wanted.Index, &entry); err != nil || entry.Term == wanted.Term {
		return false
	}

	// A follower that is sent a snapshot may keep entries below it that were never committed. So a mismatch proves nothing
	// if it dates from before the change of members that made this node the sole voter.
	snapshots, err := stores.List()
	mayBeLeftOver := len(snapshots) > 0 && entry.Index <= snapshots[0].ConfigurationIndex
	return err == nil && !mayBeLeftOver
}

// stopIfAnotherLeads has a sole voter ask each of its peers once, before it elects itself. It cannot wait for those that are
// out of reach: a lone broker that is about to grow has the same flags, and so has one that was recovered.
func (g *OldCopyGuard) stopIfAnotherLeads() {
	if !g.quorum.SoleVoter() {
		return
	}
	var asking sync.WaitGroup
	for _, other := range g.quorum.Others() {
		asking.Go(func() { g.stopIfPeerHasController(other) })
	}
	asking.Wait()
}

// stopIfPeerHasController stops a sole voter if the peer is the controller, or names one. A controller answers only after it
// has made sure of its majority, so a deposed one cannot stop this node.
func (g *OldCopyGuard) stopIfPeerHasController(other rpc.Server) {
	ctx, cancel := context.WithTimeout(g.identity.ctx, rpc.DialTimeout)
	defer cancel()
	resp, err := g.peers.Exchange(ctx, g.peers.Resolve(other), &rpc.Request{Quorum: true})
	if err == nil && resp.Leader != nil && resp.Leader.Server.NodeID != g.peers.Self().NodeID {
		resp, err = g.peers.Exchange(ctx, *resp.Leader, &rpc.Request{Quorum: true})
	}

	// After a recovery, the voters that were given up may well have a controller of their own.
	recovered := len(g.identity.lost) > 0
	if err == nil && resp.Quorum != nil && !recovered {
		g.identity.StopForGood(errLedByAnother(resp.Quorum.LeaderID))
	}
}

func errLedByAnother(leaderID int32) error {
	return fmt.Errorf("%w: it makes this node the only voter, but node %d is the controller", peer.ErrOldCopy, leaderID)
}

// CheckLeader fails if a request from a leader contradicts what this node has committed. Raft would either overwrite that in
// silence, or go on from a state that no other node has.
func (g *OldCopyGuard) CheckLeader(claim quorum.LeaderClaim) error {
	// The term is read last, so that it is at least that in which the other two came to be so.
	committed := g.quorum.Committed()
	soleVoter := g.quorum.SoleVoter()
	if claim.Term < g.quorum.Term() {
		// A deposed leader may rightly lack committed entries. But a copy that has run alone can have the higher term, and
		// must find that out before its answer deposes the true controller.
		if soleVoter {
			g.stopIfPeerHasController(claim.Leader)
		}
		return context.Cause(g.identity.ctx)
	}

	if soleVoter {
		return errLedByAnother(claim.Leader.NodeID) // Only this node can have given another a vote, and it has forgotten that.
	}
	for _, theirs := range claim.Entries {
		if !inOneLog(theirs, committed) {
			return fmt.Errorf("%w: it has committed entry %d in term %d, but node %d has entry %d in term %d",
				quorum.ErrDiverged, committed.Index, committed.Term, claim.Leader.NodeID, theirs.Index, theirs.Term)
		}
	}
	return nil
}

// inOneLog reports whether one log can hold both entries. An index has one term, and terms never fall along a log.
func inOneLog(a, b rpc.Position) bool {
	if a.Index > b.Index {
		a, b = b, a
	}
	return a.Term == b.Term || a.Index < b.Index && a.Term < b.Term
}
