package raftmeta

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// DirName is the directory, within the data directory, that holds Raft's files.
const DirName = "raft"

// Stored is a stopped node's metadata, with all of its log applied, committed or not.
type Stored struct {
	Image *image.Image
	// Term and Index are those of the last entry. Of two copies, that with the higher pair is the newer.
	Term, Index uint64

	dir         string
	self        server
	members     []member
	currentTerm uint64
}

// ReadStored reads a data directory's metadata without writing to it. The caller holds the directory's lock.
func ReadStored(dataDir string) (s *Stored, err error) {
	s = &Stored{Image: image.Empty(), dir: filepath.Join(dataDir, DirName)}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // bolt maps its file, and one that is short faults
	defer func() {
		if cause := recover(); cause != nil { // how bolt and Raft's decoder report damage
			err = fmt.Errorf("it is damaged: %v", cause)
		}
		if err != nil {
			s, err = nil, fmt.Errorf("read the metadata in %s: %w", filepath.Join(dataDir, DirName), err)
		}
	}()
	store, err := raftboltdb.New(raftboltdb.Options{Path: filepath.Join(s.dir, "raft.db"), BoltOptions: &bbolt.Options{ReadOnly: true, Timeout: time.Second}})
	if err != nil {
		return nil, err
	}
	defer store.Close()
	identity, identityErr := optional(store.Get([]byte(keyIdentity)))
	term, termErr := optional(store.GetUint64([]byte(keyTerm)))
	if err := errors.Join(identityErr, termErr, s.readSnapshot()); err != nil {
		return nil, err
	}
	name, _, _ := strings.Cut(string(identity), " ")
	s.self, _ = parseServer(name)
	err = s.replay(store)
	s.currentTerm = max(term, s.Term)
	return s, err
}

// readSnapshot takes the newest that is whole. Raft's own store cannot be opened on a read-only disk.
func (s *Stored) readSnapshot() error {
	dir := filepath.Join(s.dir, "snapshots")
	entries, _ := os.ReadDir(dir) // some ways of copying leave out an empty directory
	var metas []raft.SnapshotMeta
	for _, e := range entries {
		var meta raft.SnapshotMeta
		if data, err := os.ReadFile(filepath.Join(dir, e.Name(), "meta.json")); err == nil && json.Unmarshal(data, &meta) == nil && meta.ID == e.Name() {
			metas = append(metas, meta)
		}
	}
	slices.SortFunc(metas, func(a, b raft.SnapshotMeta) int {
		return cmp.Or(cmp.Compare(b.Term, a.Term), cmp.Compare(b.Index, a.Index))
	})
	var failures error
	for _, meta := range metas {
		img, err := readSnapshotFile(filepath.Join(dir, meta.ID, "state.bin"))
		if err == nil {
			s.Image, s.Term, s.Index, s.members = img, meta.Term, meta.Index, membersOf(meta.Configuration)
			return nil
		}
		failures = errors.Join(failures, fmt.Errorf("snapshot %s: %w", meta.ID, err))
	}
	return failures
}

func readSnapshotFile(path string) (*image.Image, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return image.ReadSnapshot(f)
}

func (s *Stored) replay(log raft.LogStore) error {
	last, err := log.LastIndex()
	for err == nil && s.Index < last {
		var entry raft.Log
		if err := log.GetLog(s.Index+1, &entry); err != nil {
			return fmt.Errorf("log entry %d: %w", s.Index+1, err)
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
