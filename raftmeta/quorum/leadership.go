package quorum

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// enqueueTimeout bounds the wait for Raft to take a request. The wait for its commit has no bound but the leadership's end.
const enqueueTimeout = 5 * time.Second

// Leadership is what only Raft's leader may do, for one term. SinceMajorityAnswered may be called from any goroutine, and
// the other methods from the controller's alone.
type Leadership struct {
	quorum *Quorum
	term   uint64

	// configIndex is the index of the latest change of members. Raft refuses a change that builds on any other.
	configIndex uint64
	// membersChanged is set by each change of members, and at first, until TakeMembersChanged has reported it.
	membersChanged bool
}

// Leadership returns nil unless this node is Raft's leader. The caller must call TakeOffice before it appends anything.
func (q *Quorum) Leadership() *Leadership {
	term := q.Term()
	if !q.Leads(term) {
		return nil
	}
	return &Leadership{quorum: q, term: term, membersChanged: true}
}

// Term returns the term in which this node was elected.
func (l *Leadership) Term() uint64 { return l.term }

// Lost reports whether Raft has left that term, or has stepped down in it.
func (l *Leadership) Lost() bool { return !l.quorum.Leads(l.term) }

// TakeOffice returns once the image holds everything that earlier leaders have committed.
func (l *Leadership) TakeOffice() error {
	if err := l.Barrier(); err != nil {
		return err
	}

	snapshots, err := l.quorum.cfg.Stores.List()
	if err != nil {
		err = fmt.Errorf("list the metadata snapshots: %w", err)
		l.quorum.cfg.Fail(err)
		return err
	}
	// The state machine hears only of the changes in the log, so one that a snapshot has replaced is looked up there.
	l.configIndex = l.quorum.fsm.configIndex.Load()
	if len(snapshots) > 0 {
		l.configIndex = max(l.configIndex, snapshots[0].ConfigurationIndex)
	}
	return nil
}

// Barrier commits an empty entry, which proves that this node still leads. Raft's VerifyLeader would not, since it counts
// the answers of observers too.
func (l *Leadership) Barrier() error {
	defer l.quorum.cfg.Advanced.Fire()
	if err := l.quorum.raft.Barrier(enqueueTimeout).Error(); err != nil {
		return err
	}
	if l.Lost() {
		return raft.ErrLeadershipLost
	}
	return nil
}

// Confirm fails if this node has been deposed without noticing, as after a pause. It costs a Barrier only if no majority has
// answered within the last ElectionTimeout.
func (l *Leadership) Confirm() error {
	if l.Lost() || l.SinceMajorityAnswered() > ElectionTimeout {
		return l.Barrier()
	}
	return nil
}

// SinceMajorityAnswered returns how long ago a majority of the voters last took this node for their leader.
func (l *Leadership) SinceMajorityAnswered() time.Duration {
	return l.quorum.transport.sinceMajorityAnswered(l.term)
}

// Append commits records that were decided on the image at baseIndex, and returns once they are applied. After an error
// they may or may not be committed.
func (l *Leadership) Append(baseIndex uint64, records []image.Record) error {
	command := image.Command{Base: baseIndex, Term: l.term, Records: records}
	future := l.quorum.raft.Apply(command.Encode(), enqueueTimeout)
	if err := future.Error(); err != nil {
		return err
	}
	err, _ := future.Response().(error)
	return err
}

// Transfer passes the leadership to the best of the eligible voters, if there is one. It is only for the moment before an
// exit, because after an interrupted transfer Raft may refuse writes for good.
func (l *Leadership) Transfer(eligible func(rpc.Server) bool) error {
	successor, found := l.quorum.bestSuccessor(l.term, eligible)
	if !found {
		return nil
	}
	if err := l.quorum.raft.LeadershipTransferToServer(raftID(successor), raftAddress(successor)).Error(); err != nil {
		return fmt.Errorf("hand the controller over to node %d: %w", successor.NodeID, err)
	}
	return nil
}

// Describe returns the state of every member, for DescribeQuorum.
func (l *Leadership) Describe() *rpc.Quorum {
	q := l.quorum
	description := &rpc.Quorum{LeaderID: q.self.NodeID, Term: l.term, CommitIndex: q.raft.CommitIndex()}
	for _, member := range q.Members() {
		state := q.transport.follower(member.Server, l.term)
		addr := q.cfg.Peers.Resolve(member.Server).Addr
		if member.Server == q.self {
			state = followerState{matchIndex: q.LastIndex(), lastContact: time.Now(), lastCaughtUp: time.Now()}
			addr = q.cfg.Peers.Identity().Addr
		}
		description.Members = append(description.Members, rpc.QuorumMember{
			ID: member.NodeID, DirectoryID: member.DirectoryID, Voter: member.Voter, Addr: addr,
			LogEnd: state.matchIndex, LastContact: state.lastContact, LastCaughtUp: state.lastCaughtUp,
		})
	}
	return description
}
