package storage

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// maxRepairs bounds the faults that one call deals with.
const maxRepairs = 16

// reading runs f, which reads with no lock held, until no truncation has disturbed it.
func (l *Log) reading(f func() error) error {
	return l.repairing(func() error {
		for {
			truncations := l.truncations.Load()
			if err := f(); l.truncations.Load() == truncations {
				return err
			}
		}
	})
}

// repairing runs f again after a segment left the log under it, and after
// marking the damage or rebuilding the index that it stumbled on.
func (l *Log) repairing(f func() error) error {
	err := f()
	var inspected *segment
	for repairs := 0; err != nil && repairs < maxRepairs; {
		if found := asFault(err); found != nil {
			repairs++
			// If marking the damage did not help, the index leads to the wrong places, as an old copy of it does.
			badIndex := found.index || found.segment == inspected
			inspected = found.segment
			err = l.inspect(found.segment, nil)
			if err == nil && badIndex {
				err = l.rebuildIndexes(found)
			}
			if asFault(err) != nil {
				continue
			}
		}
		if err != nil && !errors.Is(err, errRetired) {
			break
		}
		if err = l.usable(); err == nil {
			err = f()
		}
	}
	return err
}

// Check reads the batches of one segment, from the one that holds from up to
// the offset to, and records any damage there.
func (l *Log) Check(from, to int64) error {
	return l.reading(func() error {
		s, at, err := l.locate(from, to)
		if s == nil {
			return err
		}
		l.mu.Lock()
		v, history := l.viewLocked(s), slices.Clone(l.epochs)
		l.mu.Unlock()
		scan := v.scan(at, &l.store.scanBuffers)
		defer scan.close()
		return scan.each(func(header batch.Batch) error {
			if scan.at.offset >= to {
				return errStop
			}
			return v.checkEpoch(header, history)
		})
	})
}

// inspect checks every batch of a segment, and replaces what is known of its
// damage. If pace is not nil, it is told of the bytes read and may end the check.
func (l *Log) inspect(s *segment, pace func(bytes int64) error) error {
	l.mu.Lock()
	v, history, truncations := l.viewLocked(s), slices.Clone(l.epochs), l.truncations.Load()
	l.mu.Unlock()
	found, err := v.findDamage(history, pace)
	if err != nil {
		return err
	}
	l.mu.Lock()
	if len(found) > 0 {
		s.cursors = nil // one may rest on a damaged length
	}
	if l.discarding.Load() || l.truncations.Load() != truncations || l.store.files.isRetired(s.file) || slices.Equal(found, s.damage) {
		l.mu.Unlock()
		return nil
	}
	s.damage = found
	l.markDirtyLocked()
	l.mu.Unlock()
	for _, d := range found {
		l.logDamage(s.corruption(d))
	}
	if len(found) > 0 {
		l.store.announceDamage(l)
	}
	return nil
}

func (l *Log) logDamage(e *CorruptionError) {
	l.store.log.Error().Str("file", e.File).Int64("position", e.Position).Int64("offset", e.Offset).
		Int64("end_offset", e.EndOffset).Str("reason", e.Reason).Msg("log is damaged; these offsets are not served")
}

func (v *view) findDamage(history epochs, pace func(int64) error) (found []damage, err error) {
	// An open file outlives its name, so reading it would not show the loss.
	if v.size > 0 && !v.store.files.isHeld(v.file) {
		if _, err := v.store.fs.Size(v.file.path); errors.Is(err, fs.ErrNotExist) {
			return []damage{{v.head(), v.limit(), "the file is missing"}}, nil
		}
	}
	s := v.scan(v.head(), &v.store.scanBuffers)
	defer s.close()
	for s.at.position < v.size {
		from := s.at
		next, err := s.verify(history)
		if bad := asFault(err); bad != nil {
			if next, err = s.resume(history); err != nil {
				return nil, err
			}
			if n := len(found) - 1; n >= 0 && found[n].to == from {
				found[n].to = next
			} else {
				found = append(found, damage{from, next, bad.reason})
			}
		}
		if err == nil && pace != nil {
			err = pace(next.position - from.position)
		}
		if err != nil {
			return nil, err
		}
		s.at = next
	}
	return found, nil
}

// verify checks the current batch in full, and returns the boundary after it.
func (s *scanner) verify(history epochs) (boundary, error) {
	header, err := s.intactHeader()
	if err != nil {
		return boundary{}, err
	}
	return s.after(header), s.view.checkEpoch(header, history)
}

func (v *view) checkEpoch(header batch.Batch, history epochs) error {
	if epoch := history.at(header.BaseOffset()); epoch >= 0 && epoch != header.LeaderEpoch() {
		return v.dataFault("a batch has a wrong leader epoch")
	}
	return nil
}

// resume finds where good data may go on after a bad batch: where its length
// says if a good batch is there, or else at the next index row.
func (s *scanner) resume(history epochs) (boundary, error) {
	bad, v := s.at, s.view
	r := tableReader{table: v.index, view: v}
	defer r.close()
	next := v.limit()
	if i := r.search(0, func(r row) bool { return r.boundary().position <= bad.position }); i < r.len() {
		if found := r.at(i, 1); r.err == nil {
			next = found.boundary()
		}
	}
	if r.err != nil && asFault(r.err) == nil {
		return next, r.err
	}
	raw, err := s.peek(batch.HeaderSize)
	if err != nil {
		return next, ignoreFault(err)
	}
	s.at.position += int64(batch.Batch(raw).Size())
	if s.at.position <= bad.position || s.at.position >= next.position {
		return next, nil
	}
	if raw, err = s.peek(batch.HeaderSize); err != nil {
		return next, ignoreFault(err)
	}
	s.at.offset = batch.Batch(raw).BaseOffset()
	if _, err = s.verify(history); err != nil || s.at.offset <= bad.offset {
		return next, ignoreFault(err)
	}
	return s.at, nil
}

func ignoreFault(err error) error {
	if asFault(err) != nil {
		return nil
	}
	return err
}

// rebuildIndexes makes both indexes of a segment anew from its batches.
func (l *Log) rebuildIndexes(cause *fault) error {
	s := cause.segment
	l.store.upkeep.lock()
	defer l.store.upkeep.unlock()
	l.gate.lock()
	defer l.gate.unlock()
	l.mu.Lock()
	v, gone := l.viewLocked(s), l.closed || !slices.Contains(l.segments, s)
	l.mu.Unlock()
	if gone || v.rebuilds != cause.rebuilds {
		return nil
	}
	ps, err := l.producersAt(v.base)
	if err != nil {
		return err
	}
	fresh, nowMs := newSegment(v.base, nil), l.store.clock.NowMs()
	fresh.generation = v.generation
	err = v.replay(v.head(), v.end, func(b batch.Batch, at boundary) {
		if at.position != fresh.size {
			fresh.offsetSum = 0 // damage was passed over
		}
		fresh.end, fresh.size = at.offset, at.position
		fresh.add(b, l.indexInterval(), nowMs)
		if abort, ok := ps.apply(b, markerOf(b, -1), nowMs); ok {
			fresh.aborts.pending = append(fresh.aborts.pending, abort)
		}
	})
	if err != nil {
		return err
	}
	if fresh.size != v.size {
		fresh.offsetSum = 0
	}
	l.mu.Lock()
	s.index, s.aborts, s.indexedAt = fresh.index, fresh.aborts, fresh.indexedAt
	s.offsetSum, s.gapPastIndex, s.abortsInherited = fresh.offsetSum, s.gaps, false
	s.rebuilds++
	l.markDirtyLocked()
	l.mu.Unlock()
	l.store.files.retire(v.index.file)
	l.store.files.retire(v.aborts.file)
	l.store.log.Warn().Str("file", v.file.path).Msg("rebuilt a segment's damaged index")
	return nil
}
