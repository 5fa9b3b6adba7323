package storage

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// These functions do the I/O for manifest.Checkpoint, which describes the file. All need Store.maintenance.

func (s *Store) checkpointPath() string { return s.path(manifest.CheckpointFile) }

// writeCheckpoint makes changes durable, all or none.
func (s *Store) writeCheckpoint(changes manifest.Records) error {
	var err error
	if s.checkpoint.Size() == 0 {
		err = s.rewriteCheckpoint(changes)
	} else {
		err = s.WithReserve(func() error { return s.appendToCheckpoint(changes) })
	}
	if err != nil {
		return err
	}

	// The changes are safe by now, so a rewrite that finds no room can wait.
	if s.checkpoint.NeedsRewrite() {
		s.warn(s.rewriteCheckpoint(s.checkpoint.Records()), "cannot shorten the checkpoint")
	}
	return s.failure()
}

func (s *Store) appendToCheckpoint(changes manifest.Records) error {
	frame, size := s.checkpoint.NextFrame(changes), s.checkpoint.Size()
	file, err := s.fs.Open(s.checkpointPath())
	if err != nil {
		return err
	}
	defer file.Close()

	if _, writeErr := file.WriteAt(frame, size); writeErr != nil {
		if err := file.Truncate(size); err != nil {
			return s.fail(fmt.Errorf("cut back a failed write: %w", err))
		}
		return markIfFull(writeErr)
	}
	if err := file.Sync(); err != nil {
		return s.fail(err)
	}

	s.checkpoint.Written(changes, size+int64(len(frame)))
	s.renameFrameFile()
	return nil
}

// rewriteCheckpoint replaces the file by one frame, which must hold every record.
func (s *Store) rewriteCheckpoint(records manifest.Records) error {
	frame := s.checkpoint.NextFrame(records)
	if err := s.replaceFile(s.checkpointPath(), frame); err != nil {
		return err
	}

	s.checkpoint.Written(records, int64(len(frame)))
	s.renameFrameFile()
	return nil
}

// renameFrameFile records that the checkpoint's last frame is synced. It may fail without harm, since a name that falls behind
// only notices less, and the next frame tries again.
func (s *Store) renameFrameFile() {
	number := s.checkpoint.LastFrame()
	path := s.path(manifest.FrameFile(number))

	err := s.fs.Rename(s.path(manifest.FrameFile(s.frameFile)), path)
	if errors.Is(err, fs.ErrNotExist) {
		err = vfs.WriteFile(s.fs, path, nil)
	}
	if err == nil {
		s.frameFile = number
	}
	s.warn(err, "cannot note the checkpoint's last frame")
}
