package storage

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// discardDelay gathers the partitions of a deleted topic into one checkpoint.
const discardDelay = 100 * time.Millisecond

// newSerial returns the number by which the checkpoint will know a log. It is random, so that no counter has to be stored.
func newSerial() int64 { return rand.Int64() }

// createDir makes the log's directory, with the topic's ID in it. It leaves both for the next sync. The append lock is held.
func (l *Log) createDir() error {
	s := l.store

	// The name may be one that a discarded log has just given up. If a power cut undid that rename, the old log would be back.
	if s.hasUnsyncedRename.Load() {
		if err := s.sync(s.dir); err != nil {
			return err
		}
	}

	if err := s.fs.MkdirAll(l.dir); err != nil {
		return err
	}
	path := filepath.Join(l.dir, manifest.TopicIDFile)
	if err := vfs.WriteFile(s.fs, path, manifest.EncodeTopicID(l.id.TopicID)); err != nil {
		return errors.Join(err, s.fs.RemoveAll(path))
	}
	s.countUnflushed(newLogBytes)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.dirExists, l.dirSynced = true, false
	return nil
}

// Delete closes a log and deletes it. Its files go within moments. A power cut before then may bring the log back whole.
func (s *Store) Delete(l *Log) error { return s.removeLog(l, manifest.DeletedDir) }

// SetAside closes a log and keeps its files under another name, for the operator. Store.Log then gives an empty log.
func (s *Store) SetAside(l *Log) error {
	if err := s.removeLog(l, func(serial int64) string { return manifest.AsideDir(l.id, serial) }); err != nil {
		return err
	}

	s.maintenance.lock()
	defer s.maintenance.unlock()
	err := s.checkpointLogs()
	if errors.Is(err, ErrDiskFull) {
		return nil // The rename has been synced, and recovery needs no more than that.
	}
	return err
}

// removeLog takes a log out of the store, and gives its directory the name that newName makes of its serial.
func (s *Store) removeLog(l *Log, newName func(serial int64) string) error {
	s.maintenance.lock()
	defer s.maintenance.unlock()
	l.appendLock.lock()
	defer l.appendLock.unlock()
	if l.removed {
		return nil
	}
	if err := l.checkOpen(); err != nil {
		return err
	}

	if err := s.discardDir(l, newName(l.serial)); err != nil {
		return err
	}
	l.markClosed()
	segment.Retire(l.segments...)
	l.removed, l.afterCheckpoint = true, nil

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.logs, topicPartitionOf(l.id))
	return nil
}

// discardDir renames a log's directory, and has the next checkpoint forget the log. The caller holds Store.maintenance and the
// append lock, and goes on to close or empty the log.
func (s *Store) discardDir(l *Log, name string) error {
	l.mu.Lock()
	neverWritten := !l.dirExists && len(l.segments) == 0
	l.mu.Unlock()
	if neverWritten && s.checkpoint.Record(l.serial) == nil {
		return nil
	}

	l.discarding.Store(true)
	path := s.path(name)
	err := s.WithReserve(func() error { return s.fs.Rename(l.dir, path) })
	if errors.Is(err, fs.ErrNotExist) {
		err = s.fs.MkdirAll(path) // Recovery needs the name even if there are no files.
	}
	if err != nil {
		l.discarding.Store(false)
		return markIfFull(err)
	}

	s.hasUnsyncedRename.Store(true)
	s.discarded = append(s.discarded, l.serial)
	if manifest.IsDeletedDir(name) {
		s.deletedDirs = append(s.deletedDirs, path)
	} else if !neverWritten {
		s.logger.Warn().Str("log", l.id.String()).Str("directory", path).Msg("set a log aside")
	}
	s.flushWithin(discardDelay)
	return nil
}

// removeDeletedDir removes a deleted log's directory. If the checkpoint has not forgotten the log, the directory's name has to
// stay. Its files go all the same, since the checkpoint may be waiting for their space.
func (s *Store) removeDeletedDir(dir string, forgotten bool) error {
	if forgotten {
		return s.fs.RemoveAll(dir)
	}

	// The rename must be durable first, or a power cut could bring the log back without its files.
	if err := s.sync(s.dir); err != nil {
		return err
	}
	listing, err := s.fs.ReadDir(dir)
	for _, entry := range listing {
		err = errors.Join(err, s.fs.RemoveAll(filepath.Join(dir, entry.Name)))
	}
	return err
}
