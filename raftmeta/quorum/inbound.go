package quorum

import (
	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// LeaderClaim is what a request from a leader says of that leader's log.
type LeaderClaim struct {
	Leader  rpc.Server
	Term    uint64
	Entries []rpc.Position // The leader's log holds these.
}

// ServeRaft hands the other nodes' requests to Raft, until the node stops. Each request from a leader first goes to check,
// whose error stops the node for good before Raft can act on the request.
func (q *Quorum) ServeRaft(check func(LeaderClaim) error) {
	for {
		var request raft.RPC
		select {
		case request = <-q.transport.NetworkTransport.Consumer():
		case <-q.ctx.Done():
			return
		}

		if claim, ok := leaderClaimOf(request.Command); ok {
			if err := check(claim); err != nil {
				q.cfg.StopForGood(err)
				return
			}
		}
		q.ignoreMembership(request.Command)
		if req, ok := request.Command.(*raft.AppendEntriesRequest); ok {
			dropApplied(req, q.raft.AppliedIndex())
		}

		select {
		case q.transport.checked <- request:
		case <-q.ctx.Done():
			return
		}
	}
}

// leaderClaimOf reports false for a request that does not come from a leader.
func leaderClaimOf(command any) (claim LeaderClaim, ok bool) {
	var header raft.RPCHeader
	switch req := command.(type) {
	case *raft.AppendEntriesRequest:
		header = req.RPCHeader
		claim = LeaderClaim{Term: req.Term, Entries: []rpc.Position{{Index: req.PrevLogEntry, Term: req.PrevLogTerm}}}
		for _, entry := range req.Entries {
			claim.Entries = append(claim.Entries, rpc.Position{Index: entry.Index, Term: entry.Term})
		}
	case *raft.InstallSnapshotRequest:
		header = req.RPCHeader
		claim = LeaderClaim{Term: req.Term, Entries: []rpc.Position{{Index: req.LastLogIndex, Term: req.LastLogTerm}}}
	default:
		return claim, false
	}
	claim.Leader, _ = rpc.ParseServer(string(header.ID))
	return claim, true
}

// ignoreMembership makes Raft judge a candidate by its term and log alone, as section 4.1 of Ongaro's thesis requires.
//
// The library refuses a candidate that is no voter in this node's own configuration, which may be the very thing that is out
// of date (TestVoterThatMissedAGrowthVotesForTheNewcomers). It uses the sender's ID only for that check, and gives the vote
// to the sender's address. A removed node still cannot disturb a leader, since nobody who knows of one grants a pre-vote.
func (q *Quorum) ignoreMembership(command any) {
	switch req := command.(type) {
	case *raft.RequestVoteRequest:
		req.ID = nil // The check is skipped for a request with no ID.
	case *raft.RequestPreVoteRequest:
		// Here it is never skipped, so the request is given an ID that passes.
		if voters := q.Voters(); len(voters) > 0 {
			req.ID = []byte(voters[0].Name())
		}
	}
}

// dropApplied removes from a request the entries that this node has applied. Those are committed, and so the same on every
// leader. Raft would look for the previous entry in its log alone, and so would refuse for ever to overwrite an entry that
// directly follows a snapshot (TestEntryAfterASnapshotIsOverwritten).
func dropApplied(req *raft.AppendEntriesRequest, applied uint64) {
	if req.PrevLogEntry > applied {
		return
	}
	count := uint64(len(req.Entries))
	// What this node holds beyond the request has not been compared with the leader's log, so it must not be committed.
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+count)
	req.Entries = req.Entries[min(applied-req.PrevLogEntry, count):]
	req.PrevLogEntry = 0
	req.PrevLogTerm = 0
}
