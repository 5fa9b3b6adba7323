package raftmeta

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

// Raft is safe only while no node forgets a vote or an entry, and an old copy of a whole data directory has forgotten
// both. Its own files agree with each other, so only its cluster can tell. There are three ways:
//   - Every node tells the voters how far it has got. The handshake refuses one that comes back with less.
//   - A sole voter may be a copy from before its cluster grew, and may have run on alone. It checks that it holds what
//     its peers have committed, and that none of them is the controller.
//   - A node compares what a leader sends with the last entry that it knows to be committed.

// observerReportSpacing keeps a large cluster's brokers from each reporting every change to every voter.
const observerReportSpacing = time.Second

var errDiverged = errors.New("this node's metadata log has diverged from its cluster's")

// stopForGood also records why, because the peer that knows better may be down at the next start.
func (n *Node) stopForGood(cause error) {
	if n.ctx.Err() == nil && n.stores.Set([]byte(raftstore.KeyRefusal), []byte(cause.Error())) == nil {
		n.fail(mustRejoin(cause))
	}
}

func mustRejoin(cause error) error {
	return fmt.Errorf("%w; run klamm cluster rejoin on its data directory, and start it again", cause)
}

// checkNotRefused fails if an earlier run has stopped for good.
func (n *Node) checkNotRefused() error {
	cause, err := raftstore.Lookup(n.stores, raftstore.KeyRefusal)
	if err != nil {
		return fmt.Errorf("read the metadata store: %w", err)
	}
	if cause != nil {
		return mustRejoin(errors.New(string(cause)))
	}
	return nil
}

// identityFor is what the node says of itself in a handshake with another.
func (n *Node) identityFor(other int32) peer.Identity {
	id, memo := n.identity(), n.memo.get()
	id.Term, id.LastIndex, id.Seen = n.raft.CurrentTerm(), n.raft.LastIndex(), memo.Peers[other]
	id.CommittedIndex, id.CommittedTerm = memo.Committed.Index, memo.Committed.Term
	return id
}

// stopIfForked stops a sole voter that lacks an entry which a peer has committed, before it can mislead that peer.
func (n *Node) stopIfForked(other peer.Identity) (stopped bool) {
	if other.CommittedIndex == 0 || !n.soleVoter() || slices.Contains(n.lost, string(serverOf(other).id())) {
		return false
	}
	if other.CommittedIndex <= n.raft.LastIndex() {
		var entry raft.Log
		if err := n.stores.GetLog(other.CommittedIndex, &entry); err != nil || entry.Term == other.CommittedTerm {
			return false
		}
		// From the time when this node had a leader, and was sent a snapshot, the log may keep entries that were never committed.
		if snapshots, err := n.stores.List(); err != nil || len(snapshots) > 0 && entry.Index <= snapshots[0].ConfigurationIndex {
			return false
		}
	}
	n.stopForGood(fmt.Errorf("%w: it makes this node the only voter, but lacks entry %d of term %d, which node %d has committed",
		peer.ErrOldCopy, other.CommittedIndex, other.CommittedTerm, other.NodeID))
	return true
}

// stopIfOldCopy acts on a handshake's error.
func (n *Node) stopIfOldCopy(err error) {
	if old, ok := errors.AsType[*peer.OldCopyError](err); ok && old.NodeID == n.self.NodeID {
		n.stopForGood(old)
	}
}

// reportProgress keeps one peer, while that is a voter, told of this node's term and of the last entry that it has
// applied. It is not the log's end, which a new leader may rightly cut back.
func (n *Node) reportProgress(ctx context.Context, to server) {
	var told position
	var toldTo [16]byte
	var retry backoff
	for {
		changed := n.changed.next()
		img, replaced := n.Images().Watch()
		now, link, voters := position{img.Index(), n.raft.CurrentTerm()}, n.peers.link(to), n.voters()
		if news := now != told || link.incarnation != toldTo; news && link.up && slices.Contains(voters, to) {
			attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
			// With Status, any release answers at once.
			resp, err := n.exchange(attempt, route{to, link.addr}, &request{Status: true, Progress: &now})
			cancel()
			noted := err == nil && resp.Retry == ""
			if noted {
				told, toldTo, retry = now, link.incarnation, 0
			}
			switch {
			case !noted:
				retry.wait(ctx, nil)
			case n.session.serving.Load() && !slices.Contains(voters, n.self):
				pause(ctx, nil, observerReportSpacing)
			}
		} else {
			select {
			case <-changed:
			case <-replaced:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// noteProgress takes a peer's report, unless another process is known to be that node: a duplicate must not make the
// original look like an old copy.
func (n *Node) noteProgress(from peer.Identity, p position) (noted bool) {
	m, isMember := n.member(from.NodeID)
	if link := n.peers.link(m.server); isMember && (m.server != serverOf(from) || link.up && link.incarnation != from.Incarnation) {
		return false
	}
	members := n.members()
	progress := peer.Progress{DirectoryID: from.DirectoryID, Incarnation: from.Incarnation, Term: p.Term, Index: p.Index}
	n.memo.notePeer(from.NodeID, progress, func(id int32) bool {
		return id == from.NodeID || slices.ContainsFunc(members, func(m member) bool { return m.NodeID == id })
	})
	return true
}

// askWhetherAnotherLeads asks each seed once. It cannot wait for those that are out of reach: a lone broker that is
// about to grow has the same flags, and so has one that was recovered.
func (n *Node) askWhetherAnotherLeads() {
	var asking sync.WaitGroup
	for _, s := range n.others() {
		asking.Go(func() { n.stopIfLedThrough(s) })
	}
	asking.Wait()
}

// stopIfLedThrough stops a sole voter if the peer is the controller, or names one. A controller answers only after it
// has made sure of its majority.
func (n *Node) stopIfLedThrough(s server) {
	ctx, cancel := context.WithTimeout(n.ctx, dialTimeout)
	defer cancel()
	resp, err := n.exchange(ctx, route{s, n.peers.resolve(s)}, &request{Quorum: true})
	if err == nil && resp.Leader != nil && resp.Leader.Server.NodeID != n.self.NodeID {
		resp, err = n.exchange(ctx, *resp.Leader, &request{Quorum: true})
	}
	// The voters that a recovery wrote off may well have a controller of their own.
	if err == nil && resp.Quorum != nil && len(n.lost) == 0 {
		n.stopForGood(errLedByAnother(resp.Quorum.LeaderID))
	}
}

func errLedByAnother(leader int32) error {
	return fmt.Errorf("%w: it makes this node the only voter, but node %d is the controller", peer.ErrOldCopy, leader)
}

// checkHistory fails if a request from a leader contradicts what this node has committed. Raft would either overwrite
// that in silence or, as dropApplied hides it, go on from a state that no other node has.
func (n *Node) checkHistory(command any) error {
	var header raft.RPCHeader
	var term uint64
	var theirs []position
	switch req := command.(type) {
	case *raft.AppendEntriesRequest:
		header, term, theirs = req.RPCHeader, req.Term, []position{{req.PrevLogEntry, req.PrevLogTerm}}
		for _, entry := range req.Entries {
			theirs = append(theirs, position{entry.Index, entry.Term})
		}
	case *raft.InstallSnapshotRequest:
		header, term, theirs = req.RPCHeader, req.Term, []position{{req.LastLogIndex, req.LastLogTerm}}
	default:
		return nil
	}
	leader, _ := parseServer(string(header.ID))
	// The term is read last, so that it is at least that in which the rest came to be so.
	committed, soleVoter := n.memo.get().Committed, n.soleVoter()
	if term < n.raft.CurrentTerm() {
		if soleVoter {
			n.stopIfLedThrough(leader) // before the answer deposes it
		}
		return context.Cause(n.ctx) // a deposed leader may lack committed entries
	}
	if soleVoter {
		return errLedByAnother(leader.NodeID) // only this node can have given another a vote
	}
	for _, p := range theirs {
		if !inOneLog(p, committed) {
			return fmt.Errorf("%w: it has committed entry %d in term %d, but node %d has entry %d in term %d",
				errDiverged, committed.Index, committed.Term, leader.NodeID, p.Index, p.Term)
		}
	}
	return nil
}

// inOneLog reports whether one log can hold both entries. Terms never fall along a log.
func inOneLog(a, b position) bool {
	if a.Index > b.Index {
		a, b = b, a
	}
	return a.Term == b.Term || a.Index < b.Index && a.Term < b.Term
}
