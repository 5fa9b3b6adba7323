package raftmeta

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// DirName is the directory, within the data directory, that holds Raft's files.
const DirName = "raft"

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
	s := &Stored{Image: image.Empty(), dir: filepath.Join(dataDir, DirName)}
	err := catchDamage(s.read) // Raft's decoder panics too
	if errors.Is(err, errDamaged) {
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

func (s *Stored) read() error {
	store, err := readBoltStore(s.dir)
	if err != nil {
		return err
	}
	defer store.Close()
	mark, err := readMark(s.dir)
	if err != nil {
		s.repairable = append(s.repairable, fmt.Errorf("%s: %w", markPath(s.dir), err))
	}
	if _, err := readRecordFile(filepath.Join(s.dir, memoFile)); err != nil {
		s.repairable = append(s.repairable, fmt.Errorf("%s: %w", filepath.Join(s.dir, memoFile), err))
	}
	s.Damage = store.verify(mark)
	if cause, err := store.Get([]byte(keyRefusal)); err == nil && s.Damage == nil {
		s.Damage = fmt.Errorf("was refused by its cluster: %s", cause)
	}
	identity, identityErr := optional(store.Get([]byte(keyIdentity)))
	writtenOff, lostErr := optional(store.Get([]byte(keyLost)))
	term, termErr := optional(store.GetUint64([]byte(keyTerm)))
	if err := errors.Join(identityErr, lostErr, termErr, s.readSnapshot(store)); err != nil {
		return err
	}
	name, _, _ := strings.Cut(string(identity), " ")
	s.self, _ = parseServer(name)
	s.identity, s.writtenOff = identity, writtenOff
	err = s.replay(store)
	s.currentTerm = max(term, s.Term)
	return err
}

// readSnapshot takes the newest that is whole. Raft's own store cannot be opened on a read-only disk.
func (s *Stored) readSnapshot(store *boltStore) error {
	survey, err := store.surveySnapshots()
	if err != nil {
		return err
	}
	if s.Damage == nil {
		s.Damage = survey.checkCovered(store)
	}
	for _, id := range slices.Sorted(maps.Keys(survey.damaged)) {
		s.repairable = append(s.repairable, fmt.Errorf("the metadata in %s %w", s.dir, survey.damaged[id]))
	}
	if len(survey.whole) == 0 {
		return nil
	}
	newest := survey.whole[0]
	s.Term, s.Index, s.members = newest.meta.Term, newest.meta.Index, membersOf(newest.meta.Configuration)
	s.Image, err = image.ReadSnapshot(bytes.NewReader(newest.state))
	return err
}

func (s *Stored) replay(log raft.LogStore) error {
	last, err := log.LastIndex()
	for err == nil && s.Index < last {
		var entry raft.Log
		if err := log.GetLog(s.Index+1, &entry); err != nil {
			if errors.Is(err, raft.ErrLogNotFound) {
				return damage("no snapshot and no log holds entry %d", s.Index+1)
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
