package storage

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// missingFile is the size of a file that does not exist.
const missingFile = -1

// recoverLog compares a log's files with its checkpoint, and takes in what was written after that. Of the checkpointed part it
// checks only the files' lengths, so a start takes no longer for a large log. The scrub and the readers check the rest.
func (r *recovery) recoverLog(l *Log) error {
	var listing []vfs.Entry
	if l.dirExists {
		var err error
		listing, err = r.fs.ReadDir(l.dir)
		if err != nil {
			return err
		}
	}
	unlisted := slices.DeleteFunc(segment.OffsetsOf(listing, segment.LogSuffix), func(base int64) bool {
		return l.segmentWithBase(base) != nil
	})

	if err := r.resolveCompaction(l, listing); err != nil {
		return err
	}
	if err := r.recoverListedSegments(l); err != nil {
		return err
	}
	for _, base := range unlisted {
		if err := r.maybeAdoptSegment(l, base); err != nil {
			return err
		}
	}

	// A killed process may have cut the file or removed others, and not have synced that.
	if active := l.activeSegment(); active != nil && r.previousEpoch < 0 {
		r.toSync = append(r.toSync, l.dir, active.File().Path())
	}
	if err := r.recoverStart(l, listing); err != nil {
		return err
	}
	return r.removeStrayFiles(l, listing)
}

// segmentWithBase returns the segment that begins at base, or nil.
func (s *logState) segmentWithBase(base int64) *segment.Segment {
	for _, candidate := range s.segments[s.segmentIndex(base-1):] {
		if candidate.Base() == base {
			return candidate
		}
		if candidate.Base() > base {
			break
		}
	}
	return nil
}

// resolveCompaction gives their final names to the files of a compaction that the checkpoint records, and removes those of any
// other.
func (r *recovery) resolveCompaction(l *Log, listing []vfs.Entry) error {
	for _, entry := range listing {
		base, suffix, ok := segment.ParseName(entry.Name)
		if !ok || !strings.HasSuffix(suffix, segment.CleanedSuffix) {
			continue
		}
		kind, _, _ := strings.Cut(suffix[1:], ".")
		path, finalPath := filepath.Join(l.dir, entry.Name), l.path(base, "."+kind)

		var err error
		if s := l.segmentWithBase(base); s != nil && path == segment.CleanedPath(finalPath, s.Generation()) {
			err = r.fs.Rename(path, finalPath)
		} else {
			err = r.fs.RemoveAll(path)
		}
		if err != nil {
			return err
		}
		r.toSync = append(r.toSync, l.dir)
	}
	return nil
}

// recoverListedSegments checks the segments that the checkpoint lists, and reads the tail of the last.
func (r *recovery) recoverListedSegments(l *Log) error {
	var fileSize int64
	for _, s := range l.segments {
		var err error
		fileSize, err = r.checkFileSize(l, s)
		if err != nil {
			return err
		}
	}

	active := l.activeSegment()
	switch {
	case active == nil:
	case active.Size() == 0 && fileSize == missingFile:
		l.segments = l.segments[:len(l.segments)-1] // Nothing is lost, and the next append makes the file again.
	case fileSize > active.Size():
		return r.recoverTail(l, active, fileSize)
	}
	return nil
}

// checkFileSize returns the size of a segment's file. If that is wrong, or the segment was damaged before, it checks every batch.
func (r *recovery) checkFileSize(l *Log, s *segment.Segment) (int64, error) {
	size, err := r.fs.Size(s.File().Path())
	if errors.Is(err, fs.ErrNotExist) {
		size, err = missingFile, nil
	}
	if err != nil {
		return 0, err
	}

	// Only the active segment grows, so a longer file of another is an old copy from before a compaction or a truncation.
	hasGrown := size > s.Size() && s == l.activeSegment()
	sizeIsRight := max(size, 0) == s.Size() || hasGrown
	if sizeIsRight && len(s.Damage()) == 0 {
		return size, nil
	}

	// Known damage is cleared, so that it is logged again, or forgotten if the operator has restored the file.
	s.SetDamage(nil)
	l.markDirty()
	return size, l.checkSegment(s, nil)
}

// maybeAdoptSegment takes in a .log file that the checkpoint does not list, if the log goes on in it.
func (r *recovery) maybeAdoptSegment(l *Log, base int64) error {
	active := l.activeSegment()
	switch {
	case r.rebuilding && active == nil:
		// The first file says where the log begins, and its snapshot is all that is left of the producers before it.
		l.logState, l.synced = emptyLogState(base), base
		if producers, err := l.readSnapshot(base); err == nil {
			l.producers = producers
		}
	case r.rebuilding && base > l.end:
		// Compaction may have emptied the end of the segment before.
		active.ExtendTo(base)
		l.end = base
	}
	if base != l.end || active != nil && active.Base() == base {
		return nil
	}

	// The snapshot was never synced, so it is written again. If there is no room, a truncation replays from an earlier one.
	if base > 0 {
		snapshot := l.producers.EncodeSnapshot(l.EpochAt(base - 1))
		if err := vfs.WriteFile(r.fs, l.path(base, segment.SnapshotSuffix), snapshot); err != nil && !vfs.IsFull(err) {
			return err
		}
	}

	adopted := r.disk.NewSegment(base, r.files.Add(l.path(base, segment.LogSuffix)))
	l.addSegmentLocked(adopted)
	fileSize, err := r.fs.Size(adopted.File().Path())
	if err != nil {
		return err
	}
	return r.recoverTail(l, adopted, fileSize)
}

// recoverTail takes in the batches past what is known of the active segment. It cuts the file at the first that is not whole,
// or does not follow on. Those bytes were never promised to be durable, and replication brings them back.
func (r *recovery) recoverTail(l *Log, active *segment.Segment, fileSize int64) error {
	path := active.File().Path()
	if err := r.maybeDropCache(path); err != nil {
		return err
	}

	l.markDirty()
	view, nowMs := active.View(), r.clock.NowMs()
	tail := segment.Tail{FileSize: fileSize, MinEpoch: l.epochs.Latest(), MayHaveGaps: r.rebuilding}
	err := view.ReadTail(tail, func(b batch.Batch) { l.applyLocked(b, producer.MarkerOf(b, producer.NoDecision), nowMs) })
	fault := segment.AsFault(err)
	if fault == nil {
		return err
	}

	// Without a checkpoint, nothing says that these bytes were never durable. Only the operator may give them up.
	if r.rebuilding {
		return &CorruptionError{
			File: path, Position: active.Size(), Offset: l.end, EndOffset: l.end + 1,
			Reason: fault.Reason + "; cut the file there or remove the directory",
		}
	}

	// A shared file keeps its tail. The next append goes to a new segment.
	if shared, err := r.isShared(active); shared || err != nil {
		return err
	}

	r.logger.Warn().Str("file", path).Int64("position", active.Size()).Int64("offset", active.End()).
		Int64("bytes", fileSize-active.Size()).Str("reason", fault.Reason).Msg("cut a torn tail")
	r.toSync = append(r.toSync, path)
	return r.truncateFile(path, active.Size())
}

// recoverStart takes the log's start from its start file, if there is no checkpoint. Otherwise the checkpoint counts, and the
// file is made to agree. The first release leaves that file as it is, and may have run since it was written.
func (r *recovery) recoverStart(l *Log, listing []vfs.Entry) error {
	// There are several if an old copy was put back, and the highest is kept.
	for _, start := range segment.OffsetsOf(listing, segment.StartSuffix) {
		if l.startFile > 0 {
			if err := r.fs.RemoveAll(l.path(l.startFile, segment.StartSuffix)); err != nil {
				return err
			}
		}
		l.startFile = start
	}

	if r.rebuilding && l.startFile > l.start {
		if len(l.segments) == 0 {
			l.logState, l.synced = emptyLogState(l.startFile), l.startFile
		}
		l.SetHighWatermark(l.startFile) // All that was deleted had been committed.
		l.start = l.highWatermark
		l.markDirty()
	}
	if l.startFileIsStaleLocked() {
		l.markDirty()
	}
	return nil
}

// removeStrayFiles removes the files of segments that are not part of the log: those after a torn tail, and those whose removal
// a crash has interrupted.
func (r *recovery) removeStrayFiles(l *Log, listing []vfs.Entry) error {
	for _, entry := range listing {
		base, suffix, ok := segment.ParseName(entry.Name)
		if !ok || !slices.Contains(segment.Suffixes(), suffix) || l.segmentWithBase(base) != nil {
			continue
		}

		path := filepath.Join(l.dir, entry.Name)
		if suffix == segment.LogSuffix && base > l.end {
			r.logger.Warn().Str("file", path).Int64("offset", l.end).Msg("removed a segment that follows a torn tail")
		}
		if err := r.fs.RemoveAll(path); err != nil {
			return err
		}
		r.toSync = append(r.toSync, l.dir)
	}
	return nil
}
