package raftstore

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/crc64"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/raft"
)

const (
	snapshotsDir      = "snapshots"
	snapshotMetaFile  = "meta.json"
	snapshotStateFile = "state.bin"
	unfinishedSuffix  = ".tmp" // Raft renames a snapshot's directory once the snapshot is complete.
)

// snapshotSeal is what raft.db records of a snapshot, as JSON. Raft has no checksum for meta.json, which names the
// voters, and would not miss a snapshot that is gone.
type snapshotSeal struct {
	ID          string
	Index, Term uint64
	Checksum    uint32 // It covers both files.
}

// snapshotFiles is one snapshot, read and found whole.
type snapshotFiles struct {
	meta  raft.SnapshotMeta
	state []byte
	seal  snapshotSeal
}

// readSnapshotFiles checks a snapshot against its seal. One that has none, because the node crashed first or an earlier
// release wrote it, is checked against its own name and Raft's CRC.
func readSnapshotFiles(dir, id string, seals []snapshotSeal) (*snapshotFiles, error) {
	metaJSON, metaErr := os.ReadFile(filepath.Join(dir, snapshotsDir, id, snapshotMetaFile))
	state, stateErr := os.ReadFile(filepath.Join(dir, snapshotsDir, id, snapshotStateFile))
	if err := cmp.Or(metaErr, stateErr); errors.Is(err, fs.ErrNotExist) {
		return nil, Damagef("snapshot %s lacks a file", id)
	} else if err != nil {
		return nil, err
	}

	// This is the layout in which raft.FileSnapshotStore writes meta.json. Its CRC covers only state.bin.
	var meta struct {
		raft.SnapshotMeta
		CRC []byte
	}
	err := json.Unmarshal(metaJSON, &meta)

	stateHash := crc64.New(crc64.MakeTable(crc64.ECMA))
	stateHash.Write(state)
	matchesCRC := bytes.Equal(meta.CRC, stateHash.Sum(nil))
	matchesName := meta.ID == id && strings.HasPrefix(id, fmt.Sprintf("%d-%d-", meta.Term, meta.Index))
	seal := snapshotSeal{id, meta.Index, meta.Term, crc32.Update(crc32.ChecksumIEEE(metaJSON), crc32.IEEETable, state)}
	breaksSeal := slices.ContainsFunc(seals, func(s snapshotSeal) bool { return s.ID == id && s != seal })
	if err != nil || !matchesCRC || !matchesName || breaksSeal {
		return nil, Damagef("snapshot %s has a wrong checksum", id)
	}
	return &snapshotFiles{meta.SnapshotMeta, state, seal}, nil
}

// snapshotSeals returns nil for a file from an earlier release, which has none.
func (b *boltStore) snapshotSeals() (seals []snapshotSeal, err error) {
	stored, err := Lookup(b, keySnapshots)
	if err != nil || stored == nil {
		return nil, err
	}
	if err := json.Unmarshal(stored, &seals); err != nil {
		return nil, Damagef("the list of snapshots in %s: %v", boltFile, err)
	}
	return seals, nil
}

// snapshotScan is the result of reading every snapshot.
type snapshotScan struct {
	whole   []*snapshotFiles // The newest is first.
	damaged map[string]error // The key is the snapshot's ID.
	seals   []snapshotSeal   // These are the seals that raft.db holds.
}

// scanSnapshots reads every finished snapshot, and sorts the whole from the damaged.
func (b *boltStore) scanSnapshots() (scan snapshotScan, err error) {
	scan.damaged = map[string]error{}
	scan.seals, err = b.snapshotSeals()
	if err != nil {
		return scan, err
	}
	entries, err := os.ReadDir(filepath.Join(b.dir, snapshotsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // Some ways of copying leave out an empty directory.
		return scan, err
	}

	for _, entry := range entries {
		if !entry.IsDir() || strings.HasSuffix(entry.Name(), unfinishedSuffix) {
			continue
		}
		files, err := readSnapshotFiles(b.dir, entry.Name(), scan.seals)
		switch {
		case err == nil:
			scan.whole = append(scan.whole, files)
		case errors.Is(err, ErrDamaged):
			scan.damaged[entry.Name()] = err
		default:
			return scan, err
		}
	}
	slices.SortFunc(scan.whole, func(a, b *snapshotFiles) int {
		return cmp.Or(cmp.Compare(b.meta.Term, a.meta.Term), cmp.Compare(b.meta.Index, a.meta.Index))
	})
	return scan, nil
}

// checkCovered fails unless the newest whole snapshot and the log hold everything that any snapshot has held. Raft
// would fall back on an older snapshot without a word, even if the entries after it were gone.
func (s snapshotScan) checkCovered(log raft.LogStore) error {
	var base uint64
	if len(s.whole) > 0 {
		base = s.whole[0].meta.Index
	}

	// A damaged snapshot may have no seal, but its name gives its term and index.
	held := slices.Clone(s.seals)
	for id := range s.damaged {
		lost := snapshotSeal{ID: id}
		if _, err := fmt.Sscanf(id, "%d-%d-", &lost.Term, &lost.Index); err == nil {
			held = append(held, lost)
		}
	}

	for _, lost := range held {
		var entry raft.Log
		for index := base + 1; index <= lost.Index; index++ {
			err := log.GetLog(index, &entry)
			otherHistory := err == nil && index == lost.Index && entry.Term != lost.Term
			if otherHistory || errors.Is(err, raft.ErrLogNotFound) {
				return Damagef("snapshot %s is missing or has a wrong checksum, and the log no longer holds its entries", lost.ID)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkSnapshots runs at each start. It removes the snapshots that are unfinished, and those that are damaged if the
// node can do without them.
func (d *Disk) checkSnapshots() error {
	scan, err := d.scanSnapshots()
	if err != nil {
		return err
	}
	if err := scan.checkCovered(d); err != nil {
		return err
	}

	entries, err := os.ReadDir(filepath.Join(d.dir, snapshotsDir))
	for _, entry := range entries {
		cause := scan.damaged[entry.Name()]
		if cause != nil {
			d.log.Warn().Str("snapshot", entry.Name()).
				Msg("removing a damaged metadata snapshot; the others and the log hold all that it did")
		}
		if cause != nil || strings.HasSuffix(entry.Name(), unfinishedSuffix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.dir, snapshotsDir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}

	err = d.sealSnapshots(scan)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return nil // A node with a full disk must start, and the next snapshot seals them all.
	}
	return err
}

// sealSnapshots records the seals of the snapshots that exist in raft.db, if they have changed.
func (d *Disk) sealSnapshots(scan snapshotScan) error {
	var seals []snapshotSeal
	for _, files := range scan.whole {
		seals = append(seals, files.seal)
	}
	for _, seal := range scan.seals {
		if _, err := os.Stat(filepath.Join(d.dir, snapshotsDir, seal.ID)); err == nil && scan.damaged[seal.ID] != nil {
			seals = append(seals, seal) // Without its seal, a damaged snapshot could pass for whole.
		}
	}
	if slices.Equal(seals, scan.seals) {
		return nil
	}
	stored, err := json.Marshal(seals)
	if err != nil {
		return err
	}
	return d.Set([]byte(keySnapshots), stored)
}

// Create implements raft.SnapshotStore.
func (d *Disk) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, transport raft.Transport) (raft.SnapshotSink, error) {
	sink, err := d.snapshots.Create(version, index, term, configuration, configurationIndex, transport)
	if err != nil {
		return nil, err
	}
	return sealingSink{sink, d}, nil
}

// sealingSink is a snapshot that is being written.
type sealingSink struct {
	raft.SnapshotSink
	stores *Disk
}

// Close seals the snapshot before Raft trims the log up to it.
func (s sealingSink) Close() error {
	s.stores.sealing <- struct{}{}
	defer func() { <-s.stores.sealing }()
	if err := s.SnapshotSink.Close(); err != nil {
		return err
	}
	scan, err := s.stores.scanSnapshots()
	if err != nil {
		return err
	}
	return cmp.Or(scan.damaged[s.ID()], s.stores.sealSnapshots(scan))
}

// List implements raft.SnapshotStore.
func (d *Disk) List() ([]*raft.SnapshotMeta, error) { return d.snapshots.List() }

// Open implements raft.SnapshotStore. It checks the snapshot again each time, so that no damage is sent to a follower.
func (d *Disk) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	d.sealing <- struct{}{}
	defer func() { <-d.sealing }()
	if _, err := os.Stat(filepath.Join(d.dir, snapshotsDir, id)); err != nil {
		return nil, nil, err // This is no damage: a newer snapshot has replaced it since it was listed.
	}
	seals, err := d.snapshotSeals()
	if err != nil {
		return nil, nil, err
	}
	files, err := readSnapshotFiles(d.dir, id, seals)
	if err != nil {
		return nil, nil, err
	}
	return &files.meta, io.NopCloser(bytes.NewReader(files.state)), nil
}
