package quorum

import (
	"fmt"
	"slices"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// AddObserver makes the server a member with no vote, unless it is a member already. It takes the place of a member that had
// the same node ID on another disk, since that one's votes and entries are gone.
func (l *Leadership) AddObserver(server rpc.Server) error {
	q := l.quorum
	old, exists := q.Member(server.NodeID)
	if exists && old.Server == server {
		return nil
	}
	if exists {
		q.cfg.Log.Info().Int32("broker", server.NodeID).Msg("a broker is back with a new disk, and has no vote until it has caught up")
		if err := l.awaitChange(q.raft.RemoveServer(raftID(old.Server), l.configIndex, enqueueTimeout)); err != nil {
			return err
		}
	}
	return l.awaitChange(q.raft.AddNonvoter(raftID(server), raftAddress(server), l.configIndex, enqueueTimeout))
}

// CheckRemovable refuses the removal of a node if it would leave the cluster without a controller.
func (l *Leadership) CheckRemovable(nodeID int32) error {
	q := l.quorum
	leaving, ok := q.Member(nodeID)
	if !ok || !leaving.Voter {
		return nil
	}
	if leaving.Server == q.self {
		return protocol.Errorf(kerr.InvalidRequest, "node %d is the active controller; stop it first", nodeID)
	}

	remaining := slices.DeleteFunc(q.Voters(), func(voter rpc.Server) bool { return voter == leaving.Server })
	running := 0
	for _, voter := range remaining {
		if voter == q.self || q.cfg.Probes.Up(voter) {
			running++
		}
	}
	if running <= len(remaining)/2 {
		return protocol.Errorf(kerr.InvalidRequest, "without node %d, too few of the voters would be running", nodeID)
	}
	return nil
}

// Remove takes a node out of the quorum, if it is a member.
func (l *Leadership) Remove(nodeID int32) error {
	q := l.quorum
	member, ok := q.Member(nodeID)
	if !ok {
		return nil
	}
	q.cfg.Log.Info().Int32("broker", nodeID).Msg("removing a broker from the quorum")
	return l.awaitChange(q.raft.RemoveServer(raftID(member.Server), l.configIndex, enqueueTimeout))
}

// awaitChange waits for a change of members to be committed. After an error it may or may not be.
func (l *Leadership) awaitChange(change raft.IndexFuture) error {
	l.membersChanged = true
	if err := change.Error(); err != nil {
		return fmt.Errorf("change the quorum's members: %w", err)
	}
	l.configIndex = change.Index()
	return nil
}

// TakeMembersChanged reports whether the members may have changed since its last call. The first call reports true.
func (l *Leadership) TakeMembersChanged() bool {
	changed := l.membersChanged
	l.membersChanged = false
	return changed
}
