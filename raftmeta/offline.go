package raftmeta

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

// Stored is a stopped node's metadata, with all of its log applied, committed or not.
type Stored struct {
	Image *image.Image
	// Term and Index are those of the last entry. Of two copies, that with the higher pair is the newer.
	Term, Index uint64
	// Damage is why a node would refuse to start on these files. What could be read may be out of date or wrong.
	Damage error

	repairable  []error // damage that a start mends by itself
	dir         string
	self        server
	members     []member
	currentTerm uint64
	identity    []byte
	writtenOff  []byte
}

// ReadStored reads a data directory's metadata without writing to it. The caller holds the directory's lock.
func ReadStored(dataDir string) (*Stored, error) {
	s := &Stored{Image: image.Empty(), dir: filepath.Join(dataDir, raftstore.DirName)}
	err := raftstore.Read(s.dir, s.read)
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
	s, err := ReadStored(dataDir)
	switch {
	case err != nil:
		return []error{err}
	case s.Damage != nil:
		return append(s.repairable, s.Damage)
	}
	return s.repairable
}

func (s *Stored) read(contents *raftstore.Contents) error {
	s.Damage, s.repairable = contents.Damage, contents.Repairable
	identity, identityErr := raftstore.Lookup(contents.Values, raftstore.KeyIdentity)
	writtenOff, lostErr := raftstore.Lookup(contents.Values, raftstore.KeyLost)
	err := errors.Join(identityErr, lostErr)
	if err != nil {
		return err
	}
	name, _, _ := strings.Cut(string(identity), " ")
	s.self, _ = parseServer(name)
	s.identity, s.writtenOff = identity, writtenOff
	if newest := contents.Snapshot; newest != nil {
		s.Term, s.Index, s.members = newest.Term, newest.Index, membersOf(newest.Configuration)
		s.Image, err = image.ReadSnapshot(bytes.NewReader(contents.SnapshotState))
		if err != nil {
			return err
		}
	}
	err = s.replay(contents.Log)
	s.currentTerm = max(contents.Term, s.Term)
	return err
}

func (s *Stored) replay(log raft.LogStore) error {
	last, err := log.LastIndex()
	for err == nil && s.Index < last {
		var entry raft.Log
		if err := log.GetLog(s.Index+1, &entry); err != nil {
			if errors.Is(err, raft.ErrLogNotFound) {
				return raftstore.Damagef("no snapshot and no log holds entry %d", s.Index+1)
			}
			return err
		}
		s.Term, s.Index = entry.Term, s.Index+1
		switch entry.Type {
		case raft.LogConfiguration:
			s.members = membersOf(raft.DecodeConfiguration(entry.Data))
		case raft.LogCommand:
			if s.Image, err = s.Image.Apply(s.Index, entry.Term, entry.Data); errors.Is(err, image.ErrStale) {
				err = nil
			}
		}
	}
	return err
}

// Members returns the IDs of the nodes that receive the log, and of the voters among them.
func (s *Stored) Members() (all, voters []int32) {
	for _, m := range s.members {
		if all = append(all, m.NodeID); m.voter {
			voters = append(voters, m.NodeID)
		}
	}
	return all, voters
}
