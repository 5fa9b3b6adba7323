package storage

import (
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// recoverLog checks a log's files against its checkpoint, and takes in what was
// written after it. Nothing else uses the log yet.
func (r *recovery) recoverLog(l *Log) error {
	var files []vfs.Entry
	var err error
	if l.created {
		if files, err = r.fs.ReadDir(l.dir); err != nil {
			return err
		}
	}
	bases, err := r.settleFiles(l, files)
	if err != nil {
		return err
	}
	var size int64
	for _, s := range l.segments {
		if size, err = r.checkSegment(l, s); err != nil {
			return err
		}
	}
	if s := l.active(); s != nil && s.size == 0 && size < 0 {
		l.segments = l.segments[:len(l.segments)-1] // the next append makes it again
	} else if s != nil && size > s.size {
		if err := r.scanTail(l, s); err != nil {
			return err
		}
	}
	for _, base := range bases {
		if err := r.adoptSegment(l, base); err != nil {
			return err
		}
	}
	if s := l.active(); s != nil && r.previousEpoch < 0 {
		r.changed = append(r.changed, l.dir, s.file.path) // the killed process may have cut them
	}
	if err := r.recoverStart(l, files); err != nil {
		return err
	}
	return r.removeStrays(l, files)
}

// settleFiles finishes the compaction that the checkpoint records, undoes any
// other, and returns the base offsets of the log files that it does not list.
func (r *recovery) settleFiles(l *Log, files []vfs.Entry) (unlisted []int64, err error) {
	for _, e := range files {
		base, suffix, ok := parseSegmentName(e.Name)
		s, path := l.segmentWithBase(base), filepath.Join(l.dir, e.Name)
		if ok && suffix == logSuffix && s == nil {
			unlisted = append(unlisted, base)
		}
		if !ok || !strings.HasSuffix(suffix, cleanedSuffix) {
			continue
		}
		kind, _, _ := strings.Cut(suffix[1:], ".")
		if final := l.path(base, "."+kind); s != nil && path == cleanedName(final, s.generation) {
			err = r.fs.Rename(path, final)
		} else {
			err = r.fs.RemoveAll(path)
		}
		if err != nil {
			return nil, err
		}
		r.changed = append(r.changed, l.dir)
	}
	return unlisted, nil
}

func (s *state) segmentWithBase(base int64) *segment {
	for _, g := range s.segments[s.segmentAt(base-1):] {
		if g.base == base {
			return g
		}
		if g.base > base {
			break
		}
	}
	return nil
}

// checkSegment looks for lost bytes, and returns the file's size, or -1 if it is missing.
func (r *recovery) checkSegment(l *Log, s *segment) (int64, error) {
	size, err := r.fs.Size(s.file.path)
	if errors.Is(err, fs.ErrNotExist) {
		size, err = -1, nil
	}
	if err != nil {
		return 0, err
	}
	// Only the last segment grows, so a longer file is an old copy of another.
	if len(s.damage) == 0 && (max(size, 0) == s.size || size > s.size && s == l.active()) {
		return size, nil
	}
	s.damage = nil // so that it is reported again, or forgotten if the file was restored
	l.markDirty()
	return size, l.inspect(s, nil)
}

// adoptSegment takes in a file that the checkpoint does not list, if the log goes on in it.
func (r *recovery) adoptSegment(l *Log, base int64) error {
	last := l.active()
	if r.rebuild && last == nil {
		l.state = emptyState(l.id, base)
		l.synced = base
		if ps, err := l.readSnapshot(base); err == nil {
			l.producers = ps
		}
	} else if r.rebuild && base > l.end {
		last.end, last.gaps, l.end = base, true, base
	}
	if base != l.end || last != nil && last.base == base {
		return nil
	}
	if base > 0 {
		// Without room for it, a truncation replays from an earlier one.
		path := l.path(base, snapshotSuffix)
		if err := vfs.WriteFile(r.fs, path, encodeSnapshot(l.producers.encode(), l.EpochAt(base-1))); err != nil && !vfs.IsFull(err) {
			return err
		}
	}
	if last != nil {
		last.tail = nil
	}
	s := newSegment(base, &cachedFile{path: l.path(base, logSuffix)})
	l.segments = append(l.segments, s)
	return r.scanTail(l, s)
}

// scanTail takes in the batches past what is known of the last segment, and
// cuts the file at the first that is not whole, or does not follow on.
func (r *recovery) scanTail(l *Log, s *segment) error {
	size, err := r.fs.Size(s.file.path)
	if err == nil {
		err = r.forgetCached(s.file.path)
	}
	if err != nil {
		return err
	}
	l.markDirty()
	v := l.viewLocked(s)
	v.size, v.end, v.largestBatch, v.gaps = size, math.MaxInt64, size, r.rebuild
	scan, nowMs := v.scan(s.limit(), &r.scanBuffers), r.clock.NowMs()
	defer scan.close()
	for ; s.size < size && err == nil; scan.at = s.limit() {
		err = r.takeBatch(l, &scan, nowMs)
	}
	torn := asFault(err)
	if torn == nil {
		return err
	}
	r.log.Warn().Str("file", s.file.path).Int64("position", s.size).Int64("offset", s.end).
		Int64("bytes", size-s.size).Str("reason", torn.reason).Msg("cut a torn tail")
	r.changed = append(r.changed, s.file.path)
	return r.truncateFile(s.file.path, s.size)
}

func (r *recovery) takeBatch(l *Log, scan *scanner, nowMs int64) error {
	b, err := scan.header()
	if err == nil {
		b, err = scan.whole(b)
	}
	if err == nil && b.LeaderEpoch() < l.epochs.latest() {
		err = scan.view.dataFault("a batch has a wrong leader epoch")
	}
	if bad := asFault(err); bad != nil && r.rebuild {
		// With no checkpoint, nothing says that these bytes were never durable.
		return &CorruptionError{File: scan.view.file.path, Position: scan.at.position, Offset: l.end, EndOffset: l.end + 1,
			Reason: bad.reason + "; cut the file there or remove the directory"}
	}
	if err == nil {
		l.applyLocked(b, markerOf(b, -1), nowMs)
	}
	return err
}

// removeStrays removes the files of segments that are not part of the log:
// those after a torn tail, and those whose removal a crash interrupted.
func (r *recovery) removeStrays(l *Log, files []vfs.Entry) error {
	for _, e := range files {
		base, suffix, ok := parseSegmentName(e.Name)
		if !ok || l.segmentWithBase(base) != nil || !slices.Contains([]string{logSuffix, indexSuffix, abortSuffix, snapshotSuffix}, suffix) {
			continue
		}
		path := filepath.Join(l.dir, e.Name)
		if suffix == logSuffix && base > l.end {
			r.log.Warn().Str("file", path).Int64("offset", l.end).Msg("removed a segment that follows a torn tail")
		}
		if err := r.fs.RemoveAll(path); err != nil {
			return err
		}
		r.changed = append(r.changed, l.dir)
	}
	return nil
}
