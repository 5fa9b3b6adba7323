package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/raftmeta/internal/raftlogger"
)

// The functions in this file work on a stopped node. Their caller holds the lock of the data directory.

// Contents is what the files of a stopped node hold. Its stores can only be read.
type Contents struct {
	Log    raft.LogStore
	Values raft.StableStore
	Term   uint64 // It is Raft's current term, or 0 if none is stored.

	// Snapshot describes the newest snapshot that is whole, and is nil if there is none. SnapshotState is its data.
	Snapshot      *raft.SnapshotMeta
	SnapshotState []byte

	// Damage is why a node would refuse to start on these files. Its text continues a sentence about the metadata.
	Damage error
	// Repairable is the damage that a start mends by itself.
	Repairable []error
}

// Read calls use with the contents of dir, and writes nothing, so it works on a read-only disk. A panic in use is reported
// as damage, because that is how Raft's decoders report bad input.
func Read(dir string, use func(*Contents) error) error {
	return catchDamage(func() error {
		store, err := readBoltStore(dir)
		if err != nil {
			return err
		}
		defer store.Close()

		contents := &Contents{Log: store, Values: store}
		contents.checkBolt(store)
		term, termErr := ignoreNotFound(store.GetUint64([]byte(keyTerm)))
		if err := errors.Join(termErr, contents.readSnapshots(store)); err != nil {
			return err
		}
		contents.Term = term
		return use(contents)
	})
}

// checkBolt notes what is wrong with raft.db and with the two small files beside it.
func (c *Contents) checkBolt(store *boltStore) {
	mark, err := readMark(store.dir)
	if err != nil {
		c.Repairable = append(c.Repairable, fmt.Errorf("%s: %w", markPath(store.dir), err))
	}
	progressPath := filepath.Join(store.dir, ProgressFile)
	if _, err := readRecordFile(progressPath); err != nil {
		c.Repairable = append(c.Repairable, fmt.Errorf("%s: %w", progressPath, err))
	}

	c.Damage = store.verify(mark)
	if cause, err := store.Get([]byte(KeyRefusal)); err == nil && c.Damage == nil {
		c.Damage = fmt.Errorf("was refused by its cluster: %s", cause)
	}
}

// readSnapshots takes the newest snapshot that is whole, and notes the damage to the others.
func (c *Contents) readSnapshots(store *boltStore) error {
	scan, err := store.scanSnapshots()
	if err != nil {
		return err
	}
	if c.Damage == nil {
		c.Damage = scan.checkCovered(store)
	}
	for _, id := range slices.Sorted(maps.Keys(scan.damaged)) {
		c.Repairable = append(c.Repairable, fmt.Errorf("the metadata in %s %w", store.dir, scan.damaged[id]))
	}
	if len(scan.whole) > 0 {
		c.Snapshot = &scan.whole[0].meta
		c.SnapshotState = scan.whole[0].state
	}
	return nil
}

// SetValues opens the stores, and sets the values in one write.
func SetValues(dir string, values map[string][]byte) error {
	stores, err := OpenDisk(dir, zerolog.Nop())
	if err != nil {
		return err
	}
	err = stores.update(func(tx *sealedTx) (err error) {
		for key, value := range values {
			err = errors.Join(err, tx.put(valuesBucket, []byte(key), append([]byte{}, value...)))
		}
		return err
	})
	return errors.Join(err, stores.Close())
}

// WriteSnapshot adds a snapshot whose state comes from write. It takes effect with one rename.
func WriteSnapshot(dir string, index, term uint64, members raft.Configuration, write func(io.Writer) error) error {
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, raftlogger.New(zerolog.Nop()))
	if err != nil {
		return err
	}
	_, encoder := raft.NewInmemTransport("") // Raft wants a transport only to encode the members' addresses.
	sink, err := snapshots.Create(raft.SnapshotVersionMax, index, term, members, index, encoder)
	if err != nil {
		return err
	}
	if err := write(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// DiscardLog replaces raft.db, which may be damaged, by a file that holds only the term and the values.
func DiscardLog(dir string, term uint64, values map[string][]byte) error {
	all := map[string][]byte{keyTerm: binary.BigEndian.AppendUint64(nil, term)}
	maps.Copy(all, values)

	mark, _ := readMark(dir) // A damaged mark is replaced at the next write.
	store, err := createBoltStore(dir, zerolog.Nop(), mark.writes+1, all)
	if err != nil {
		return err
	}
	if err := store.Close(); err != nil {
		return err
	}
	// An empty write seals the snapshots, and moves the mark past the old raft.db.
	return SetValues(dir, nil)
}

// MoveAside renames dir, and returns its new name, or "" if there was no such directory.
func MoveAside(dir string) (aside string, err error) {
	aside = dir + time.Now().UTC().Format(".20060102T150405.000") + asideSuffix
	err = os.Rename(dir, aside)
	if errors.Is(err, fs.ErrNotExist) {
		aside = ""
	} else if err != nil {
		return "", err
	}
	return aside, syncDir(filepath.Dir(dir))
}

// CreateAfresh makes stores that hold only the values, in the place of those that MoveAside has moved.
func CreateAfresh(dir string, values map[string][]byte) error {
	// The old mark would have the missing raft.db refused.
	if err := os.RemoveAll(markPath(dir)); err != nil {
		return err
	}
	return SetValues(dir, values)
}
