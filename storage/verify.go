package storage

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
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

// Verify reads every record of every log, and holds the files against the checkpoint and each other. It tells progress
// of each batch's size. The error is about the files that belong to no log.
func (o *Offline) Verify(progress func(bytes int)) ([]Verified, error) {
	entries, err := readDir(o.dir)
	if err != nil {
		return nil, err
	}
	c, damage := o.checkpoint(entries)
	if c == nil {
		return nil, damage
	}
	logs, err := c.logs(entries)
	var all []Verified
	for _, saved := range logs {
		v := verifier{
			Verified: Verified{ID: saved.id, Start: saved.start, End: saved.start},
			progress: progress, history: saved.epochs, epoch: -1, rebuilding: c.size == 0,
		}
		v.log(filepath.Join(o.dir, saved.id.String()), saved)
		all = append(all, v.Verified)
	}
	return all, errors.Join(damage, err)
}

func readDir(dir string) ([]vfs.Entry, error) { return vfs.OS().ReadDir(dir) }

// checkpoint returns the checkpoint as a start would take it: empty if it is to be rebuilt, and nil if it is refused.
func (o *Offline) checkpoint(entries []vfs.Entry) (c *checkpoint, damage error) {
	path := filepath.Join(o.dir, checkpointFile)
	c = &checkpoint{path: path, records: map[int64][]byte{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return nil, err
	}
	if err := c.load(data); err != nil {
		return nil, damagedCheckpoint(path, err)
	}
	markerPath := filepath.Join(o.dir, cleanFile)
	marker, err := os.ReadFile(markerPath)
	if c.wentBack(entries, marker) {
		return &checkpoint{path: path}, fmt.Errorf("%s is damaged at its end, or is an old copy; a broker rebuilds this file", path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil && parseCleanMarker(marker, c.size) < 0 {
		err = fmt.Errorf("%s is damaged, or is not this checkpoint's; a broker assumes a crash", markerPath)
	}
	return c, err
}

// logs returns what the checkpoint says of each log, and an empty state for one that is newer than it.
func (c *checkpoint) logs(entries []vfs.Entry) ([]state, error) {
	byName := map[string]state{}
	for _, e := range entries {
		if serial, ok := parseDiscardedName(e.Name); ok && e.Dir {
			delete(c.records, serial)
		} else if id, ok := parseLogName(e.Name); ok && e.Dir {
			byName[e.Name] = state{id: id}
		}
	}
	for _, record := range c.records {
		saved, _, err := decodeState(record)
		if err != nil {
			return nil, damagedCheckpoint(c.path, err)
		}
		byName[saved.id.String()] = saved
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b state) int {
		return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Partition, b.id.Partition))
	}), nil
}

type verifier struct {
	Verified
	progress   func(int)
	history    epochs
	epoch      int32
	rebuilding bool // there is no checkpoint, so every batch counts as once synced
}

// currentPath returns where one of a segment's files is now. The next start finishes a compaction that left it under
// its temporary name.
func currentPath(dir string, g *segment, suffix string) string {
	path := segmentPath(dir, g.base, suffix)
	if _, err := os.Stat(cleanedName(path, g.generation)); err == nil {
		return cleanedName(path, g.generation)
	}
	return path
}

func (v *verifier) report(findings ...error) {
	v.Damage = append(v.Damage, slices.DeleteFunc(findings, func(err error) bool { return err == nil })...)
}

func (v *verifier) log(dir string, saved state) {
	for _, g := range saved.segments {
		v.End = g.base
		v.file(dir, g, g == saved.active())
		v.report(verifySnapshot(segmentPath(dir, g.base, snapshotSuffix), saved.epochs.at(g.base-1)))
	}
	path := filepath.Join(dir, metadataFile)
	if label, _ := os.ReadFile(path); len(saved.segments) > 0 && !bytes.Equal(label, encodeMetadata(saved.id.TopicID)) {
		v.report(fmt.Errorf("%s does not hold the topic's ID, %s", path, formatUUID(saved.id.TopicID)))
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
			v.file(dir, &segment{base: base, end: base}, true)
		default:
			v.TornTail = fmt.Errorf("%s does not follow offset %d", path, v.End)
		}
	}
	if entries, _ := readDir(dir); v.rebuilding { // a failure to list the directory was reported above
		v.Start = min(slices.Max(append(startsIn(entries), v.Start)), v.End)
	}
}

// file checks a segment, of which g describes the synced part. Only the last may go on past that.
func (v *verifier) file(dir string, g *segment, last bool) {
	path, indexes := currentPath(dir, g, logSuffix), newIndexVerifier(dir, g)
	defer indexes.close()
	var read int64
	err := ReadSegment(path, func(position int64, b batch.Batch) error {
		synced := position < g.size
		if !synced && !last {
			return fmt.Errorf("%s goes on past the %d bytes that it had", path, g.size)
		}
		if err := v.batch(b, g, synced); err != nil {
			return &BadBatch{path, position, err}
		}
		if err := indexes.add(b, position+int64(b.Size())); err != nil {
			return &BadBatch{path, position, err}
		}
		read += int64(b.Size())
		return nil
	})
	_, bad := errors.AsType[*BadBatch](err)
	switch {
	case err == nil && read < g.size:
		v.Damage = append(v.Damage, fmt.Errorf("%s has %d bytes, and had %d", path, read, g.size))
	case err == nil, g.size == 0 && errors.Is(err, fs.ErrNotExist):
		v.report(indexes.index.finish(), indexes.aborts.finish())
	case bad && read >= g.size && last && !v.rebuilding:
		v.TornTail = err
		v.report(indexes.index.finish(), indexes.aborts.finish())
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
	if epoch := v.history.at(b.BaseOffset()); synced && epoch >= 0 && epoch != b.LeaderEpoch() {
		return fmt.Errorf("a batch has leader epoch %d, and was written in %d", b.LeaderEpoch(), epoch)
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
