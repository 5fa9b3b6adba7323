package storage

import (
	"errors"
	"io/fs"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// startSuffix ends the name of an empty file that is named after the log's start. A log has one once deleted records have
// shared a segment with live ones, so that they stay deleted if the checkpoint has to be rebuilt. A name needs no free
// block and changes atomically.
const startSuffix = ".start"

// FollowStart raises the log's start to its leader's, or to the high watermark if that is lower. It does no I/O: the
// store soon saves all the starts that have moved together, and SavedStart then shows it.
func (l *Log) FollowStart(offset int64) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset = min(offset, l.highWatermark)
	if l.closed || offset <= l.start {
		return false
	}
	l.start = offset
	l.epochs.trim(offset)
	l.markDirtyLocked() // A stop may come before the starts are saved.
	if !l.startMoved {
		l.startMoved = true
		l.store.plan(&l.store.agenda.startsAt, 0, func(a *agenda) { a.moved = append(a.moved, l) })
	}
	return true
}

// SavedStart returns the start that the log would have after a power cut.
func (l *Log) SavedStart() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(l.savedStart, l.start)
}

// saveStarts does what FollowStart left undone.
func (s *Store) saveStarts() error {
	s.upkeep.lock()
	defer s.upkeep.unlock()
	logs := take(s, &s.agenda.moved)
	for _, l := range logs {
		l.mu.Lock()
		l.startMoved = false
		start := l.start
		l.mu.Unlock()
		l.advanceStart(start)
	}
	return s.saveFreeingSpace(logs)
}

// startFileIsStale reports whether the log's directory lacks a file for the start. Store.upkeep and the mutex are held.
func (l *Log) startFileIsStale() bool {
	hidesRecords := len(l.segments) > 0 && l.segments[0].base < l.start
	return l.startFile != l.start && (hidesRecords || l.startFile > 0)
}

// moveStartFile leaves the directory to be synced. Store.upkeep is held.
func (l *Log) moveStartFile(start int64) error {
	disk, path := l.store.fs, l.path(start, startSuffix)
	err := disk.Rename(l.path(l.startFile, startSuffix), path)
	if errors.Is(err, fs.ErrNotExist) {
		err = vfs.WriteFile(disk, path, nil)
	}
	// A missing directory holds no records to keep deleted.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.startFile = start
	return nil
}

// startsIn returns the offsets that a partition directory's start files name, in order.
func startsIn(files []vfs.Entry) (starts []int64) {
	for _, e := range files {
		if start, suffix, ok := parseSegmentName(e.Name); ok && suffix == startSuffix {
			starts = append(starts, start)
		}
	}
	return starts
}

// recoverStart takes the start from its file if there is no checkpoint. Otherwise the checkpoint counts, since an earlier
// release may have run in between, and the file is made to agree.
func (r *recovery) recoverStart(l *Log, files []vfs.Entry) error {
	for _, start := range startsIn(files) {
		if l.startFile > 0 {
			if err := r.fs.RemoveAll(l.path(l.startFile, startSuffix)); err != nil {
				return err
			}
		}
		l.startFile = start
	}
	if r.rebuild && l.startFile > l.start {
		if len(l.segments) == 0 {
			l.state, l.synced = emptyState(l.id, l.startFile), l.startFile
		}
		l.SetHighWatermark(l.startFile)
		l.start = l.highWatermark
		l.markDirty()
	}
	if l.startFileIsStale() {
		l.markDirty()
	}
	return nil
}
