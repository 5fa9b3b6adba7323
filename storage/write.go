package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// write puts whole batches at the log's end, in a new segment if roll is set. If it fails, the file has none of them. It does
// not account for the batches, which applyLocked does. The append lock is held.
func (l *Log) write(batches []byte, roll bool) error {
	// On a full disk, the coordinators and control batches may use a part of the reserve. Other writes must leave all of it.
	keepInReserve := int64(math.MaxInt64)
	if l.isCoordinatorLog() || batch.Batch(batches).Control() {
		keepInReserve = l.store.reserve.metadataShare()
	}

	if !roll {
		var err error
		roll, err = l.activeIsShared()
		if err != nil {
			return err
		}
	}
	if roll {
		if err := l.store.withReserveAbove(keepInReserve, l.roll); err != nil {
			return markIfFull(err)
		}
	}
	return l.store.withReserveAbove(keepInReserve, func() error { return l.writeToActiveSegment(batches) })
}

func (l *Log) writeToActiveSegment(batches []byte) error {
	l.mu.Lock()
	active := l.activeSegment()
	position := active.Size()
	l.mu.Unlock()

	file, err := active.File().Pin()
	if err != nil {
		return err
	}
	defer active.File().Unpin()

	_, writeErr := file.WriteAt(batches, position)
	if writeErr == nil {
		return nil
	}

	// Some of the batches may be in the file. The cut is synced, or a power cut could bring them back after later ones.
	err = file.Truncate(position)
	if err == nil {
		err = file.Sync()
	}
	if err != nil {
		return l.store.fail(fmt.Errorf("cut back a failed write: %w", err))
	}
	return markIfFull(writeErr)
}

// needsRollLocked reports whether b has to start a new segment, and returns the room in the segment that it goes to.
func (l *Log) needsRollLocked(b batch.Batch, cfg *config.Topic, nowMs int64) (roll bool, room int64) {
	active := l.activeSegment()
	if active == nil {
		return true, cfg.SegmentBytes
	}
	room = cfg.SegmentBytes - active.Size()
	if active.Size() == 0 {
		return false, room
	}

	// As in Kafka, a segment's age goes by its records' timestamps. It also goes by the clock, since those can stand still.
	lifetimeMs := segmentLifetimeMs(active, cfg)
	oldByClock := nowMs-active.CreatedMs() > lifetimeMs
	oldByTimestamps := active.FirstTimestamp() >= 0 && b.MaxTimestamp()-active.FirstTimestamp() > lifetimeMs
	full := int64(len(b)) > room
	// A damaged file may be short or missing, and the operator may replace it with a copy.
	damaged := len(active.Damage()) > 0

	if oldByClock || oldByTimestamps || full || damaged {
		return true, cfg.SegmentBytes
	}
	return false, room
}

// segmentLifetimeMs returns for how long a segment takes appends. The active segment is never compacted, so on a compacted
// topic that is at most max.compaction.lag.ms (KIP-354).
func segmentLifetimeMs(s *segment.Segment, cfg *config.Topic) int64 {
	lifetime := cfg.Segment
	if cfg.Compact {
		lifetime = min(lifetime, cfg.MaxCompactionLag)
	}
	maxJitterMs := min(cfg.SegmentJitter, lifetime).Milliseconds()
	if maxJitterMs <= 0 {
		return lifetime.Milliseconds()
	}

	// The jitter is a hash of the segment, so it stays the same across restarts without being stored.
	const fibonacciHash = 0x9e3779b97f4a7c15
	hash := int64(uint64(s.CreatedMs()^s.Base()) * fibonacciHash >> 1)
	return lifetime.Milliseconds() - hash%maxJitterMs
}

// roll starts a new segment at the log's end. The append lock is held.
func (l *Log) roll() error { return l.rollAt(l.Offsets().End) }

// rollAt makes an empty segment the active one, and writes the producers' snapshot for it. Unlike Kafka, it syncs nothing,
// so a roll does not stall the producer. The next checkpoint does that.
func (l *Log) rollAt(base int64) error {
	l.mu.Lock()
	dirExists := l.dirExists
	var snapshot []byte
	if base > 0 {
		snapshot = l.producers.EncodeSnapshot(l.epochs.At(base - 1))
	}
	l.mu.Unlock()

	store := l.store
	path, snapshotPath := l.path(base, segment.LogSuffix), l.path(base, segment.SnapshotSuffix)
	file, err := l.createFile(path, dirExists)
	if err != nil {
		return err
	}
	if snapshot != nil {
		if err := vfs.WriteFile(store.fs, snapshotPath, snapshot); err != nil {
			return errors.Join(err, file.Close(), store.fs.RemoveAll(path), store.fs.RemoveAll(snapshotPath))
		}
	}
	next := store.disk.NewSegment(base, store.files.Adopt(path, file))

	l.mu.Lock()
	defer l.mu.Unlock()
	l.maybeHastenRetentionLocked()
	l.addSegmentLocked(next)
	return nil
}

// createFile creates a file in the log's directory. It makes that first if the log has none yet, or if it has gone missing.
func (l *Log) createFile(path string, dirExists bool) (vfs.File, error) {
	if !dirExists {
		if err := l.createDir(); err != nil {
			return nil, err
		}
	}

	file, err := l.store.fs.Create(path)
	if errors.Is(err, fs.ErrNotExist) && l.createDir() == nil {
		return l.store.fs.Create(path)
	}
	return file, err
}

func (l *Log) addSegmentLocked(next *segment.Segment) {
	if previous := l.activeSegment(); previous != nil {
		previous.ForgetTail()
	}
	l.segments = append(l.segments, next)
	l.markDirtyLocked()
}
