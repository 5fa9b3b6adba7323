package lifecycle

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// Stored is a stopped node's metadata, with all of its log applied, committed or not.
type Stored struct {
	Image *image.Image
	// Term and Index are those of the last entry. Of two copies, that with the higher pair is the newer.
	Term, Index uint64
	// Damage is why a node would refuse to start on these files. What could be read may then be out of date or wrong.
	Damage error

	repairable  []error // This is the damage that a start mends by itself.
	dir         string
	self        rpc.Server
	members     []quorum.Member
	currentTerm uint64 // It can be above Term, since an election need not leave an entry.
	identity    []byte // It is the value of raftstore.KeyIdentity.
	lost        []byte // It is the value of raftstore.KeyLost.
}

// ReadStored reads a data directory's metadata without writing to it. The caller holds the directory's lock.
func ReadStored(dataDir string) (*Stored, error) {
	s := &Stored{Image: image.Empty(), dir: filepath.Join(dataDir, raftstore.DirName)}
	err := raftstore.Read(s.dir, s.load)
	if errors.Is(err, raftstore.ErrDamaged) {
		return nil, fmt.Errorf("the metadata in %s %w", s.dir, err)
	}
	if err != nil {
		return nil, fmt.Errorf("read the metadata in %s: %w", s.dir, err)
	}
	if s.Damage != nil {
		s.Damage = fmt.Errorf("the metadata in %s %w", s.dir, s.Damage)
	}
	return s, nil
}

// Verify returns all the damage to a data directory's metadata. The caller holds the directory's lock.
func Verify(dataDir string) []error {
	stored, err := ReadStored(dataDir)
	switch {
	case err != nil:
		return []error{err}
	case stored.Damage != nil:
		return append(stored.repairable, stored.Damage)
	}
	return stored.repairable
}

func (s *Stored) load(contents *raftstore.Contents) error {
	s.Damage = contents.Damage
	s.repairable = contents.Repairable

	identity, identityErr := raftstore.Lookup(contents.Values, raftstore.KeyIdentity)
	lost, lostErr := raftstore.Lookup(contents.Values, raftstore.KeyLost)
	if err := errors.Join(identityErr, lostErr); err != nil {
		return err
	}
	s.identity = identity
	s.lost = lost
	name, _ := decodeIdentity(identity)
	s.self, _ = rpc.ParseServer(name)

	if snapshot := contents.Snapshot; snapshot != nil {
		img, err := image.ReadSnapshot(bytes.NewReader(contents.SnapshotState))
		if err != nil {
			return err
		}
		s.Image = img
		s.Term, s.Index = snapshot.Term, snapshot.Index
		s.members = quorum.MembersOf(snapshot.Configuration)
	}
	err := s.replay(contents.Log)
	s.currentTerm = max(contents.Term, s.Term)
	return err
}

// replay applies the entries that follow the snapshot.
func (s *Stored) replay(log raft.LogStore) error {
	last, err := log.LastIndex()
	if err != nil {
		return err
	}
	for index := s.Index + 1; index <= last; index++ {
		var entry raft.Log
		err := log.GetLog(index, &entry)
		if errors.Is(err, raft.ErrLogNotFound) {
			return raftstore.Damagef("no snapshot and no log holds entry %d", index)
		}
		if err != nil {
			return err
		}

		s.Term, s.Index = entry.Term, index
		switch entry.Type {
		case raft.LogConfiguration:
			s.members = quorum.MembersOf(raft.DecodeConfiguration(entry.Data))
		case raft.LogCommand:
			s.Image, err = s.Image.Apply(index, entry.Term, entry.Data)
			if err != nil && !errors.Is(err, image.ErrStale) { // A running node skips a stale command too.
				return err
			}
		}
	}
	return nil
}

// Members returns the IDs of the nodes that receive the log, and of the voters among them.
func (s *Stored) Members() (all, voters []int32) {
	for _, member := range s.members {
		all = append(all, member.NodeID)
		if member.Voter {
			voters = append(voters, member.NodeID)
		}
	}
	return all, voters
}
