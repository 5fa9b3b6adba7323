package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// A log's start moves for three reasons: retention, DeleteRecords, and on a follower, the leader's start. It never passes the
// high watermark, and only a truncation lowers it.

// AdvanceStart raises the log's start to offset, or to the high watermark if that is lower. That is durable on return, as
// DeleteRecords promises (KIP-107).
func (l *Log) AdvanceStart(offset int64) error {
	l.mu.Lock()
	alreadySaved := min(offset, l.highWatermark) <= l.savedStart
	l.mu.Unlock()
	if alreadySaved {
		return nil
	}

	l.store.maintenance.lock()
	defer l.store.maintenance.unlock()
	if err := l.checkOpen(); err != nil {
		return err
	}
	l.dropBelow(offset)
	if err := l.store.checkpointStarts(l); err != nil {
		return fmt.Errorf("record the start of %s: %w", l.id, err)
	}
	return nil
}

// FollowStart raises the log's start to its leader's, or to the high watermark if that is lower. It does no I/O, since it runs
// in the loop that fetches for all of that leader's partitions. The store soon saves all starts that have moved with one
// checkpoint, and SavedStart then shows it.
func (l *Log) FollowStart(offset int64) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset = min(offset, l.highWatermark)
	if l.closed || offset <= l.start {
		return false
	}

	l.start = offset
	l.epochs.TruncateFromStart(offset)
	l.markDirtyLocked() // A stop may come before saveStarts.
	if !l.startMoved {
		l.startMoved = true
		l.store.work.startMoved.add(l)
		l.store.requestWork(&l.store.work.saveStartsAt, 0)
	}
	return true
}

// SavedStart returns the start that the log would have after a power cut.
func (l *Log) SavedStart() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(l.savedStart, l.start)
}

// saveStarts does what FollowStart has left undone.
func (s *Store) saveStarts() error {
	s.maintenance.lock()
	defer s.maintenance.unlock()

	logs := s.work.startMoved.takeAll()
	for _, l := range logs {
		l.mu.Lock()
		l.startMoved = false
		start := l.start
		l.mu.Unlock()
		l.dropBelow(start)
	}
	return s.checkpointStarts(logs...)
}

// dropBelow raises the start in memory, and takes the segments below it out of the log. Their files go after the checkpoint,
// for which the caller calls checkpointStarts. Store.maintenance is held.
func (l *Log) dropBelow(offset int64) (changed bool) {
	l.mu.Lock()
	offset = max(l.start, min(offset, l.highWatermark))
	onlyAwaitsCut := l.cutPending && offset <= min(l.start, l.savedStart)
	if l.closed || onlyAwaitsCut {
		l.mu.Unlock()
		return false
	}
	moved := offset > l.start
	l.start = offset
	l.epochs.TruncateFromStart(offset)

	active := l.activeSegment()
	activeExpired := active != nil && active.Size() > 0 && active.End() <= offset && !l.cutPending
	l.mu.Unlock()

	if activeExpired {
		l.appendLock.lock()
		defer l.appendLock.unlock()

		// An empty segment keeps the log's end on record in a file's name. If there is no room for one, the checkpoint alone does.
		if l.Offsets().End == offset {
			l.store.warn(l.roll(), "cannot start an empty segment")
		}
	}

	dropped := l.takeSegmentsBelow(offset, activeExpired)
	if len(dropped) == 0 {
		return moved
	}
	segment.Retire(dropped...)
	l.afterCheckpoint = append(l.afterCheckpoint, func() error { return l.store.disk.RemoveFiles(dropped) })
	l.expired = append(l.expired, dropped...)
	return true
}

// takeSegmentsBelow removes from the log the segments that end at or below offset. It keeps an active segment that is empty.
// It takes one with batches only if takeActive is set, for which the caller holds the append lock.
func (l *Log) takeSegmentsBelow(offset int64, takeActive bool) []*segment.Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := l.segmentIndex(offset)
	reachesActive := count > 0 && count == len(l.segments)
	if reachesActive && (!takeActive || l.activeSegment().Size() == 0) {
		count--
	}
	if count == 0 {
		return nil
	}

	taken := l.segments[:count]
	l.segments = slices.Clone(l.segments[count:])
	return taken
}

// checkpointStarts is checkpointLogs after dropBelow. If the disk has no room for the checkpoint, the expired segments go
// first. The worst that a crash can then do is to report them as missing.
func (s *Store) checkpointStarts(logs ...*Log) error {
	err := s.checkpointLogs(logs...)
	if errors.Is(err, ErrDiskFull) {
		for _, l := range logs {
			s.warn(s.disk.RemoveFiles(l.expired), "cannot remove expired segments")
		}
		err = s.checkpointLogs(logs...)
	}

	for _, l := range logs {
		l.expired = nil
	}
	return err
}

// Deleted records that share a segment with live ones are hidden only by the log's start. So that they stay deleted if the
// checkpoint has to be rebuilt, such a log has a start file: an empty file that is named after the start. A name needs no free
// block, and changes atomically.

// startFileIsStaleLocked reports whether the start file is missing or names another offset. Store.maintenance is held too.
func (l *Log) startFileIsStaleLocked() bool {
	hidesRecords := len(l.segments) > 0 && l.segments[0].Base() < l.start
	return l.startFile != l.start && (hidesRecords || l.startFile > 0)
}

// moveStartFile leaves it to the caller to sync the directory. Store.maintenance is held.
func (l *Log) moveStartFile(start int64) error {
	path := l.path(start, segment.StartSuffix)
	err := l.store.fs.Rename(l.path(l.startFile, segment.StartSuffix), path)
	if errors.Is(err, fs.ErrNotExist) {
		err = vfs.WriteFile(l.store.fs, path, nil)
	}

	// A directory that is missing holds no records to keep deleted.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.startFile = start
	return nil
}
