package storage

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/segment"
)

// A read that finds a file not as it should be returns a segment.Fault. The log then finds out how much is wrong, and repeats
// the read. A bad index is rebuilt. Bad batches become known damage, which is not served. The store cannot repair that: the
// replica layer hears of it through Options.OnDamage, and fetches the records again from another replica.

// maxRepairs bounds the faults that one call deals with.
const maxRepairs = 16

// retryRead runs read, which works with no lock held, until no truncation has disturbed it. It repairs as withRepair does.
func (l *Log) retryRead(read func() error) error {
	return l.withRepair(func() error {
		for {
			truncations := l.truncations.Load()
			err := read()
			if l.truncations.Load() == truncations {
				return err
			}
		}
	})
}

// withRepair runs f, and runs it again after a segment has left the log under it, or after the fault that it found has been
// dealt with. The caller holds no lock.
func (l *Log) withRepair(f func() error) error {
	err := f()
	var lastChecked *segment.Segment
	for repairs := 0; err != nil && repairs < maxRepairs; {
		if fault := segment.AsFault(err); fault != nil {
			repairs++

			// If marking a segment's damage did not help, its index leads to the wrong places, as an old copy of it does.
			err = l.repair(fault, fault.InIndex || fault.Segment == lastChecked)
			lastChecked = fault.Segment
			if segment.AsFault(err) != nil {
				continue // The repair has itself stumbled on a fault, which comes first.
			}
		}
		if err != nil && !errors.Is(err, filecache.ErrRetired) {
			return err
		}

		err = l.checkOpen()
		if err == nil {
			err = f()
		}
	}
	return err
}

func (l *Log) repair(fault *segment.Fault, rebuildIndexes bool) error {
	// The damage is marked first even for a bad index, since the rebuild has to pass over it.
	if err := l.checkSegment(fault.Segment, nil); err != nil || !rebuildIndexes {
		return err
	}
	return l.rebuildIndexes(fault)
}

// Damage returns the first damage that is known in the log, or nil. Damage below the log's start does not count.
func (l *Log) Damage() *CorruptionError {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		for _, d := range s.Damage() {
			if d.To.Offset > l.start {
				return corruptionError(s, d)
			}
		}
	}
	return nil
}

// Check reads the batches of one segment, from the one that holds the offset from up to the offset to, and records any damage.
func (l *Log) Check(from, to int64) error {
	return l.retryRead(func() error {
		s, at, err := l.locate(from, to)
		if s == nil {
			return err
		}

		l.mu.Lock()
		view, epochs := s.View(), slices.Clone(l.epochs)
		l.mu.Unlock()
		return view.CheckBatches(at, to, epochs)
	})
}

// Suspect has the segment that holds offset checked for damage, and does not wait for that.
func (l *Log) Suspect(offset int64) {
	if view, found := l.viewFrom(offset, nil); found {
		l.store.checkSegmentSoon(l, view.Origin())
	}
}

// checkSegment checks every batch of a segment, and replaces what is known of its damage. If throttle is not nil, it is told
// of the bytes that were read, and its error ends the check.
func (l *Log) checkSegment(s *segment.Segment, throttle func(bytes int64) error) error {
	l.mu.Lock()
	view, epochs, truncations := s.View(), slices.Clone(l.epochs), l.truncations.Load()
	l.mu.Unlock()

	damage, err := view.FindDamage(epochs, throttle)
	if err != nil {
		return err
	}

	l.mu.Lock()
	if len(damage) > 0 {
		s.ForgetReaders() // A cursor may rest on a damaged length.
	}
	// If the files were cut, replaced or renamed during the check, what it found says nothing about the disk.
	disturbed := l.truncations.Load() != truncations || s.File().IsRetired() || l.discarding.Load()
	changed := !disturbed && !slices.Equal(damage, s.Damage())
	if changed {
		s.SetDamage(damage)
		l.markDirtyLocked()
	}
	l.mu.Unlock()

	if changed && len(damage) > 0 {
		l.reportDamage(s, damage)
	}
	return nil
}

// MarkUnreadable records as damaged the whole segment that the file at path belongs to, be that its data or an index. It
// reports whether this log has such a segment.
func (l *Log) MarkUnreadable(path string) bool {
	logPath := strings.TrimSuffix(path, filepath.Ext(path)) + segment.LogSuffix

	l.mu.Lock()
	i := slices.IndexFunc(l.segments, func(s *segment.Segment) bool { return s.Size() > 0 && s.File().Path() == logPath })
	if i < 0 {
		l.mu.Unlock()
		return false
	}
	s := l.segments[i]
	damage := []segment.Damage{{From: s.Head(), To: s.Limit(), Reason: "the disk cannot read it"}}
	s.SetDamage(damage)
	l.markDirtyLocked()
	l.mu.Unlock()

	l.reportDamage(s, damage)
	return true
}

// reportDamage logs new damage, and has Options.OnDamage called.
func (l *Log) reportDamage(s *segment.Segment, damage []segment.Damage) {
	for _, d := range damage {
		l.store.logger.Error().Str("file", s.File().Path()).Int64("position", d.From.Position).Int64("offset", d.From.Offset).
			Int64("end_offset", d.To.Offset).Str("reason", d.Reason).Msg("log is damaged; these offsets are not served")
	}
	l.store.announceDamageSoon(l)
}

// viewIfPresent returns a view of a segment, unless that has left the log or the log is closed.
func (l *Log) viewIfPresent(s *segment.Segment) (segment.View, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.View(), !l.closed && slices.Contains(l.segments, s)
}

// rebuildIndexes makes both indexes of a segment anew from its batches. It holds off appends and checkpoints meanwhile, since
// both change the indexes.
func (l *Log) rebuildIndexes(cause *segment.Fault) error {
	l.store.maintenance.lock()
	defer l.store.maintenance.unlock()
	l.appendLock.lock()
	defer l.appendLock.unlock()

	s := cause.Segment
	view, present := l.viewIfPresent(s)
	if !present || view.RebuiltSince(cause) {
		return nil
	}

	// A marker does not say where its transaction began, which may be in an earlier segment.
	producers, err := l.producersAt(view.Base())
	if err != nil {
		return err
	}
	indexes, err := view.RebuildIndexes(&producers, l.indexInterval(), l.store.clock.NowMs())
	if err != nil {
		return err
	}

	l.mu.Lock()
	s.ReplaceIndexes(indexes)
	l.markDirtyLocked()
	l.mu.Unlock()

	view.RetireIndexes()
	l.store.logger.Warn().Str("file", s.File().Path()).Msg("rebuilt a segment's damaged index")
	return nil
}

// maybeCheckAborts makes sure, before the first use in this run, that a segment's index of aborts is not an old copy.
func (l *Log) maybeCheckAborts(view *segment.View) error {
	if !view.AbortsNeedCheck() {
		return nil
	}
	if err := view.CheckAborts(); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	view.Origin().MarkAbortsChecked()
	return nil
}
