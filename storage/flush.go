package storage

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
)

// unsynced is what a sync of a log must cover to make end durable.
type unsynced struct {
	end         int64
	truncations uint64
	segments    []*segment
	sizes       []int64
	entries     []string // directories, and files that are written once
}

func (l *Log) unsyncedLocked() unsynced {
	u := unsynced{end: l.end, truncations: l.truncations.Load()}
	linked := true
	for _, s := range l.segments[l.segmentAt(l.synced-1):] {
		if s.syncedSize < s.size || !s.linked {
			u.segments, u.sizes = append(u.segments, s), append(u.sizes, s.size)
			linked = linked && s.linked
		}
	}
	if l.created && !l.linked {
		u.entries = append(u.entries, filepath.Join(l.dir, metadataFile), l.dir, l.store.dir)
	} else if !linked {
		u.entries = append(u.entries, l.dir)
	}
	return u
}

func (l *Log) markSyncedLocked(u unsynced) {
	if l.truncations.Load() != u.truncations {
		return
	}
	for i, s := range u.segments {
		s.syncedSize, s.linked = max(s.syncedSize, u.sizes[i]), true
	}
	l.linked = l.linked || len(u.entries) > 1
	l.synced = max(l.synced, u.end)
}

// Sync returns once the batches below end are on disk. Callers that wait
// together share one fsync, and appends go on meanwhile.
func (l *Log) Sync(end int64) error {
	for {
		if done, err := l.isSynced(end); done {
			return err
		}
		l.syncing.lock()
		done, err := l.isSynced(end)
		if !done {
			err = l.syncFiles()
		}
		l.syncing.unlock()
		if done || err != nil {
			return err
		}
	}
}

func (l *Log) isSynced(end int64) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.usableLocked()
	return err != nil || l.synced >= min(end, l.end), err
}

func (l *Log) syncFiles() error {
	s := l.store
	l.mu.Lock()
	u := l.unsyncedLocked()
	l.mu.Unlock()
	for _, g := range u.segments {
		// What replaces a retired segment was synced first.
		if err := s.files.pin(g.file); errors.Is(err, errRetired) {
			continue
		} else if err != nil {
			return err
		}
		err := g.file.Sync()
		s.files.unpin(g.file)
		if err != nil {
			return s.fail(err)
		}
	}
	if err := s.sync(u.entries...); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.markSyncedLocked(u)
	return nil
}

// capture is a log's state at one moment, on its way into the checkpoint.
type capture struct {
	log *Log
	unsynced
	record, producers []byte
	start, cleaned    int64
	staleStartFile    bool
	views             []view // segments that are new or have new index rows
	err               error
}

func (l *Log) capture() *capture {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &capture{log: l, unsynced: l.unsyncedLocked(), start: l.start, cleaned: l.cleaning.offset}
	for _, s := range l.segments {
		if s.gapPastIndex {
			s.addIndexRow()
		}
	}
	c.staleStartFile = l.startFileIsStale()
	c.record, c.producers = l.encode(l.store.FormatLevel())
	for _, s := range l.segments {
		if !s.saved || len(s.index.pending) > 0 || len(s.aborts.pending) > 0 {
			c.views = append(c.views, l.viewLocked(s))
		}
	}
	return c
}

// save syncs logs and records their state in the checkpoint, and then does the
// file changes that waited for that. What fails is tried again at the next
// flush. Store.upkeep is held.
func (s *Store) save(logs ...*Log) error {
	if err := s.failure(); err != nil {
		return err
	}
	var captures []*capture
	var paths []string
	for _, l := range logs {
		if !l.gone {
			c := l.capture()
			captures, paths = append(captures, c), append(paths, c.writeIndexes()...)
			if c.staleStartFile {
				err := s.WithReserve(func() error { return l.moveStartFile(c.start) })
				c.err, paths = cmp.Or(c.err, diskError(err)), append(paths, l.dir)
			}
		}
	}
	if s.renamed.Load() {
		paths = append(paths, s.dir)
	}
	slices.Sort(paths)
	err := s.sync(slices.Compact(paths)...)
	if err == nil {
		s.renamed.Store(false)
		err = s.commitCaptures(captures)
	}
	var first error
	for _, c := range captures {
		if c.err = cmp.Or(err, c.err); c.err == nil {
			c.err = c.finish()
		}
		if c.err != nil {
			c.log.markDirty()
		}
		first = cmp.Or(first, c.err)
	}
	return cmp.Or(err, first)
}

func (s *Store) commitCaptures(captures []*capture) error {
	changes := map[int64][]byte{}
	for _, serial := range s.forgotten {
		changes[serial] = nil
	}
	for _, c := range captures {
		l := c.log
		l.mu.Lock()
		l.markSyncedLocked(c.unsynced)
		l.mu.Unlock()
		if c.err == nil && !slices.Equal(c.record, s.checkpoint.records[l.serial]) {
			changes[l.serial] = c.record
		}
	}
	if len(changes) == 0 {
		return nil
	}
	if err := s.commit(changes); err != nil {
		return err
	}
	s.forgotten = nil
	return nil
}

// writeIndexes stores the captured index rows, and returns every path to sync.
func (c *capture) writeIndexes() []string {
	l, paths := c.log, slices.Clone(c.entries)
	for _, s := range c.segments {
		paths = append(paths, s.file.path)
	}
	for i := range c.views {
		v := &c.views[i]
		if !v.saved && v.base > 0 {
			paths = append(paths, l.path(v.base, snapshotSuffix), l.dir)
		}
		for suffix, t := range map[string]*table{indexSuffix: &v.index, abortSuffix: &v.aborts} {
			if len(t.pending) == 0 {
				continue
			}
			path := l.path(v.base, suffix)
			if paths = append(paths, path); t.stored == 0 {
				paths = append(paths, l.dir)
			}
			err := l.store.WithReserve(func() error { return l.store.writeRows(path, t) })
			c.err = cmp.Or(c.err, diskError(err))
		}
	}
	return paths
}

// writeRows writes a table's pending rows. Should the stored ones have gone
// missing, their place reads as damaged and they are rebuilt.
func (s *Store) writeRows(path string, t *table) error {
	f, err := s.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.fs.MkdirAll(filepath.Dir(path)); err == nil {
			f, err = s.fs.Create(path)
		}
	}
	if err != nil {
		return err
	}
	_, err = f.WriteAt(encodeRows(t.pending, t.stored), t.stored*rowSize)
	if err == nil {
		err = f.Truncate(t.len() * rowSize)
	}
	return errors.Join(err, f.Close())
}

// finish acts on a capture that is now in the checkpoint.
func (c *capture) finish() error {
	l := c.log
	l.mu.Lock()
	for _, v := range c.views {
		s := v.origin
		s.saved = true
		s.index.markStored(len(v.index.pending), l, s.base, indexSuffix)
		s.aborts.markStored(len(v.aborts.pending), l, s.base, abortSuffix)
	}
	l.savedStart, l.savedCleaned = c.start, c.cleaned
	committed := l.snapshots[0].offset <= l.highWatermark
	l.mu.Unlock()
	if committed && l.snapshots[0].data != nil {
		l.snapshots[1] = l.snapshots[0]
	}
	l.snapshots[0] = snapshot{c.end, c.producers}
	for ; len(l.chores) > 0; l.chores = l.chores[1:] {
		if err := l.chores[0](); err != nil {
			return diskError(err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.chores, l.cutPending = nil, false
	return nil
}

func (t *table) markStored(rows int, l *Log, base int64, suffix string) {
	if rows == 0 {
		return
	}
	if t.file == nil {
		t.file = &cachedFile{path: l.path(base, suffix)}
	}
	t.stored, t.pending = t.stored+int64(rows), append([]row(nil), t.pending[rows:]...)
}
