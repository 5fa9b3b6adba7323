package raftmeta

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// A recovered log starts far past the old one, so that a survivor which had more of that is sent the snapshot
// in its place, and no broker epoch is used twice.
const (
	recoveryIndexLeap = 1 << 32
	recoveryTermLeap  = 1 << 16
)

// keyLost lists the servers that a recovery wrote off.
const keyLost = "Lost"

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
	if len(left) > len(voters)/2 {
		return fmt.Errorf("of the voters %v, a majority is left, so there is nothing to recover; start %v, and start the lost nodes on empty directories", voters, left)
	}
	return nil
}

// Recover makes this node the only voter. The other survivors stay members, and get their votes back as any
// newcomer does. It takes effect with one rename, that of the snapshot.
func (s *Stored) Recover(lost []int32) (err error) {
	if err := s.CheckRecovery(lost); err != nil {
		return err
	}
	index, term := s.Index+recoveryIndexLeap, s.currentTerm+recoveryTermLeap
	img, err := s.Image.Apply(index, term, image.Command{Base: s.Image.Index(), Term: term, Records: controller.Recover(s.Image, lost)}.Encode())
	if err != nil {
		return err
	}
	stores, err := openDiskStores(s.dir, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stores.Close()) }()
	writtenOff, err := optional(stores.Get([]byte(keyLost)))
	if err != nil {
		return err
	}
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
	if err := errors.Join(stores.Set([]byte(keyLost), writtenOff), stores.SetUint64([]byte(keyTerm), term)); err != nil {
		return err
	}
	_, encoder := raft.NewInmemTransport("")
	sink, err := stores.Create(raft.SnapshotVersionMax, index, term, quorum, index, encoder)
	if err != nil {
		return err
	}
	if err := img.WriteSnapshot(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	if err := sink.Close(); err != nil {
		return err
	}
	return stores.DeleteRange(0, s.Index)
}

// Rejoin makes an old copy of a node a stranger to its cluster, which then counts on none of its votes and logs.
// renew gives the data directory a new ID. The old metadata is kept in the directory that Rejoin returns.
// Until it has run to its end the node cannot start, and it can be run again.
func Rejoin(dataDir, clusterID string, nodeID int32, renew func() ([16]byte, error)) (aside string, err error) {
	dir := filepath.Join(dataDir, DirName)
	aside = dir + time.Now().UTC().Format(".20060102T150405.000.old")
	if err := os.Rename(dir, aside); errors.Is(err, fs.ErrNotExist) {
		aside = ""
	} else if err != nil {
		return "", err
	}
	if err := syncDir(dataDir); err != nil {
		return aside, err
	}
	self := server{NodeID: nodeID}
	if self.DirectoryID, err = renew(); err != nil {
		return aside, err
	}
	stores, err := openDiskStores(dir, hclog.NewNullLogger())
	if err != nil {
		return aside, err
	}
	err = stores.Set([]byte(keyRejoining), []byte{1})
	if err == nil {
		err = stores.Set([]byte(keyIdentity), []byte(string(self.id())+" "+clusterID))
	}
	return aside, errors.Join(err, stores.Close())
}

// keyRejoining marks a store that Rejoin made. Its node must never found a cluster.
const keyRejoining = "Rejoining"

// loadRecovery reads what Recover and Rejoin have left for the node to heed.
func (n *Node) loadRecovery() error {
	lost, lostErr := optional(n.stores.Get([]byte(keyLost)))
	rejoining, rejoiningErr := optional(n.stores.Get([]byte(keyRejoining)))
	if err := errors.Join(lostErr, rejoiningErr); err != nil {
		return fmt.Errorf("read the metadata store: %w", err)
	}
	n.lost, n.rejoining = strings.Fields(string(lost)), len(rejoining) > 0
	if n.rejoining && n.stores.last.Load() == 0 && len(n.cfg.Peers) == 0 {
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
