package storage

import (
	"path/filepath"
	"slices"
	"strings"
)

// ProbeWrite writes the last byte of a segment again, unchanged, to see whether the disk takes it. It does nothing
// unless a log appends to the file at path.
func (s *Store) ProbeWrite(path string) error {
	for _, l := range s.allLogs() {
		if l.dir == filepath.Dir(path) {
			return l.probeWrite(path)
		}
	}
	return nil
}

func (l *Log) probeWrite(path string) error {
	l.gate.lock()
	defer l.gate.unlock()
	l.mu.Lock()
	s := l.active()
	if s == nil || s.size == 0 || s.file.path != path || l.cutPending || l.usableLocked() != nil {
		l.mu.Unlock()
		return nil
	}
	file, position := s.file, s.size-1
	l.mu.Unlock()
	if err := l.store.files.pin(file); err != nil {
		return err
	}
	defer l.store.files.unpin(file)
	var last [1]byte
	if _, err := file.ReadAt(last[:], position); err != nil {
		return err
	}
	_, err := file.WriteAt(last[:], position)
	return err
}

// MarkUnreadable records as damaged the whole segment that the file at path belongs to, be it the data or an index.
// It reports whether this log has such a segment.
func (l *Log) MarkUnreadable(path string) bool {
	stem := strings.TrimSuffix(path, filepath.Ext(path))
	l.mu.Lock()
	i := slices.IndexFunc(l.segments, func(s *segment) bool { return s.size > 0 && s.file.path == stem+logSuffix })
	if i < 0 {
		l.mu.Unlock()
		return false
	}
	s := l.segments[i]
	v := l.viewLocked(s)
	whole := damage{v.head(), v.limit(), "the disk cannot read it"}
	s.damage = []damage{whole}
	l.markDirtyLocked()
	l.mu.Unlock()
	l.logDamage(s.corruption(whole))
	l.store.announceDamage(l)
	return true
}
