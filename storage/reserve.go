package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	reserveFile = "reserve"
	// The reserve takes reserveBytes, or one part in reserveShare of a small disk.
	reserveBytes = 16 << 20
	reserveShare = 16
	// reserveStep is the first piece that a write gets. Pieces are small, since whatever filled the disk may take them too.
	reserveStep = 64 << 10
	// startBytes is what a start finds free, for the files that are made before there is a write to repeat.
	startBytes = 256 << 10
)

// diskReserve is a file that holds real space, and gives it up piece by piece once the disk is full. The coordinators'
// logs and transaction markers may use half. The rest is for the metadata and the checkpoint alone, so that a full
// broker can still start, and record the change that frees space.
type diskReserve struct {
	resizing slot
	target   int64 // set before the store is shared
	held     atomic.Int64
}

// ReserveBytes returns the space that is held back for a full disk, and how much should be.
func (s *Store) ReserveBytes() (held, target int64) { return s.spare.held.Load(), s.spare.target }

// missing is the space that the reserve has given up, or could not get.
func (r *diskReserve) missing() int64 { return max(0, r.target-r.held.Load()) }

// loadReserve takes over the file that an earlier run left.
func (s *Store) loadReserve() error {
	size, err := s.fs.Size(s.path(reserveFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	s.spare.held.Store(size)
	if _, free, err := s.Space(); err == nil && free < startBytes {
		s.releaseReserve(startBytes-free, 0)
	}
	return nil
}

// openReserve sizes the reserve for this disk. A restored copy of the file may be sparse, so it is allocated again.
func (s *Store) openReserve() error {
	total, _, err := s.Space()
	if err != nil {
		return err
	}
	s.spare.target = min(reserveBytes, total/reserveShare)
	if held := s.spare.held.Load(); held > 0 {
		if err := s.allocateReserve(held); err != nil {
			return err
		}
	}
	return s.refillReserve()
}

// refillReserve takes space back, and leaves enough that the next write need not ask for it again.
func (s *Store) refillReserve() error {
	r := &s.spare
	if r.missing() == 0 {
		return nil
	}
	r.resizing.lock()
	defer r.resizing.unlock()
	_, free, err := s.Space()
	gain := min(r.missing(), free-r.target/2)
	if err != nil || gain <= 0 {
		return err
	}
	return s.allocateReserve(r.held.Load() + gain)
}

func (s *Store) allocateReserve(size int64) error {
	f, err := s.fs.Open(s.path(reserveFile))
	if errors.Is(err, fs.ErrNotExist) {
		f, err = s.fs.Create(s.path(reserveFile))
	}
	if err != nil {
		return err
	}
	defer f.Close()
	err = f.Allocate(size)
	got, sizeErr := f.Size() // an allocation can fail halfway
	if sizeErr == nil {
		s.spare.held.Store(got)
	}
	return errors.Join(err, sizeErr)
}

// releaseReserve frees up to bytes, and keeps at least keep. It reports whether it freed any.
func (s *Store) releaseReserve(bytes, keep int64) bool {
	r := &s.spare
	r.resizing.lock()
	defer r.resizing.unlock()
	held := r.held.Load()
	left := max(keep, held-bytes)
	if left >= held {
		return false
	}
	f, err := s.fs.Open(s.path(reserveFile))
	if err == nil {
		// A file system that copies on write frees the blocks only once the change is synced.
		err = errors.Join(f.Truncate(left), f.Sync(), f.Close())
	}
	if errors.Is(err, fs.ErrNotExist) {
		r.held.Store(0)
	}
	if err != nil {
		s.warn(err, "cannot use the disk's reserve")
		return false
	}
	r.held.Store(left)
	if held >= r.target {
		s.log.Warn().Str("file", s.path(reserveFile)).Msg("the disk is full; using the reserve")
	}
	return true
}

// WithReserve runs a write of metadata, which must be safe to repeat. While that fails for want of space, it frees more
// of the reserve and tries again.
func (s *Store) WithReserve(write func() error) error { return s.withReserveAbove(0, write) }

func (s *Store) withReserveAbove(keep int64, write func() error) error {
	for piece := int64(reserveStep); ; piece *= 2 {
		err := write()
		if !vfs.IsFull(err) || s.failure() != nil || !s.releaseReserve(piece, keep) {
			return err
		}
	}
}

// metadataShare is the part of the reserve that no log may use.
func (r *diskReserve) metadataShare() int64 { return r.target / 2 }

// spareMetadataShare refuses a write that is exempt from the floor if it would use space that was freed for the metadata.
func (s *Store) spareMetadataShare(bytes int64) error {
	r := &s.spare
	if r.missing() == 0 {
		return nil
	}
	_, free, err := s.Space()
	if err == nil && free+r.held.Load()-bytes < r.metadataShare() {
		return fmt.Errorf("%w: the last %d bytes are kept for the metadata", ErrDiskFull, r.metadataShare())
	}
	return err
}
