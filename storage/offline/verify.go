package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// LogReport is what Verify found in one log.
type LogReport struct {
	ID                      manifest.LogID
	Start, End              int64
	Batches, Records, Bytes int64

	// Damage lists the faults in what was once synced. Each file has at most its first.
	Damage []error
	// TornTail is a fault past that. A crash can leave one, and the next start cuts it off.
	TornTail error
}

// Verify reads every record of every log, and compares the files with the checkpoint and with each other. It calls progress
// with each batch's size. Its error is about the files that belong to no log, and may come with reports.
func (d *Dir) Verify(progress func(bytes int)) ([]LogReport, error) {
	listing, err := vfs.OS().ReadDir(d.path)
	if err != nil {
		return nil, err
	}
	checkpoint, damage := d.readCheckpoint(listing)
	if checkpoint == nil {
		return nil, damage
	}
	states, err := d.logStates(checkpoint, listing)

	var reports []LogReport
	for _, state := range states {
		v := newLogVerifier(filepath.Join(d.path, state.ID.String()), state, progress)
		v.noCheckpoint = checkpoint.Size() == 0
		reports = append(reports, v.run())
	}
	return reports, errors.Join(damage, err)
}

// readCheckpoint returns the checkpoint as a start would take it: empty if it is to be rebuilt, and nil if it is refused.
func (d *Dir) readCheckpoint(listing []vfs.Entry) (checkpoint *manifest.Checkpoint, damage error) {
	path := filepath.Join(d.path, manifest.CheckpointFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &manifest.Checkpoint{}, nil
	}
	if err != nil {
		return nil, err
	}
	checkpoint, err = manifest.ParseCheckpoint(data)
	if err != nil {
		return nil, manifest.CheckpointError(path, err)
	}

	stopPath := filepath.Join(d.path, manifest.CleanStopFile)
	data, err = os.ReadFile(stopPath)
	stop := manifest.ParseCleanStop(data)
	switch {
	case checkpoint.WentBack(listing, stop):
		return &manifest.Checkpoint{}, fmt.Errorf("%s is damaged at its end, or is an old copy; a broker rebuilds this file", path)
	case errors.Is(err, fs.ErrNotExist):
		return checkpoint, nil // The broker crashed.
	case err == nil && stop.BrokerEpochFor(checkpoint.Size()) < 0:
		return checkpoint, fmt.Errorf("%s is damaged, or is not this checkpoint's; a broker assumes a crash", stopPath)
	}
	return checkpoint, err
}

// logStates returns what the checkpoint says of each log, in order. A log that is newer than it gets an empty state.
func (d *Dir) logStates(checkpoint *manifest.Checkpoint, listing []vfs.Entry) ([]*manifest.LogState, error) {
	records := checkpoint.Records()
	byDir := map[string]*manifest.LogState{}
	for _, entry := range listing {
		if !entry.Dir {
			continue
		}
		if serial, discarded := manifest.ParseDiscardedDir(entry.Name); discarded {
			delete(records, serial)
		} else if id, isLog := manifest.ParseLogDir(entry.Name); isLog {
			byDir[entry.Name] = &manifest.LogState{ID: id}
		}
	}

	for _, record := range records {
		state, err := manifest.DecodeLogState(record)
		if err == nil {
			_, err = producer.Decode(state.Producers)
		}
		if err != nil {
			return nil, manifest.CheckpointError(filepath.Join(d.path, manifest.CheckpointFile), err)
		}
		byDir[state.ID.String()] = state
	}
	return slices.SortedFunc(maps.Values(byDir), func(a, b *manifest.LogState) int { return a.ID.Compare(b.ID) }), nil
}
