package raftmeta

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// keptSnapshots leaves one to fall back on when the newest fails its checksum.
const keptSnapshots = 2

// Stores is where a node keeps Raft's log, votes and snapshots. Every write is
// atomic, and durable when it returns.
type Stores interface {
	raft.LogStore
	raft.StableStore
	raft.SnapshotStore
	Compaction() Compaction
}

// Compaction says when the log is replaced by a snapshot.
type Compaction struct {
	Interval time.Duration // between checks
	Entries  uint64        // since the last snapshot, for a new one to be taken
	Trailing uint64        // entries kept for followers that are behind
}

// defaultCompaction takes snapshots often, because a start replays the log from the last one.
func defaultCompaction() Compaction {
	return Compaction{Interval: 20 * time.Second, Entries: 1024, Trailing: 10240}
}

// diskStores keeps the log and votes in one bolt file, and snapshots beside it.
type diskStores struct {
	*raftboltdb.BoltStore
	*raft.FileSnapshotStore
}

func (*diskStores) Compaction() Compaction { return defaultCompaction() }

func openDiskStores(dir string, log hclog.Logger) (_ *diskStores, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // bolt maps its file, and one that is short faults
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the metadata in %s is damaged: %v", dir, cause)
		}
	}()
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, log)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	path := filepath.Join(dir, "raft.db")
	if _, err = os.Stat(path); errors.Is(err, os.ErrNotExist) {
		err = createBolt(path)
	}
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	// Without a timeout a second process would wait for the lock for ever.
	bolt, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Second}})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if err := removeUnfinished(filepath.Join(dir, "snapshots")); err != nil {
		return nil, errors.Join(err, bolt.Close())
	}
	return &diskStores{BoltStore: bolt, FileSnapshotStore: snapshots}, nil
}

// removeUnfinished deletes the snapshots that a crash cut short, which Raft only ignores.
func removeUnfinished(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".tmp" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// createBolt builds the file under another name, because bolt cannot open one
// whose first write was torn, and syncs the directories, which bolt never does.
func createBolt(path string) error {
	temporary := path + ".new"
	if err := os.RemoveAll(temporary); err != nil {
		return err
	}
	db, err := bbolt.Open(temporary, 0o600, &bbolt.Options{Timeout: time.Second})
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	if err := os.Rename(temporary, path); err != nil {
		return err
	}
	dir := filepath.Dir(path)
	return errors.Join(syncDir(dir), syncDir(filepath.Dir(dir)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
