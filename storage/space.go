package storage

import (
	"fmt"
	"sync/atomic"
)

// Measuring free space is a system call, so it is done again only after this many bytes or milliseconds.
const (
	spaceCheckBytes = 16 << 20
	spaceCheckMs    = 1000
)

// headroom is the last measurement of free space. Appends update it without a lock, and a lost update costs only a measurement
// or a little of the floor.
type headroom struct {
	bytes      atomic.Int64 // It is what may still be written before the next measurement.
	measuredMs atomic.Int64
	floor      atomic.Int64 // It is the floor that bytes was worked out for.
}

// Space returns the size of the disk and the bytes that are free on it.
func (s *Store) Space() (total, free int64, err error) { return s.fs.Space(s.dir) }

// checkFloor refuses a write of new records that would take free space below log.free.space.floor.bytes. What is left keeps
// Raft, the coordinators and retention working. UnwrittenBytes has passed this check already, and the disk does not show it yet.
func (s *Store) checkFloor(bytes, unwrittenBytes, nowMs int64) error {
	// Whatever the setting says, space that the reserve has given up is not for producers.
	floor := max(s.config().LogFreeSpaceFloorBytes, s.reserve.missing())
	if floor == 0 {
		return nil
	}

	last := &s.headroom
	fits := last.bytes.Add(-bytes) >= 0
	if fits && nowMs-last.measuredMs.Load() < spaceCheckMs && last.floor.Load() == floor {
		return nil
	}

	_, free, err := s.Space()
	if err != nil {
		return err
	}
	free -= unwrittenBytes
	last.bytes.Store(min(free-floor-bytes, spaceCheckBytes))
	last.measuredMs.Store(nowMs)
	last.floor.Store(floor)
	if free-bytes >= floor {
		return nil
	}

	err = fmt.Errorf("%w: %d bytes are free, and %d are kept free (log.free.space.floor.bytes)", ErrDiskFull, free, floor)
	if s.options.OnFull != nil {
		s.options.OnFull(bytes+unwrittenBytes, err)
	}
	return err
}

// checkMetadataShare is the check for a write that may go below the floor. It refuses one that would use space which the reserve
// has freed for the metadata.
func (s *Store) checkMetadataShare(bytes int64) error {
	reserve := &s.reserve
	if reserve.missing() == 0 {
		return nil
	}

	_, free, err := s.Space()
	if err == nil && free+reserve.held.Load()-bytes < reserve.metadataShare() {
		return fmt.Errorf("%w: the last %d bytes are kept for the metadata", ErrDiskFull, reserve.metadataShare())
	}
	return err
}
