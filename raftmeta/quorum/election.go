package quorum

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// An election starts in one of four ways:
//   - The leader falls silent, and a follower's ElectionTimeout runs out. This is Raft's own way.
//   - The leader's process is known to have ended, and the survivors do not wait for that (ElectSuccessor).
//   - The leader cannot do its work, and tells another voter to stand (Abdicate).
//   - The leader is shutting down, and transfers its leadership (Leadership.Transfer).

// SuccessionDelay separates the candidacies of a dead leader's survivors, so that they do not split the vote.
const SuccessionDelay = 150 * time.Millisecond

// recentLeaders is the last two leaders that this node has known. Raft itself forgets a leader as soon as it doubts it.
type recentLeaders struct {
	latest, previous rpc.Server
	term             uint64 // It is the term in which latest was elected.
}

// observe is told of each change in Raft's state, on Raft's main goroutine. It is installed as an observer's filter, which
// misses no event, where an observer's channel either drops some or blocks Raft.
func (q *Quorum) observe(observation *raft.Observation) bool {
	switch event := observation.Data.(type) {
	case raft.LeaderObservation:
		if leader, ok := rpc.ParseServer(event.LeaderID); ok {
			before := q.leaders.Load().latest
			q.leaders.Store(&recentLeaders{latest: leader, previous: before, term: q.Term()})
			if leader != before && !q.cfg.Lone { // A lone broker always elects itself, which is no news.
				q.cfg.Log.Info().Int32("controller", leader.NodeID).Msg("a controller was elected")
			}
		}
		q.cfg.Changed.Fire()
	case raft.RaftState, raft.PeerObservation:
		q.cfg.Changed.Fire()
	}
	return false
}

// PreviousLeader returns the leader before the latest one that this node has known, or a zero Server.
func (q *Quorum) PreviousLeader() rpc.Server { return q.leaders.Load().previous }

// Bootstrap founds a cluster with these voters, and stands for election.
func (q *Quorum) Bootstrap(voters []rpc.Server) error {
	var members []Member
	for _, voter := range voters {
		members = append(members, Member{Server: voter, Voter: true})
	}
	if err := q.raft.BootstrapCluster(ConfigurationOf(members)).Error(); err != nil {
		return err
	}
	q.cfg.Changed.Fire()
	q.Campaign()
	return nil
}

// Campaign lets a node that has just started stand for election, and at once. Pre-vote (section 9.6 of Ongaro's thesis)
// keeps that from disturbing a leader that exists. Only the first call has an effect.
func (q *Quorum) Campaign() { q.lowerElectionTimeout(q.raftTimeout()) }

// AwaitLog gives an empty node its ordinary timeout, so that it takes part in elections once a leader has sent it the log.
// The timeout stays a millisecond too long, which leaves Campaign something to lower.
func (q *Quorum) AwaitLog() { q.lowerElectionTimeout(q.raftTimeout() + time.Millisecond) }

// raftTimeout is both Raft's timeout for elections and its leader's lease.
func (q *Quorum) raftTimeout() time.Duration {
	if q.cfg.Lone {
		return loneTimeout
	}
	return ElectionTimeout
}

// lowerElectionTimeout also ends the timeout that is running, as Raft does whenever its length is lowered.
func (q *Quorum) lowerElectionTimeout(timeout time.Duration) {
	conf := q.raft.ReloadableConfig()
	conf.HeartbeatTimeout = timeout
	conf.ElectionTimeout = timeout
	if err := q.raft.ReloadConfig(conf); err != nil {
		q.cfg.Fail(err)
	}
}

// PrepareToStop keeps this node from standing in ElectSuccessor, since it would soon have to be replaced again.
func (q *Quorum) PrepareToStop() { q.stopping.Store(true) }

// ElectSuccessor is called when a peer's process is known to have ended. If that peer was the leader, this node stands for
// election without waiting for its timeout.
//
// The surviving voters stand in the order of their node IDs, SuccessionDelay apart. The first usually wins, and the others
// then do nothing. They are needed when the first lacks an entry, and so is refused their votes
// (TestSecondSurvivorWinsWhenTheFirstIsBehind).
func (q *Quorum) ElectSuccessor(dead rpc.Server) {
	survivors := slices.DeleteFunc(q.votersNotKnownDead(), func(s rpc.Server) bool { return s == dead })
	rank := slices.Index(survivors, q.self)
	canWin := rank >= 0 && len(survivors) > len(q.Voters())/2
	before := q.leaders.Load()
	if before.latest != dead || !canWin {
		return
	}
	if rank > 0 && !retry.Sleep(q.ctx, nil, time.Duration(rank)*SuccessionDelay) {
		return
	}

	now := q.leaders.Load()
	elected := now.latest != dead || now.term != before.term
	// A vote in a later term means that another survivor is standing. Standing too would raise the term and void that election.
	voted := q.cfg.Stores.VoteTerm() > before.term
	if elected || voted || q.stopping.Load() {
		return
	}
	if err := q.sendTimeoutNow(q.self); err != nil {
		q.cfg.Log.Debug().Err(err).Msg("could not start an election ahead of the timeout")
	}
}

// sendTimeoutNow makes a voter stand for election, as in a transfer of leadership (section 3.10 of Ongaro's thesis). The
// others vote in such an election although they have heard from a leader lately, which they otherwise refuse to do.
func (q *Quorum) sendTimeoutNow(candidate rpc.Server) error {
	req := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	return q.transport.TimeoutNow(raftID(candidate), raftAddress(candidate), req, &raft.TimeoutNowResponse{})
}

// Abdicate has the best of the eligible voters call an election, if this node leads. It works while this node's disk hangs,
// when Raft's own transfer would wait for the disk. It asks once in a term, and reports whether this call did.
func (q *Quorum) Abdicate(eligible func(rpc.Server) bool) (successor rpc.Server, asked bool) {
	term := q.Term()
	if !q.Leads(term) {
		return rpc.Server{}, false
	}
	successor, found := q.bestSuccessor(term, eligible)
	if !found || q.abdicatedTerm.Load() == term {
		return rpc.Server{}, false
	}
	if q.transport.sinceMajorityAnswered(term) > ElectionTimeout {
		// The others have a new leader or are electing one, which is best left alone.
		q.abdicatedTerm.Store(term)
		return rpc.Server{}, false
	}

	if err := q.sendTimeoutNow(successor); err != nil {
		q.cfg.Log.Debug().Err(err).Msg("could not ask another voter to become the controller")
		return rpc.Server{}, false
	}
	q.abdicatedTerm.Store(term)
	return successor, true
}

// CancelAbdication has a node that is fit again take its own requests, in case it still leads.
func (q *Quorum) CancelAbdication() { q.abdicatedTerm.Store(0) }

// bestSuccessor returns the eligible voter that answers pings and has the longest log. A leader keeps no state of itself as
// a follower, so it never picks itself.
func (q *Quorum) bestSuccessor(term uint64, eligible func(rpc.Server) bool) (best rpc.Server, found bool) {
	var longest uint64
	for _, voter := range q.Voters() {
		match := q.transport.follower(voter, term).matchIndex
		if match > longest && q.cfg.Probes.Up(voter) && eligible(voter) {
			best, longest = voter, match
		}
	}
	return best, longest > 0
}
