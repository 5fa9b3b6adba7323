package raftstore

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/raftmeta/internal/raftlogger"
)

const (
	// DirName is the directory, within the data directory, that holds Raft's files.
	DirName = "raft"
	// ProgressFile holds what SaveProgress was last given.
	ProgressFile = "memo"
	// asideSuffix ends the name of a directory in which MoveAside keeps old metadata.
	asideSuffix = ".old"
)

// Disk is Stores in files. It keeps the log and the votes in one bolt file, and the snapshots beside it.
type Disk struct {
	*boltStore
	snapshots *raft.FileSnapshotStore
	sealing   chan struct{} // It is held while a snapshot is added or read.
	progress  *recordFile   // It is nil until SaveProgress is first called.
}

// Compaction implements Stores.
func (*Disk) Compaction() Compaction { return defaultCompaction() }

// OpenDisk opens or creates the stores in dir. It refuses files that are not what was last written, unless the only
// damage is to a snapshot whose entries the log still holds.
func OpenDisk(dir string, log zerolog.Logger) (*Disk, error) {
	if err := makePrivateDir(dir, log); err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, raftlogger.New(log))
	if err != nil {
		return nil, OpenError(dir, err)
	}
	bolt, err := openBoltStore(dir, log)
	if err != nil {
		return nil, OpenError(dir, err)
	}

	d := &Disk{boltStore: bolt, snapshots: snapshots, sealing: make(chan struct{}, 1)}
	if err := d.checkSnapshots(); err != nil {
		return nil, errors.Join(OpenError(dir, err), d.Close())
	}
	return d, nil
}

// makePrivateDir keeps other users from the metadata, which holds the SCRAM keys. Raft makes its snapshots readable
// by all, so it is the directory that protects them, as well as the copies that MoveAside has made.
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

// LoadProgress implements Stores.
func (d *Disk) LoadProgress() ([]byte, error) {
	return readRecordFile(filepath.Join(d.dir, ProgressFile))
}

// SaveProgress implements Stores.
func (d *Disk) SaveProgress(data []byte) error {
	if d.progress == nil {
		progress, err := openRecordFile(filepath.Join(d.dir, ProgressFile))
		if err != nil {
			return err
		}
		d.progress = progress
	}
	return d.progress.write(data)
}

// Close closes the files.
func (d *Disk) Close() error {
	err := d.boltStore.Close()
	if d.progress != nil {
		err = errors.Join(err, d.progress.Close())
	}
	return err
}

// syncDir makes the creation, removal or renaming of a directory's files durable.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
