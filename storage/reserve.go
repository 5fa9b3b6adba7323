package storage

import (
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	reserveFile = "reserve"
	// The reserve takes maxReserveBytes, or one part in reserveDiskFraction of a small disk.
	maxReserveBytes     = 16 << 20
	reserveDiskFraction = 16
	// firstReleaseBytes is the first piece that a write gets. It is small, since whatever filled the disk may take it too.
	firstReleaseBytes = 64 << 10
	// startupBytes is what a start finds free, for the files that are made before there is a write to repeat.
	startupBytes = 256 << 10
)

// diskReserve is a file that holds real space, and gives it up piece by piece once the disk is full. The free-space floor is not
// enough, since another program can fill the disk.
//
// The coordinators' logs and transaction markers may use half of it. The rest is for the metadata and the checkpoint alone, so
// that a full broker can still start, and can record the change that frees space.
type diskReserve struct {
	resizing ioLock       // It is held to change the file's size.
	target   int64        // It is set before the store is shared.
	held     atomic.Int64 // It is the file's size.
}

// missing returns the space that the reserve has given up, or could not get.
func (r *diskReserve) missing() int64 { return max(0, r.target-r.held.Load()) }

// metadataShare returns the part of the reserve that no log may use.
func (r *diskReserve) metadataShare() int64 { return r.target / 2 }

// ReserveBytes returns the space that is held back for a full disk, and how much should be.
func (s *Store) ReserveBytes() (held, target int64) { return s.reserve.held.Load(), s.reserve.target }

// WithReserve runs a write of metadata, which must be safe to repeat. While that fails for want of space, it frees more of the
// reserve and tries again.
func (s *Store) WithReserve(write func() error) error { return s.withReserveAbove(0, write) }

// withReserveAbove is WithReserve for a write that must leave keepBytes in the reserve.
func (s *Store) withReserveAbove(keepBytes int64, write func() error) error {
	for piece := int64(firstReleaseBytes); ; piece *= 2 {
		err := write()
		if !vfs.IsFull(err) || s.failure() != nil || !s.releaseReserve(piece, keepBytes) {
			return err
		}
	}
}

// releaseReserve frees up to bytes, and keeps at least keepBytes. It reports whether it has freed any.
func (s *Store) releaseReserve(bytes, keepBytes int64) bool {
	reserve, path := &s.reserve, s.path(reserveFile)
	reserve.resizing.lock()
	defer reserve.resizing.unlock()

	held := reserve.held.Load()
	left := max(keepBytes, held-bytes)
	if left >= held {
		return false
	}

	file, err := s.fs.Open(path)
	if err == nil {
		// A file system that copies on write frees the blocks only once the change is synced.
		err = errors.Join(file.Truncate(left), file.Sync(), file.Close())
	}
	if errors.Is(err, fs.ErrNotExist) {
		reserve.held.Store(0) // Somebody has deleted it.
	}
	if err != nil {
		s.warn(err, "cannot use the disk's reserve")
		return false
	}

	reserve.held.Store(left)
	wasWhole := held >= reserve.target
	if wasWhole {
		s.logger.Warn().Str("file", path).Msg("the disk is full; using the reserve")
	}
	return true
}

// loadReserve takes over the file that an earlier run has left, so that recovery can use it.
func (s *Store) loadReserve() error {
	size, err := s.fs.Size(s.path(reserveFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}

	s.reserve.held.Store(size)
	if _, free, err := s.Space(); err == nil && free < startupBytes {
		s.releaseReserve(startupBytes-free, 0)
	}
	return nil
}

// openReserve sizes the reserve for this disk, and fills it as far as there is room.
func (s *Store) openReserve() error {
	total, _, err := s.Space()
	if err != nil {
		return err
	}
	s.reserve.target = min(maxReserveBytes, total/reserveDiskFraction)

	// A copy of the file that was restored from a backup may be sparse, and so hold nothing.
	if held := s.reserve.held.Load(); held > 0 {
		if err := s.allocateReserve(held); err != nil {
			return err
		}
	}
	return s.refillReserve()
}

// refillReserve takes back space that has become free. It leaves enough that the next write need not ask for it again.
func (s *Store) refillReserve() error {
	reserve := &s.reserve
	if reserve.missing() == 0 {
		return nil
	}
	reserve.resizing.lock()
	defer reserve.resizing.unlock()

	_, free, err := s.Space()
	gain := min(reserve.missing(), free-reserve.target/2)
	if err != nil || gain <= 0 {
		return err
	}
	return s.allocateReserve(reserve.held.Load() + gain)
}

func (s *Store) allocateReserve(size int64) error {
	file, err := s.fs.Open(s.path(reserveFile))
	if errors.Is(err, fs.ErrNotExist) {
		file, err = s.fs.Create(s.path(reserveFile))
	}
	if err != nil {
		return err
	}
	defer file.Close()

	// An allocation can fail halfway, so the file says how much is held.
	err = file.Allocate(size)
	held, sizeErr := file.Size()
	if sizeErr == nil {
		s.reserve.held.Store(held)
	}
	return errors.Join(err, sizeErr)
}
