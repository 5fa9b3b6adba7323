package lifecycle

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// A recovered log starts far past the old one. So a survivor that had more of the old log is sent the snapshot in its place,
// and no broker epoch, which is an index of the log, is used twice.
const (
	recoveryIndexLeap = 1 << 32
	recoveryTermLeap  = 1 << 16
)

// CheckRecovery says why Recover would refuse to give up these nodes as lost.
func (s *Stored) CheckRecovery(lost []int32) error {
	all, voters := s.Members()
	if !slices.Contains(all, s.self.NodeID) || s.Image.ClusterID() == "" {
		return errors.New("this directory holds no cluster's metadata to recover")
	}
	for _, id := range lost {
		if id == s.self.NodeID {
			return fmt.Errorf("node %d is this one, so it is not lost", id)
		}
		if !slices.Contains(all, id) && s.Image.Broker(id) == nil {
			return fmt.Errorf("the cluster has no node %d; its nodes are %v", id, all)
		}
	}

	left := slices.DeleteFunc(slices.Clone(voters), func(id int32) bool { return slices.Contains(lost, id) })
	// A sole voter has no cluster to take good metadata from, so it may save what is left of its own.
	damagedSoleVoter := s.Damage != nil && slices.Equal(voters, []int32{s.self.NodeID})
	if len(left) > len(voters)/2 && !damagedSoleVoter {
		return fmt.Errorf("of the voters %v, a majority is left, so there is nothing to recover; start %v, "+
			"and start any lost nodes on empty directories", voters, left)
	}
	return nil
}

// Recover makes this node the only voter, after a majority has been lost for good. The other survivors stay members, and get
// their votes back as any newcomer does.
//
// It takes effect with one rename, that of the snapshot. Files that were damaged are still refused until a second rename has
// replaced raft.db, so a crash between the two loses nothing.
func (s *Stored) Recover(lost []int32) error {
	if err := s.CheckRecovery(lost); err != nil {
		return err
	}
	index := s.Index + recoveryIndexLeap
	term := s.currentTerm + recoveryTermLeap
	command := image.Command{Base: s.Image.Index(), Term: term, Records: controller.Recover(s.Image, lost)}
	img, err := s.Image.Apply(index, term, command.Encode())
	if err != nil {
		return err
	}
	members, lostNames := s.membersAfterLosing(lost)

	// The lost servers are recorded before the recovery takes effect, so that no crash can leave them free to depose this node.
	if s.Damage == nil {
		if err := raftstore.SetValues(s.dir, map[string][]byte{raftstore.KeyLost: lostNames}); err != nil {
			return err
		}
	}
	if err := raftstore.WriteSnapshot(s.dir, index, term, quorum.ConfigurationOf(members), img.WriteSnapshot); err != nil {
		return err
	}

	values := map[string][]byte{raftstore.KeyIdentity: s.identity}
	if len(lostNames) > 0 {
		values[raftstore.KeyLost] = lostNames
	}
	return raftstore.DiscardLog(s.dir, term, values)
}

// membersAfterLosing returns the members that a recovery leaves, and the new value of raftstore.KeyLost.
func (s *Stored) membersAfterLosing(lost []int32) (members []quorum.Member, lostNames []byte) {
	lostNames = s.lost
	for _, member := range s.members {
		if slices.Contains(lost, member.NodeID) {
			lostNames = fmt.Append(lostNames, " ", member.Name())
		} else {
			members = append(members, quorum.Member{Server: member.Server, Voter: member.Server == s.self})
		}
	}
	return members, lostNames
}

// Rejoin makes an old copy of a node a new server to its cluster, which then counts on none of its votes and logs. The function
// renew gives the data directory a new ID. The old metadata is kept in the directory that Rejoin returns.
//
// Until Rejoin has run to its end the node cannot start, and it can be run again.
func Rejoin(dataDir, clusterID string, nodeID int32, renew func() ([16]byte, error)) (aside string, err error) {
	dir := filepath.Join(dataDir, raftstore.DirName)
	aside, err = raftstore.MoveAside(dir)
	if err != nil {
		return aside, err
	}
	directoryID, err := renew()
	if err != nil {
		return aside, err
	}
	return aside, raftstore.CreateAfresh(dir, map[string][]byte{
		raftstore.KeyRejoining: {rejoinUnderWay},
		raftstore.KeyIdentity:  encodeIdentity(rpc.Server{NodeID: nodeID, DirectoryID: directoryID}, clusterID),
	})
}
