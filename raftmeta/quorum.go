package raftmeta

import (
	"context"
	"slices"
	"time"
)

// Quorum is the state of the metadata log, as its leader sees it.
type Quorum struct {
	LeaderID    int32
	Term        uint64
	CommitIndex uint64
	Members     []QuorumMember // by ID
}

// QuorumMember is a node that receives the log.
type QuorumMember struct {
	ID          int32
	DirectoryID [16]byte
	Voter       bool
	Alive       bool   // it has answered the leader within the last two seconds
	Addr        string // of its peer port; empty on a lone broker
	// These are zero if the member has not answered this leader.
	LogEnd                    uint64 // the last index that it is known to hold
	LastContact, LastCaughtUp time.Time
}

// Quorum asks the controller for the state of the quorum.
func (n *Node) Quorum(ctx context.Context) (Quorum, error) {
	resp, err := n.call(ctx, &request{Quorum: true})
	if err != nil {
		return Quorum{}, err
	}
	// This is worked out here, because a controller of an earlier release leaves it out.
	q := *resp.Quorum
	leader := slices.IndexFunc(q.Members, func(m QuorumMember) bool { return m.ID == q.LeaderID })
	for i, m := range q.Members {
		q.Members[i].Alive = leader >= 0 && q.Members[leader].LastContact.Sub(m.LastContact) < voterSilence
	}
	return q, nil
}

// SpareVoters returns how many more voters can be lost before there is no majority.
func (q Quorum) SpareVoters() int {
	voters, alive := 0, 0
	for _, m := range q.Members {
		if m.Voter {
			voters++
		}
		if m.Voter && m.Alive {
			alive++
		}
	}
	return max(0, alive-majorityOf(voters))
}

func (l *leadership) quorum() *Quorum {
	q := &Quorum{LeaderID: l.self.NodeID, Term: l.term, CommitIndex: l.raft.CommitIndex()}
	for _, m := range l.members() {
		p, addr := l.transport.progress(m.id(), l.term), l.peers.resolve(m.server)
		if m.server == l.self {
			p, addr = progress{match: l.raft.LastIndex(), contact: time.Now(), caughtUp: time.Now()}, l.peerAddr
		}
		q.Members = append(q.Members, QuorumMember{
			ID: m.NodeID, DirectoryID: m.DirectoryID, Voter: m.voter, Addr: addr,
			LogEnd: p.match, LastContact: p.contact, LastCaughtUp: p.caughtUp,
		})
	}
	return q
}

// Term returns Raft's current term on this node.
func (n *Node) Term() uint64 { return n.raft.CurrentTerm() }
