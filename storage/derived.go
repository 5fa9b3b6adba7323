package storage

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// A segment's indexes and snapshot follow from the log, so a bad one is made anew and is no damage.

// checkDerivedFiles reads a segment's indexes and snapshot in full, and replaces those that are bad.
func (l *Log) checkDerivedFiles(s *segment, pace func(bytes int64) error) error {
	return l.reading(func() error {
		l.mu.Lock()
		v := l.viewLocked(s)
		l.mu.Unlock()
		if l.store.files.isRetired(v.file) || l.discarding.Load() {
			return nil
		}
		if err := v.checkTables(); err != nil {
			return err
		}
		if err := l.checkInheritedAborts(&v); err != nil {
			return err
		}
		if err := l.checkSnapshot(&v); err != nil {
			return err
		}
		return pace((v.index.stored + v.aborts.stored) * rowSize)
	})
}

func (v *view) checkTables() error {
	index, aborts := tableReader{table: v.index, view: v}, tableReader{table: v.aborts, view: v}
	defer index.close()
	defer aborts.close()
	var previous, last row
	for i := range index.stored {
		previous, last = last, index.at(i, pageRows)
		if !last.offsetSum().suits(v.generation) {
			return v.indexFault()
		}
	}
	for i := range aborts.stored {
		aborts.at(i, pageRows)
	}
	if err := cmp.Or(index.err, aborts.err); err != nil || last.offsetSum() == 0 || len(v.damage) > 0 {
		return err
	}
	// An index from before a truncation has sound rows, and its last one describes other batches.
	from := v.head()
	if index.stored > 1 {
		from = previous.boundary()
	}
	s := v.scan(from, &v.store.seekBuffers)
	defer s.close()
	err := s.compareSum(from, last)
	if asFault(err) != nil {
		return v.indexFault()
	}
	return err
}

// checkInheritedAborts makes sure, once, that the abort index that an earlier run left belongs to the log as it is now.
// The rows of an old copy pass their checksums, and would let aborted records pass for committed.
func (l *Log) checkInheritedAborts(v *view) error {
	if !v.abortsInherited || v.aborts.stored == 0 || len(v.damage) > 0 {
		return nil
	}
	rows := tableReader{table: v.aborts, view: v}
	defer rows.close()
	last := rows.at(rows.stored-1, 1)
	if rows.err != nil {
		return rows.err
	}
	size, err := v.store.fs.Size(v.aborts.file.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	found, err := v.holdsAbort(last)
	if err != nil {
		return err
	}
	if !found || size > rows.len()*rowSize {
		return v.indexFault()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	v.origin.abortsInherited = false
	return nil
}

// holdsAbort reports whether the segment has the marker that a row of the abort index names.
func (v *view) holdsAbort(abort row) (bool, error) {
	at, next, err := v.seek(v.head(), upTo(abort.markerOffset()))
	if err != nil || at == next {
		return false, err
	}
	s := v.scan(at, &v.store.seekBuffers)
	defer s.close()
	b, err := s.header()
	if err == nil {
		b, err = s.whole(b)
	}
	return err == nil && abort.names(b), err
}

// encodeSnapshot follows the producers with the leader epoch of the batch before the segment, which tells a snapshot
// from before a truncation apart. The first release neither writes nor reads that second frame.
func encodeSnapshot(producers []byte, epoch int32) []byte {
	var e encoder
	e.ints(int64(epoch))
	return append(frame(producers), frame(e)...)
}

// decodeSnapshot fails with errMalformed unless the snapshot is sound and follows the given epoch, which may be -1.
func decodeSnapshot(data []byte, epoch int32) (producers, error) {
	payload, rest, err := unframe(data)
	if err != nil {
		return producers{}, err
	}
	if len(rest) > 0 {
		second, _, err := unframe(rest)
		d := decoder{rest: second}
		written := d.int()
		if err != nil || written >= 0 && epoch >= 0 && written != int64(epoch) {
			return producers{}, errMalformed
		}
	}
	return decodeProducers(payload)
}

// readSnapshot returns the producers' state at a segment's base.
func (l *Log) readSnapshot(base int64) (producers, error) {
	data, err := vfs.ReadFile(l.store.fs, l.path(base, snapshotSuffix))
	if err != nil {
		return producers{}, err
	}
	return decodeSnapshot(data, l.EpochAt(base-1))
}

func (l *Log) checkSnapshot(v *view) error {
	if v.base == 0 || !v.saved {
		return nil
	}
	path := l.path(v.base, snapshotSuffix)
	_, err := l.readSnapshot(v.base)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, errMalformed) {
		return err
	}
	l.store.upkeep.lock()
	defer l.store.upkeep.unlock()
	l.mu.Lock()
	gone := l.closed || !slices.Contains(l.segments, v.origin)
	l.mu.Unlock()
	if gone {
		return nil
	}
	ps, err := l.producersAt(v.base)
	if err != nil {
		return err
	}
	l.store.log.Warn().Str("file", path).Msg("rebuilding a damaged snapshot of producers")
	return l.store.replaceFile(path, encodeSnapshot(ps.encode(), l.EpochAt(v.base-1)))
}
