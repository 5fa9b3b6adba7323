package storage

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// replacement is a compacted segment in the making. Its files have temporary
// names until the checkpoint lists its generation; recovery finishes the
// renames from there, and removes the files otherwise.
type replacement struct {
	*segment
	log       *Log
	files     map[string]vfs.File // by suffix
	buf       []byte              // the segment's last bytes, not written yet
	changed   bool
	installed bool
}

// rewrite replaces consecutive segments by one that holds what is left of them.
func (p *pass) rewrite(sources []view) error {
	first, last := &sources[0], &sources[len(sources)-1]
	r := &replacement{segment: newSegment(first.base, nil), log: p.log, files: map[string]vfs.File{}, changed: len(sources) > 1}
	r.generation = first.generation + 1
	defer r.discard()
	for i := range sources {
		if err := p.copySegment(&sources[i], r); err != nil {
			return err
		}
	}
	if !r.changed {
		return nil
	}
	r.addIndexRow() // so that a sum of offsets covers the last batches too
	r.gaps, r.end, r.createdMs = true, last.end, last.createdMs
	if err := r.finish(); err != nil {
		return err
	}
	return p.commit(sources, func() { r.installLocked(sources) })
}

func (p *pass) copySegment(v *view, r *replacement) error {
	aborts := tableReader{table: v.aborts, view: v}
	defer aborts.close()
	var next int64
	return p.eachBatch(v, v.head(), func(b batch.Batch, aborted bool) error {
		out, err := p.filter(b, aborted)
		r.changed = r.changed || !bytes.Equal(out, b)
		if out == nil || err != nil {
			return err
		}
		for ; out.Control() && next < aborts.len(); next++ {
			abort := aborts.at(next, pageRows)
			if aborts.err != nil {
				return aborts.err
			}
			if abort.markerOffset() > out.BaseOffset() {
				break
			}
			if abort.markerOffset() == out.BaseOffset() {
				r.aborts.pending = append(r.aborts.pending, abort)
			}
		}
		r.add(out, p.config.IndexIntervalBytes, p.nowMs)
		if r.buf = append(r.buf, out...); len(r.buf) >= scanChunk {
			return r.flush()
		}
		return nil
	})
}

func (r *replacement) tempPath(suffix string) string {
	return cleanedName(r.log.path(r.base, suffix), r.generation)
}

func (r *replacement) write(suffix string, data []byte, position int64) (err error) {
	s := r.log.store
	// Compaction frees space in the end, so it may use half of the floor.
	if _, free, err := s.Space(); err != nil {
		return err
	} else if free-int64(len(data)) < s.config().LogFreeSpaceFloorBytes/2 {
		return fmt.Errorf("%w: %d bytes are free", ErrDiskFull, free)
	}
	f := r.files[suffix]
	if f == nil {
		if f, err = s.fs.Create(r.tempPath(suffix)); err != nil {
			return err
		}
		r.files[suffix] = f
	}
	_, err = f.WriteAt(data, position)
	return err
}

func (r *replacement) flush() error {
	data := r.buf
	r.buf = r.buf[:0]
	return r.write(logSuffix, data, r.size-int64(len(data)))
}

// finish makes the temporary files whole and durable.
func (r *replacement) finish() error {
	err := r.flush()
	if err == nil && r.index.len() > 0 {
		err = r.write(indexSuffix, encodeRows(r.index.pending, 0), 0)
	}
	if err == nil && r.aborts.len() > 0 {
		err = r.write(abortSuffix, encodeRows(r.aborts.pending, 0), 0)
	}
	if err != nil {
		return err
	}
	for _, f := range r.files {
		if err := f.Sync(); err != nil {
			return r.log.store.fail(err)
		}
	}
	return r.log.store.sync(r.log.dir)
}

func (r *replacement) discard() {
	if r.installed {
		return
	}
	s := r.log.store
	for suffix, f := range r.files {
		s.warn(errors.Join(f.Close(), s.fs.RemoveAll(r.tempPath(suffix))), "cannot remove an unfinished compaction")
	}
}

// commit applies change under the log's mutex and checkpoints it, unless the
// log or its settings have changed under the pass.
func (p *pass) commit(sources []view, change func()) error {
	l := p.log
	l.store.upkeep.lock()
	defer l.store.upkeep.unlock()
	if len(l.chores) > 0 {
		if err := l.store.save(l); err != nil {
			return err
		}
	}
	l.mu.Lock()
	err := l.usableLocked()
	overtaken := l.truncations.Load() != p.truncations || len(sources) > 0 && !slices.Contains(l.segments, sources[0].origin)
	if err == nil && (overtaken || l.config.Load() != p.config || p.removed >= l.removalBound) {
		err = errStop
	}
	if err == nil {
		change()
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	for _, v := range sources {
		l.store.files.retireSegments([]*segment{v.origin})
	}
	return l.store.save(l)
}

// installLocked puts the replacement in the log. Its open files serve readers
// until they have their final names.
func (r *replacement) installLocked(sources []view) {
	l, s := r.log, r.log.store
	i := slices.Index(l.segments, sources[0].origin)
	absorbed := slices.Clone(l.segments[i+1 : i+len(sources)])
	l.segments = slices.Replace(l.segments, i, i+len(sources), r.segment)
	r.installed, r.linked, r.syncedSize = true, true, r.size
	adopt := func(suffix string) *cachedFile {
		path, temp := l.path(r.base, suffix), r.tempPath(suffix)
		if r.files[suffix] == nil {
			l.chores = append(l.chores, func() error { return s.fs.RemoveAll(path) })
			return nil
		}
		f := s.files.hold(path, r.files[suffix])
		l.chores = append(l.chores, func() error {
			err := s.fs.Rename(temp, path)
			if err == nil {
				s.files.release(f)
			}
			return err
		})
		return f
	}
	r.file = adopt(logSuffix)
	r.index = table{file: adopt(indexSuffix), stored: r.index.len()}
	r.aborts = table{file: adopt(abortSuffix), stored: r.aborts.len()}
	l.chores = append(l.chores, func() error { return l.removeFiles(absorbed) }, func() error { return s.sync(l.dir) })
}
