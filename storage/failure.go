package storage

import (
	"errors"
	"fmt"
	"path/filepath"
	"syscall"

	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// A failed write is cut back and refused, and a later one may succeed. A failed sync ends the store. It is never tried
// again, because Linux may have dropped the dirty pages, and would then report success for data that is gone.

// failureFile tells the next start that a sync has failed, so that the page cache may show what the disk lacks.
const failureFile = "disk-failed"

// failure returns the error that ended the store, or nil.
func (s *Store) failure() error {
	if err := s.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// fail ends the store's writing, and returns the first failure.
func (s *Store) fail(cause error) error {
	err := fmt.Errorf("disk failed: %w", cause)
	if s.failed.CompareAndSwap(nil, &err) {
		_ = vfs.WriteFile(s.fs, s.path(failureFile), []byte(cause.Error()+"\n")) // The disk may well refuse this too.
		if s.options.Fatal != nil {
			s.options.Fatal(err)
		}
	}
	return s.failure()
}

// sync makes files and directories durable. It fails if any earlier sync has, since that may have taken their data with it.
func (s *Store) sync(paths ...string) error {
	err := s.fs.Sync(paths...)
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return err // A file could not be opened, so its sync was never tried, and can be.
	}
	if err != nil {
		return s.fail(err)
	}
	return s.failure()
}

// replaceFile is vfs.ReplaceFile, except that it may use the reserve, and that a failed sync ends the store.
func (s *Store) replaceFile(path string, data []byte) error {
	temporary := path + vfs.TempSuffix
	err := s.WithReserve(func() error { return vfs.WriteFile(s.fs, temporary, data) })
	if err == nil {
		err = s.sync(temporary)
	}
	if err == nil {
		err = s.fs.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(markIfFull(err), s.fs.RemoveAll(temporary))
	}

	// The rename cannot be taken back, so here even a lack of file descriptors ends the store.
	if err := s.fs.Sync(filepath.Dir(path)); err != nil {
		return s.fail(err)
	}
	return nil
}

func (s *Store) truncateFile(path string, size int64) error {
	file, err := s.fs.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(size), file.Close())
}

// warn logs an error of background work. It leaves out errors that only say that the log changed under the work, and those
// that follow from a failure which has been reported.
func (s *Store) warn(err error, message string) {
	overtaken := errors.Is(err, ErrClosed) || errors.Is(err, ErrTruncated) || errors.Is(err, filecache.ErrRetired)
	if err != nil && !overtaken && s.failure() == nil {
		s.logger.Warn().Err(err).Msg(message)
	}
}
