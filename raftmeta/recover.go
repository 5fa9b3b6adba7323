package raftmeta

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

// A recovered log starts far past the old one, so that a survivor which had more of that is sent the snapshot
// in its place, and no broker epoch is used twice.
const (
	recoveryIndexLeap = 1 << 32
	recoveryTermLeap  = 1 << 16
)

// CheckRecovery says why Recover would refuse.
func (s *Stored) CheckRecovery(lost []int32) error {
	all, voters := s.Members()
	if !slices.Contains(all, s.self.NodeID) || s.Image.ClusterID() == "" {
		return errors.New("this directory holds no cluster's metadata to recover")
	}
	left := slices.DeleteFunc(slices.Clone(voters), func(id int32) bool { return slices.Contains(lost, id) })
	for _, id := range lost {
		if id == s.self.NodeID {
			return fmt.Errorf("node %d is this one, so it is not lost", id)
		}
		if !slices.Contains(all, id) && s.Image.Broker(id) == nil {
			return fmt.Errorf("the cluster has no node %d; its nodes are %v", id, all)
		}
	}
	// A sole voter has no cluster to take good metadata from.
	salvage := s.Damage != nil && slices.Equal(voters, []int32{s.self.NodeID})
	if len(left) > len(voters)/2 && !salvage {
		return fmt.Errorf("of the voters %v, a majority is left, so there is nothing to recover; start %v, "+
			"and start any lost nodes on empty directories", voters, left)
	}
	return nil
}

// Recover makes this node the only voter. The other survivors stay members, and get their votes back as any
// newcomer does. It takes effect with one rename, that of the snapshot; damaged files are refused until a second one.
func (s *Stored) Recover(lost []int32) error {
	if err := s.CheckRecovery(lost); err != nil {
		return err
	}
	index, term := s.Index+recoveryIndexLeap, s.currentTerm+recoveryTermLeap
	command := image.Command{Base: s.Image.Index(), Term: term, Records: controller.Recover(s.Image, lost)}
	img, err := s.Image.Apply(index, term, command.Encode())
	if err != nil {
		return err
	}
	writtenOff := s.writtenOff
	var quorum raft.Configuration
	for _, m := range s.members {
		switch {
		case m.server == s.self:
			quorum.Servers = append(quorum.Servers, raft.Server{Suffrage: raft.Voter, ID: m.id(), Address: m.address()})
		case slices.Contains(lost, m.NodeID):
			writtenOff = fmt.Append(writtenOff, " ", m.id())
		default:
			quorum.Servers = append(quorum.Servers, raft.Server{Suffrage: raft.Nonvoter, ID: m.id(), Address: m.address()})
		}
	}
	if s.Damage == nil {
		if err := raftstore.SetValues(s.dir, map[string][]byte{raftstore.KeyLost: writtenOff}); err != nil {
			return err
		}
	}
	if err := raftstore.WriteSnapshot(s.dir, index, term, quorum, img.WriteSnapshot); err != nil {
		return err
	}
	values := map[string][]byte{raftstore.KeyIdentity: s.identity}
	if len(writtenOff) > 0 {
		values[raftstore.KeyLost] = writtenOff
	}
	return raftstore.DiscardLog(s.dir, term, values)
}

// Rejoin makes an old copy of a node a stranger to its cluster, which then counts on none of its votes and logs.
// renew gives the data directory a new ID. The old metadata is kept in the directory that Rejoin returns.
// Until it has run to its end the node cannot start, and it can be run again.
func Rejoin(dataDir, clusterID string, nodeID int32, renew func() ([16]byte, error)) (aside string, err error) {
	dir := filepath.Join(dataDir, raftstore.DirName)
	aside, err = raftstore.MoveAside(dir)
	if err != nil {
		return aside, err
	}
	self := server{NodeID: nodeID}
	if self.DirectoryID, err = renew(); err != nil {
		return aside, err
	}
	return aside, raftstore.CreateAfresh(dir, map[string][]byte{raftstore.KeyRejoining: {rejoinUnderWay}, raftstore.KeyIdentity: []byte(string(self.id()) + " " + clusterID)})
}

// The values of raftstore.KeyRejoining.
const (
	rejoinFinished = 1
	rejoinUnderWay = 2 // the partitions' logs may still be those of the old copy
)

// FinishRejoin records that the broker's replicas have caught up. Until then each start counts as the first on a restored disk.
func (n *Node) FinishRejoin() {
	if n.restored.CompareAndSwap(true, false) {
		_ = n.stores.Set([]byte(raftstore.KeyRejoining), []byte{rejoinFinished}) // a failure has stopped the node
	}
}

// loadRecovery reads what Recover and Rejoin have left for the node to heed.
func (n *Node) loadRecovery() error {
	lost, lostErr := raftstore.Lookup(n.stores, raftstore.KeyLost)
	rejoining, rejoiningErr := raftstore.Lookup(n.stores, raftstore.KeyRejoining)
	if err := errors.Join(lostErr, rejoiningErr); err != nil {
		return fmt.Errorf("read the metadata store: %w", err)
	}
	n.lost, n.rejoining = strings.Fields(string(lost)), len(rejoining) > 0
	n.restored.Store(slices.Equal(rejoining, []byte{rejoinUnderWay}))
	if n.rejoining && n.stores.LastStored() == 0 && len(n.cfg.Peers) == 0 {
		return errors.New("this node is to rejoin a cluster, so it needs --peers")
	}
	return nil
}

var errWrittenOff = errors.New("it was given up as lost when the cluster was recovered; stop it, and empty its data directory or run klamm cluster rejoin")

// writtenOff keeps lost voters that turn up again from deposing this node, with the majority that they had.
func (n *Node) writtenOff(s server) bool {
	lost := len(n.lost) > 0 && slices.Contains(n.lost, string(s.id()))
	if lost && n.peers.worthLogging(s.NodeID, errWrittenOff) {
		n.log.Warn().Err(errWrittenOff).Int32("broker", s.NodeID).Msg("refused a peer")
	}
	return lost
}
