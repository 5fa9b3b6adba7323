package segment

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/klamm-mq/klamm/internal/codec"
)

// A segment gets into the checkpoint in three steps. Under the log's mutex, the store takes the segment's Info and a View.
// With no lock held, it calls View.WriteIndexes, syncs the files and writes the checkpoint. Under the mutex again, it calls
// Segment.MarkCheckpointed. Appends go on meanwhile, and are left for the next checkpoint.

// Info is what the checkpoint records of a segment: its offsets, sizes in bytes and times, and how far its indexes go. It is
// enough to use the segment after a start without reading any of its files.
type Info struct {
	Base, End, Size                         int64
	MaxTimestamp, FirstTimestamp, CreatedMs int64
	LargestBatch, IndexedAt, Generation     int64
	// The index files may go on past these many rows. Such rows are left over from a truncation or a crash, and are ignored.
	IndexRows, AbortRows int64

	HasGaps bool
	Damage  []Damage
}

// Fields codes the Info. The order is a stored format.
func (i *Info) Fields(c *codec.Codec) {
	c.Int64s(&i.Base, &i.End, &i.Size, &i.MaxTimestamp, &i.FirstTimestamp, &i.CreatedMs)
	c.Int64s(&i.LargestBatch, &i.IndexedAt, &i.Generation, &i.IndexRows, &i.AbortRows)
	c.Require(min(i.Base, i.Size, i.IndexRows, i.AbortRows) >= 0 && i.Base <= i.End, "a segment has impossible bounds")

	c.Flag(&i.HasGaps)
	codec.List(c, &i.Damage, func(c *codec.Codec, d *Damage) {
		c.Int64s(&d.From.Offset, &d.From.Position, &d.To.Offset, &d.To.Position)
		codec.Text(c, &d.Reason)
	})
}

// Restore returns the segment in dir that a checkpoint describes. It does no I/O.
func (d *Disk) Restore(dir string, i Info) *Segment {
	s := d.NewSegment(i.Base, d.files.Add(Path(dir, i.Base, LogSuffix)))
	s.end, s.size, s.largestBatch = i.End, i.Size, i.LargestBatch
	s.maxTimestamp, s.firstTimestamp, s.createdMs = i.MaxTimestamp, i.FirstTimestamp, i.CreatedMs
	s.generation, s.hasGaps, s.damage = i.Generation, i.HasGaps, i.Damage
	s.syncedSize, s.entrySynced, s.inCheckpoint = i.Size, true, true

	s.indexedAt = i.IndexedAt
	s.addStoredRows(&s.index, IndexSuffix, i.IndexRows)
	s.addStoredRows(&s.aborts, AbortSuffix, i.AbortRows)
	s.abortsUnchecked = i.AbortRows > 0
	return s
}

// addStoredRows notes that a table's file has more rows.
func (s *Segment) addStoredRows(t *table, suffix string, rows int64) {
	if rows > 0 && t.file == nil {
		t.file = s.disk.files.Add(s.Path(suffix))
	}
	t.stored += rows
}

// PrepareCheckpoint returns the segment's Info. The running sum of offsets is not stored, so if that vouches for a batch
// after a gap, it first goes into an index entry.
func (s *Segment) PrepareCheckpoint() Info {
	if s.hasUnindexedGap {
		s.addIndexEntry()
	}
	return Info{
		Base: s.base, End: s.end, Size: s.size,
		MaxTimestamp: s.maxTimestamp, FirstTimestamp: s.firstTimestamp, CreatedMs: s.createdMs,
		LargestBatch: s.largestBatch, IndexedAt: s.indexedAt, Generation: s.generation,
		IndexRows: s.index.len(), AbortRows: s.aborts.len(), HasGaps: s.hasGaps, Damage: s.damage,
	}
}

// HasPendingRows reports whether an index has rows that are only in memory.
func (d *description) HasPendingRows() bool {
	return len(d.index.pending) > 0 || len(d.aborts.pending) > 0
}

// WriteIndexes writes the rows that are only in memory, and syncs nothing. It can be repeated.
func (v *View) WriteIndexes() error {
	if err := v.writePendingRows(&v.index, IndexSuffix); err != nil {
		return err
	}
	return v.writePendingRows(&v.aborts, AbortSuffix)
}

func (v *View) writePendingRows(t *table, suffix string) error {
	if len(t.pending) == 0 {
		return nil
	}

	// If the file has gone missing with its stored rows, their place in the new one reads as damaged, and they are rebuilt.
	path := v.Path(suffix)
	file, err := v.disk.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := v.disk.fs.MkdirAll(filepath.Dir(path)); err != nil {
			return err
		}
		file, err = v.disk.fs.Create(path)
	}
	if err != nil {
		return err
	}

	_, err = file.WriteAt(encodeRows(t.pending, t.stored), t.stored*RowSize)
	if err == nil {
		err = file.Truncate(t.len() * RowSize)
	}
	return errors.Join(err, file.Close())
}

// DerivedPathsToSync returns what must be synced, besides the .log file, before a checkpoint may describe the view: the
// indexes that WriteIndexes changes, a new segment's snapshot, and the directory if any of them is a new file.
func (v *View) DerivedPathsToSync() []string {
	var paths []string
	if !v.inCheckpoint && v.base > 0 {
		paths = append(paths, v.Path(SnapshotSuffix), v.dir())
	}
	for suffix, t := range map[string]*table{IndexSuffix: &v.index, AbortSuffix: &v.aborts} {
		if len(t.pending) == 0 {
			continue
		}
		paths = append(paths, v.Path(suffix))
		if t.stored == 0 {
			paths = append(paths, v.dir())
		}
	}
	return paths
}

// MarkCheckpointed notes that a checkpoint describes the segment as the view does, and frees the rows that the view wrote.
func (s *Segment) MarkCheckpointed(v *View) {
	s.inCheckpoint = true
	s.markRowsStored(&s.index, IndexSuffix, len(v.index.pending))
	s.markRowsStored(&s.aborts, AbortSuffix, len(v.aborts.pending))
}

func (s *Segment) markRowsStored(t *table, suffix string, rows int) {
	if rows > 0 {
		s.addStoredRows(t, suffix, int64(rows))
		t.pending = append([]row(nil), t.pending[rows:]...) // A copy lets go of the stored rows' memory.
	}
}

// NeedsSync reports whether a power cut could lose some of the .log file, or all of it.
func (s *Segment) NeedsSync() bool { return s.syncedSize < s.size || !s.entrySynced }

// EntryIsSynced reports whether the .log file's directory entry is durable.
func (s *Segment) EntryIsSynced() bool { return s.entrySynced }

// MarkSynced notes that the .log file's directory entry and its first size bytes are durable.
func (s *Segment) MarkSynced(size int64) {
	s.syncedSize, s.entrySynced = max(s.syncedSize, size), true
}
