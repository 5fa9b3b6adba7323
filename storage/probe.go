package storage

import "path/filepath"

// ProbeWrite writes the last byte of a segment again, unchanged. After a write has failed, that shows whether the disk takes
// writes to this file again, although the broker no longer leads and has nothing to append. It does nothing unless path is a
// log's active segment.
func (s *Store) ProbeWrite(path string) error {
	for _, l := range s.unsortedLogs() {
		if l.dir == filepath.Dir(path) {
			return l.probeWrite(path)
		}
	}
	return nil
}

func (l *Log) probeWrite(path string) error {
	l.appendLock.lock()
	defer l.appendLock.unlock()

	l.mu.Lock()
	active := l.activeSegment()
	isActive := active != nil && active.Size() > 0 && active.File().Path() == path
	if !isActive || l.cutPending || l.checkOpenLocked() != nil {
		l.mu.Unlock()
		return nil
	}
	position := active.Size() - 1
	l.mu.Unlock()

	file, err := active.File().Pin()
	if err != nil {
		return err
	}
	defer active.File().Unpin()

	var last [1]byte
	if _, err := file.ReadAt(last[:], position); err != nil {
		return err
	}
	_, err = file.WriteAt(last[:], position)
	return err
}
