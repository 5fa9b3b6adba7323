package storage

import (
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
	for i := range index.stored {
		if !index.at(i, pageRows).offsetSum().suits(v.generation) {
			return v.indexFault()
		}
	}
	for i := range aborts.stored {
		aborts.at(i, pageRows)
	}
	return errors.Join(index.err, aborts.err)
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

// readSnapshot returns the producers' state at a segment's base. The error is errMalformed for a damaged file.
func readSnapshot(fsys vfs.FS, path string) (producers, error) {
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return producers{}, err
	}
	return decodeSnapshot(data)
}

func decodeSnapshot(data []byte) (producers, error) {
	payload, _, err := unframe(data)
	if err != nil {
		return producers{}, err
	}
	return decodeProducers(payload)
}

func (l *Log) checkSnapshot(v *view) error {
	if v.base == 0 || !v.saved {
		return nil
	}
	path := l.path(v.base, snapshotSuffix)
	_, err := readSnapshot(l.store.fs, path)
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
	return l.store.replaceFile(path, frame(ps.encode()))
}
