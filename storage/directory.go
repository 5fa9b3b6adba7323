package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	trashSuffix = ".deleted"
	asideSuffix = ".aside"
	// trashDelay gathers the partitions of a deleted topic into one checkpoint.
	trashDelay = 100 * time.Millisecond
)

func newSerial() int64 { return rand.Int64() }

// A discarded directory's name carries the log's serial. That tells recovery
// that the log is not missing, even if the checkpoint still lists it.
func trashName(serial int64) string { return fmt.Sprintf("log.%016x%s", serial, trashSuffix) }

func asideName(id ID, serial int64) string {
	return fmt.Sprintf("%.200s-%d.%016x%s", id.Topic, id.Partition, serial, asideSuffix)
}

func parseDiscardedName(name string) (serial int64, ok bool) {
	suffix := filepath.Ext(name)
	digits := strings.TrimPrefix(filepath.Ext(strings.TrimSuffix(name, suffix)), ".")
	serial, err := strconv.ParseInt(digits, 16, 64)
	return serial, err == nil && len(digits) == 16 && (suffix == trashSuffix || suffix == asideSuffix)
}

// createDir makes the log's directory, and syncs nothing of it. The gate is held.
func (l *Log) createDir() error {
	s := l.store
	if s.renamed.Load() { // the name may be one that was just vacated
		if err := s.sync(s.dir); err != nil {
			return err
		}
	}
	if err := s.fs.MkdirAll(l.dir); err != nil {
		return err
	}
	if err := vfs.WriteFile(s.fs, filepath.Join(l.dir, metadataFile), encodeMetadata(l.id.TopicID)); err != nil {
		return errors.Join(err, s.fs.RemoveAll(filepath.Join(l.dir, metadataFile)))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.created, l.linked = true, false
	return nil
}

// Delete closes a log and deletes it. Its files go within moments. A power cut
// before then may bring the log back whole.
func (s *Store) Delete(l *Log) error {
	return s.remove(l, func() string { return trashName(l.serial) })
}

// SetAside closes a log and keeps its files under another name. Store.Log then
// gives an empty one.
func (s *Store) SetAside(l *Log) error {
	if err := s.remove(l, func() string { return asideName(l.id, l.serial) }); err != nil {
		return err
	}
	s.upkeep.lock()
	defer s.upkeep.unlock()
	if err := s.save(); !errors.Is(err, ErrDiskFull) { // the synced rename is record enough
		return err
	}
	return nil
}

func (s *Store) remove(l *Log, name func() string) error {
	s.upkeep.lock()
	defer s.upkeep.unlock()
	l.gate.lock()
	defer l.gate.unlock()
	if l.gone {
		return nil
	}
	if err := l.usable(); err != nil {
		return err
	}
	if err := s.discardDir(l, name()); err != nil {
		return err
	}
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	s.files.retireSegments(l.segments)
	l.gone, l.chores = true, nil
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.logs, logName{l.id.Topic, l.id.Partition})
	return nil
}

// discardDir renames a log's directory, and plans to forget the log. The
// caller holds Store.upkeep and the gate, and then closes or empties the log.
func (s *Store) discardDir(l *Log, name string) error {
	l.mu.Lock()
	untouched := !l.created && len(l.segments) == 0
	l.mu.Unlock()
	if untouched && s.checkpoint.records[l.serial] == nil {
		return nil
	}
	l.discarding.Store(true)
	err := s.WithReserve(func() error { return s.fs.Rename(l.dir, s.path(name)) })
	if errors.Is(err, fs.ErrNotExist) {
		err = s.fs.MkdirAll(s.path(name))
	}
	if err != nil {
		l.discarding.Store(false)
		return diskError(err)
	}
	s.renamed.Store(true)
	s.forgotten = append(s.forgotten, l.serial)
	if strings.HasSuffix(name, trashSuffix) {
		s.trash = append(s.trash, s.path(name))
	} else if !untouched {
		s.log.Warn().Str("log", l.id.String()).Str("directory", s.path(name)).Msg("set a log aside")
	}
	s.plan(&s.agenda.flushAt, trashDelay, nil)
	return nil
}

// emptyTrash removes a deleted log's directory. Until the checkpoint has
// forgotten the log, which may need the space, its name must stay.
func (s *Store) emptyTrash(dir string, forgotten bool) error {
	if forgotten {
		return s.fs.RemoveAll(dir)
	}
	if err := s.sync(s.dir); err != nil {
		return err
	}
	entries, err := s.fs.ReadDir(dir)
	for _, e := range entries {
		err = errors.Join(err, s.fs.RemoveAll(filepath.Join(dir, e.Name)))
	}
	return err
}
