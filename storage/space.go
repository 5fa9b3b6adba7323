package storage

import (
	"fmt"
	"sync/atomic"
)

// Free space is measured again after this many bytes or milliseconds.
const (
	spaceCheckBytes = 16 << 20
	spaceCheckMs    = 1000
)

// headroom is what may be written before free space is measured again.
type headroom struct {
	bytes, measuredMs, floor atomic.Int64
}

// Space returns the size of the disk and the bytes free on it.
func (s *Store) Space() (total, free int64, err error) { return s.fs.Space(s.dir) }

// reserve refuses a write that would take free space below the floor.
// unwritten is what the caller has reserved and the disk does not show yet.
func (s *Store) reserve(bytes, unwritten, nowMs int64) error {
	// Under any floor, space that the reserve gave up is not for producers.
	h, floor := &s.headroom, max(s.config().LogFreeSpaceFloorBytes, s.spare.missing())
	if floor == 0 || h.bytes.Add(-bytes) >= 0 && nowMs-h.measuredMs.Load() < spaceCheckMs && h.floor.Load() == floor {
		return nil
	}
	_, free, err := s.Space()
	if err != nil {
		return err
	}
	free -= unwritten
	h.bytes.Store(min(free-floor-bytes, spaceCheckBytes))
	h.measuredMs.Store(nowMs)
	h.floor.Store(floor)
	if free-bytes >= floor {
		return nil
	}
	err = fmt.Errorf("%w: %d bytes are free, and %d are kept free (log.free.space.floor.bytes)", ErrDiskFull, free, floor)
	if s.onFull != nil {
		s.onFull(bytes+unwritten, err)
	}
	return err
}
