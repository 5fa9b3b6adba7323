package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// Verified is what Verify found in one log.
type Verified struct {
	ID                      ID
	Start, End              int64
	Batches, Records, Bytes int64
	// Damage lists faults in what was once synced: for each file, the first.
	Damage []error
	// TornTail is a fault past that. A crash leaves one, and the next start cuts it.
	TornTail error
}

// Verify reads every record of every log, and holds the files against the checkpoint. It tells progress of each
// batch's size. Indexes are not checked, since a broker rebuilds a bad one.
func (o *Offline) Verify(progress func(bytes int)) ([]Verified, error) {
	logs, checkpointed, err := o.logs()
	var all []Verified
	for _, saved := range logs {
		v := verifier{Verified: Verified{ID: saved.id, Start: saved.start, End: saved.start}, progress: progress, epoch: -1, rebuilding: !checkpointed}
		v.log(filepath.Join(o.dir, saved.id.String()), saved)
		all = append(all, v.Verified)
	}
	return all, err
}

// logs returns what the checkpoint says of each log, and an empty state for one that is newer than it.
func (o *Offline) logs() (logs []state, checkpointed bool, err error) {
	entries, err := os.ReadDir(o.dir)
	if err != nil {
		return nil, false, err
	}
	c := checkpoint{path: filepath.Join(o.dir, checkpointFile), records: map[int64][]byte{}}
	data, err := os.ReadFile(c.path)
	if checkpointed = err == nil; checkpointed {
		if err := c.load(data); err != nil {
			return nil, false, damagedCheckpoint(c.path, err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	byName := map[string]state{}
	for _, e := range entries {
		if serial, ok := parseDiscardedName(e.Name()); ok && e.IsDir() {
			delete(c.records, serial)
		} else if id, ok := parseLogName(e.Name()); ok && e.IsDir() {
			byName[e.Name()] = state{id: id}
		}
	}
	for _, record := range c.records {
		saved, _, err := decodeState(record)
		if err != nil {
			return nil, false, damagedCheckpoint(c.path, err)
		}
		byName[saved.id.String()] = saved
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b state) int {
		return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Partition, b.id.Partition))
	}), checkpointed, nil
}

type verifier struct {
	Verified
	progress   func(int)
	epoch      int32
	rebuilding bool // there is no checkpoint, so every batch counts as once synced
}

func (v *verifier) log(dir string, saved state) {
	for _, g := range saved.segments {
		path := segmentPath(dir, g.base, logSuffix)
		if _, err := os.Stat(cleanedName(path, g.generation)); err == nil {
			path = cleanedName(path, g.generation) // the next start finishes this compaction
		}
		v.End = g.base
		v.file(path, g, g == saved.active())
	}
	files, err := SegmentFiles(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		v.Damage = append(v.Damage, err)
	}
	for i, path := range files {
		base, _, _ := parseSegmentName(filepath.Base(path))
		if v.rebuilding && i == 0 {
			v.Start = base
		}
		switch {
		case v.TornTail != nil || saved.segmentWithBase(base) != nil || base < saved.end:
		case base == v.End || v.rebuilding:
			v.End = base
			v.file(path, &segment{base: base, end: base}, true)
		default:
			v.TornTail = fmt.Errorf("%s does not follow offset %d", path, v.End)
		}
	}
}

// file checks a segment, of which g describes the synced part. Only the last may go on past that.
func (v *verifier) file(path string, g *segment, last bool) {
	var read int64
	err := ReadSegment(path, func(position int64, b batch.Batch) error {
		synced := position < g.size
		if !synced && !last {
			return errStop
		}
		if err := v.batch(b, g, synced); err != nil {
			return &BadBatch{path, position, err}
		}
		read += int64(b.Size())
		return nil
	})
	_, bad := errors.AsType[*BadBatch](err)
	switch {
	case err == nil && read < g.size:
		v.Damage = append(v.Damage, fmt.Errorf("%s has %d bytes, and had %d", path, read, g.size))
	case err == nil, errors.Is(err, errStop), g.size == 0 && errors.Is(err, fs.ErrNotExist):
	case bad && read >= g.size && !v.rebuilding:
		if last {
			v.TornTail = err
		}
	default:
		v.Damage = append(v.Damage, err)
	}
	v.End = max(v.End, g.end)
}

// batch also checks the offset and the leader epoch, which the CRC does not cover.
func (v *verifier) batch(b batch.Batch, g *segment, synced bool) error {
	v.progress(b.Size())
	if err := b.CheckCRC(); err != nil {
		return err
	}
	next := v.End
	if !synced {
		next = max(next, g.end)
	}
	gaps := synced && g.gaps || v.rebuilding
	if b.BaseOffset() < next || b.BaseOffset() > next && !gaps || synced && b.LastOffset() >= g.end {
		return fmt.Errorf("a batch has offset %d, where %d comes next", b.BaseOffset(), next)
	}
	if b.LeaderEpoch() < v.epoch {
		return fmt.Errorf("the leader epoch falls from %d to %d", v.epoch, b.LeaderEpoch())
	}
	if err := b.Each(func(batch.Record) error { return nil }); err != nil {
		return err
	}
	if !b.Control() {
		v.Records += int64(b.Count())
	}
	v.End, v.epoch, v.Batches, v.Bytes = b.LastOffset()+1, b.LeaderEpoch(), v.Batches+1, v.Bytes+int64(b.Size())
	return nil
}
