package raftmeta

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
)

const memoFile = "memo"

// keptSnapshots leaves one to fall back on when the newest fails its checksum.
const keptSnapshots = 2

// Stores is where a node keeps Raft's log, votes and snapshots. Every write but
// SetMemo is atomic, and durable when it returns.
type Stores interface {
	raft.LogStore
	raft.StableStore
	raft.SnapshotStore
	Compaction() Compaction
	// Memo returns what SetMemo was last given, or nil. After a power cut it may return an earlier value, or fail.
	Memo() ([]byte, error)
	SetMemo([]byte) error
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
	*boltStore
	snapshots *raft.FileSnapshotStore
	sealing   chan struct{} // held while a snapshot is added or read
	memo      *recordFile   // nil until it is written
}

func (*diskStores) Compaction() Compaction { return defaultCompaction() }

// openDiskStores refuses files that are not what was last written, unless others make up for them.
func openDiskStores(dir string, log zerolog.Logger) (*diskStores, error) {
	if err := makePrivateDir(dir, log); err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, newRaftLogger(log))
	if err != nil {
		return nil, storeError(dir, err)
	}
	bolt, err := openBoltStore(dir, log)
	if err != nil {
		return nil, storeError(dir, err)
	}
	d := &diskStores{boltStore: bolt, snapshots: snapshots, sealing: make(chan struct{}, 1)}
	if err := d.checkSnapshots(); err != nil {
		return nil, errors.Join(storeError(dir, err), d.Close())
	}
	return d, nil
}

// storeError names the directory, and the way out of damage.
func storeError(dir string, err error) error {
	if errors.Is(err, errDamaged) {
		return fmt.Errorf("the metadata in %s %w; on a node of a cluster run klamm cluster rejoin, "+
			"and on a lone broker restore a backup or run klamm cluster recover", dir, err)
	}
	return fmt.Errorf("open the metadata in %s: %w", dir, err)
}

// makePrivateDir keeps other users from the metadata, which holds the SCRAM keys. Raft makes its snapshots readable
// by all, so it is the directory that protects them, as well as the copies that Rejoin has set aside.
func makePrivateDir(dir string, log zerolog.Logger) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	parent := filepath.Dir(dir)
	siblings, err := os.ReadDir(parent)
	for _, entry := range siblings {
		aside, _ := filepath.Match(DirName+".*"+asideSuffix, entry.Name())
		if !aside && entry.Name() != filepath.Base(dir) {
			continue
		}
		// Some file systems have no modes, and refuse any change of one.
		if err := os.Chmod(filepath.Join(parent, entry.Name()), 0o700); err != nil {
			log.Warn().Err(err).Msg("could not make the metadata private to this user")
		}
	}
	return err
}

// Memo implements Stores.
func (d *diskStores) Memo() ([]byte, error) { return readRecordFile(filepath.Join(d.dir, memoFile)) }

// SetMemo implements Stores. It is called from one goroutine.
func (d *diskStores) SetMemo(data []byte) error {
	if d.memo == nil {
		memo, err := openRecordFile(filepath.Join(d.dir, memoFile))
		if err != nil {
			return err
		}
		d.memo = memo
	}
	return d.memo.write(data)
}

// Close closes the files.
func (d *diskStores) Close() error {
	err := d.boltStore.Close()
	if d.memo != nil {
		err = errors.Join(err, d.memo.Close())
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
