package segment

import (
	"bytes"
	"errors"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// maxPendingRows is how much of a replacement's index is held in memory. That of a whole segment can take many MiB.
const maxPendingRows = 1024

// Replacement is a compacted segment in the making, which will take the place of one or more consecutive segments.
//
// Its files have temporary names until a checkpoint lists its generation. After a crash, recovery finishes the renames if
// the checkpoint does, and removes the files if it does not. The calls come in this order: Copy for each source, Finish,
// Sync and Install. Discard may come at any point before Install.
type Replacement struct {
	segment *Segment
	dir     string
	options ReplacementOptions

	files     map[string]vfs.File // It holds the temporary files, by the suffix of their final names.
	unwritten []byte              // It holds the segment's last bytes, until there are enough for one write.
	changed   bool
}

// ReplacementOptions configure a Replacement.
type ReplacementOptions struct {
	IndexInterval int
	NowMs         int64
	// CheckSpace is called before each write, and its error ends the work.
	CheckSpace func(bytes int64) error
}

// NewReplacement starts the replacement of segments, of which first is the first. It creates no file yet.
func NewReplacement(first *View, options ReplacementOptions) *Replacement {
	s := first.disk.NewSegment(first.base, nil)
	s.generation = first.generation + 1
	return &Replacement{segment: s, dir: first.dir(), options: options, files: map[string]vfs.File{}}
}

// Copy appends what filter leaves of each batch of the next source. The filter returns nil to drop a batch.
func (r *Replacement) Copy(source *View, filter func(batch.Batch) (batch.Batch, error)) error {
	aborts := source.readAborts()
	defer aborts.close()
	var nextAbort int64

	return source.EachBatch(source.Head(), func(b batch.Batch) error {
		kept, err := filter(b)
		if err != nil {
			return err
		}
		r.changed = r.changed || !bytes.Equal(kept, b)
		if kept == nil {
			return nil
		}

		// An aborted transaction stays in the index for as long as its marker stays in the log.
		for ; kept.Control() && nextAbort < aborts.len(); nextAbort++ {
			txn := aborts.at(nextAbort, pageRows).abort()
			if aborts.err != nil {
				return aborts.err
			}
			if txn.MarkerOffset > kept.BaseOffset() {
				break
			}
			if txn.MarkerOffset == kept.BaseOffset() {
				r.segment.AppendAbort(txn)
			}
		}
		return r.append(kept)
	})
}

func (r *Replacement) append(b batch.Batch) error {
	r.segment.add(b, r.options.IndexInterval, r.options.NowMs)
	r.unwritten = append(r.unwritten, b...)
	if len(r.segment.index.pending) >= maxPendingRows {
		if err := r.writeRows(&r.segment.index, IndexSuffix); err != nil {
			return err
		}
	}
	if len(r.unwritten) < largeBufferBytes {
		return nil
	}
	return r.writeBatches()
}

// Changed reports whether any batch was dropped or altered.
func (r *Replacement) Changed() bool { return r.changed }

// Finish completes the temporary files. Last is the last source.
func (r *Replacement) Finish(last *View) error {
	s := r.segment
	s.addIndexEntry() // Its sum vouches for the last batches.
	s.ExtendTo(last.end)
	s.createdMs = last.createdMs

	err := r.writeBatches()
	if err == nil {
		err = r.writeRows(&s.index, IndexSuffix)
	}
	if err == nil {
		err = r.writeRows(&s.aborts, AbortSuffix)
	}
	return err
}

// writeRows moves a table's pending rows to its file. No view of the segment exists yet, so their memory can be used again.
func (r *Replacement) writeRows(t *table, suffix string) error {
	if len(t.pending) == 0 {
		return nil
	}
	data, position := encodeRows(t.pending, t.stored), t.stored*RowSize
	t.stored, t.pending = t.len(), t.pending[:0]
	return r.write(suffix, data, position)
}

func (r *Replacement) writeBatches() error {
	data := r.unwritten
	r.unwritten = r.unwritten[:0]
	return r.write(LogSuffix, data, r.segment.size-int64(len(data)))
}

func (r *Replacement) write(suffix string, data []byte, position int64) error {
	if err := r.options.CheckSpace(int64(len(data))); err != nil {
		return err
	}

	if r.files[suffix] == nil {
		file, err := r.segment.disk.fs.Create(r.temporaryPath(suffix))
		if err != nil {
			return err
		}
		r.files[suffix] = file
	}
	_, err := r.files[suffix].WriteAt(data, position)
	return err
}

func (r *Replacement) temporaryPath(suffix string) string {
	return CleanedPath(Path(r.dir, r.segment.base, suffix), r.segment.generation)
}

// Sync makes the content of the temporary files durable. The caller syncs their directory.
func (r *Replacement) Sync() error {
	for _, file := range r.files {
		if err := file.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// Discard closes and removes the temporary files. After Install it does nothing.
func (r *Replacement) Discard() error {
	var err error
	for suffix, file := range r.files {
		err = errors.Join(err, file.Close(), r.segment.disk.fs.RemoveAll(r.temporaryPath(suffix)))
	}
	return err
}

// Install returns the new segment, which can be read at once through the open temporary files. It does no I/O. The steps
// give the files their final names, and must wait until a checkpoint lists the segment. A step that fails can be repeated.
func (r *Replacement) Install() (s *Segment, steps []func() error) {
	s = r.segment
	s.MarkSynced(s.size)
	disk := s.disk

	adopt := func(suffix string) *filecache.File {
		path, temporary := Path(r.dir, s.base, suffix), r.temporaryPath(suffix)
		if r.files[suffix] == nil {
			// The old segment may have an index that the new one does without.
			steps = append(steps, func() error { return disk.fs.RemoveAll(path) })
			return nil
		}

		file := disk.files.AdoptBeforeRename(path, r.files[suffix])
		steps = append(steps, func() error {
			err := disk.fs.Rename(temporary, path)
			if err == nil {
				file.Renamed()
			}
			return err
		})
		return file
	}
	s.file = adopt(LogSuffix)
	s.index = table{file: adopt(IndexSuffix), stored: s.index.len()}
	s.aborts = table{file: adopt(AbortSuffix), stored: s.aborts.len()}

	r.files = nil // The file cache owns them now.
	return s, steps
}
