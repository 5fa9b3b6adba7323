package storage

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/klamm-mq/klamm/storage/segment"
)

// A segment's file may have a second name, since klamm adopt --link shares Kafka's closed segments. Such a file is read, renamed
// over and removed like any other, but its bytes are never changed. It is closed at first, and only a truncation or the loss of
// a later file can make it a log's last.

// isShared reports whether the segment's file has another name.
func (s *Store) isShared(of *segment.Segment) (bool, error) {
	links, err := s.fs.Links(of.File().Path())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return links > 1, err
}

// activeIsShared reports whether an append has to start a new segment to spare a shared file. It asks the file system once for
// each segment. The append lock is held.
func (l *Log) activeIsShared() (bool, error) {
	l.mu.Lock()
	active := l.activeSegment()
	isEmpty := active.Size() == 0
	l.mu.Unlock()
	if active == l.unshared {
		return false, nil
	}

	shared := false
	if !isEmpty { // An empty file is never linked.
		var err error
		shared, err = l.store.isShared(active)
		if err != nil {
			return false, err
		}
	}
	if !shared {
		l.unshared = active
	}
	return shared, nil
}

// unshare gives a segment a file of its own, with the same bytes, so a crash at any point loses nothing. As after a compaction,
// another Segment takes its place, because open descriptors still lead to the shared file. The caller runs exclusively.
func (l *Log) unshare(shared *segment.Segment) error {
	store, path := l.store, shared.File().Path()
	if err := store.checkpointLogs(l); err != nil { // The replacement knows only what a checkpoint records.
		return err
	}

	// Recovery removes a file of this name, as that of a compaction which never took effect.
	temporary := segment.CleanedPath(path, shared.Generation()+1) + segment.CleanedSuffix
	err := store.copyFile(path, temporary)
	if err == nil {
		err = store.sync(temporary)
	}
	if err == nil {
		err = store.fs.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(markIfFull(err), store.fs.RemoveAll(temporary))
	}

	l.mu.Lock()
	l.segments = slices.Clone(l.segments)
	l.segments[slices.Index(l.segments, shared)] = store.disk.Restore(l.dir, shared.PrepareCheckpoint())
	l.truncations.Add(1) // A compaction that has read the old Segment must not swap it out.
	l.mu.Unlock()
	segment.Retire(shared)
	return store.sync(l.dir)
}

func (s *Store) copyFile(from, to string) error {
	source, err := s.fs.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	size, err := source.Size()
	if err != nil {
		return err
	}

	target, err := s.fs.Create(to)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(io.NewOffsetWriter(target, 0), io.NewSectionReader(source, 0, size), make([]byte, 1<<20))
	return errors.Join(err, target.Close())
}
