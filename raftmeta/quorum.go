package raftmeta

import (
	"context"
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
	return *resp.Quorum, nil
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
