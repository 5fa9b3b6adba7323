package raftmeta

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// successionDelay parts the survivors' candidacies, so that they do not split the vote.
const successionDelay = 150 * time.Millisecond

// succession is the last two leaders that this node has known.
type succession struct {
	latest, previous server
	term             uint64 // the latest's
}

// observe runs on Raft's main goroutine. As an observer's filter it misses no
// event, where an observer's channel either drops some or blocks Raft.
func (n *Node) observe(o *raft.Observation) bool {
	switch event := o.Data.(type) {
	case raft.LeaderObservation:
		if leader, ok := parseServer(event.LeaderID); ok {
			before := n.leaders.Load().latest
			n.leaders.Store(&succession{latest: leader, previous: before, term: n.raft.CurrentTerm()})
			if leader != before && n.cfg.PeerListen != "" {
				n.log.Info().Int32("controller", leader.NodeID).Msg("a controller was elected")
			}
		}
		n.changed.fire()
	case raft.RaftState, raft.PeerObservation:
		n.changed.fire()
	}
	return false
}

// campaign spares a node that has just started the wait for its first election
// timeout. Pre-vote keeps this from disturbing a leader. It works once.
func (n *Node) campaign() { n.lowerElectionTimeout(raftTimeout) }

// lowerElectionTimeout also ends the timeout that is running, as Raft does whenever its length is lowered.
func (n *Node) lowerElectionTimeout(to time.Duration) {
	conf := n.raft.ReloadableConfig()
	conf.HeartbeatTimeout, conf.ElectionTimeout = to, to
	if err := n.raft.ReloadConfig(conf); err != nil {
		n.fail(err)
	}
}

// succeed starts an election if the process that died was the leader. The
// voters take turns, since the first may have too short a log to win.
func (n *Node) succeed(dead server) {
	survivors := slices.DeleteFunc(n.voters(), func(s server) bool { return s == dead || n.peers.link(s).down() })
	turn := slices.Index(survivors, n.self)
	known := *n.leaders.Load()
	if turn < 0 || len(survivors) <= len(n.voters())/2 || known.latest != dead {
		return
	}
	if turn > 0 && !pause(n.ctx, nil, time.Duration(turn)*successionDelay) {
		return
	}
	now := n.leaders.Load()
	underWay := now.latest != dead || now.term != known.term || n.stores.VoteTerm() > known.term
	if underWay || n.session.stopping.Load() {
		return
	}
	// This is how a leader hands over: the others vote although they still believe in it.
	req := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	if err := n.transport.TimeoutNow(n.self.id(), n.self.address(), req, &raft.TimeoutNowResponse{}); err != nil {
		n.log.Debug().Err(err).Msg("could not start an election ahead of the timeout")
	}
}
