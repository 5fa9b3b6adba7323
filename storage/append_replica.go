package storage

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// AppendReplica writes batches fetched from the leader, unchanged. It stops
// without error at a batch that is cut off or has an epoch above maxEpoch. On
// error, some batches before the faulty one may have been written.
func (l *Log) AppendReplica(records []byte, maxEpoch int32) error {
	nowMs := l.store.clock.NowMs()
	straddles := len(records) >= batch.HeaderSize && batch.Batch(records).BaseOffset() < l.Offsets().End
	if straddles {
		l.store.upkeep.lock() // no checkpoint may see the first segment before its first batch
	}
	l.gate.lock()
	good, gap, bad := l.checkReplicated(records, maxEpoch)
	var err error
	if len(good) > 0 && l.internal() {
		err = l.store.spareMetadataShare(int64(len(good)))
	} else if len(good) > 0 {
		err = l.store.reserve(int64(len(good)), 0, nowMs)
	}
	for len(good) > 0 && err == nil {
		good, err = l.appendReplicated(good, nowMs)
	}
	l.gate.unlock()
	if straddles {
		l.store.upkeep.unlock()
	}
	if gap {
		// Recovery takes a gap past the checkpoint for a torn tail.
		err = cmp.Or(err, l.saveOrTruncate())
	}
	return cmp.Or(err, bad)
}

// saveOrTruncate keeps a gap that could not be checkpointed from being reported as progress.
func (l *Log) saveOrTruncate() error {
	l.store.upkeep.lock()
	err := l.store.save(l)
	saved := l.snapshots[0].offset
	l.store.upkeep.unlock()
	if err != nil {
		return errors.Join(err, l.Truncate(max(saved, l.Offsets().HighWatermark)))
	}
	return nil
}

// checkReplicated returns the leading batches that may be appended.
func (l *Log) checkReplicated(records []byte, maxEpoch int32) (good []byte, gap bool, err error) {
	l.mu.Lock()
	end, epoch, empty := l.end, l.epochs.at(l.end-1), len(l.segments) == 0
	l.mu.Unlock()
	size := 0
	for {
		b, _, err := batch.Next(records[size:])
		if errors.Is(err, batch.ErrShort) || err == nil && b.LeaderEpoch() > maxEpoch {
			return records[:size], gap, nil
		}
		if err == nil {
			err = b.CheckCRC()
		}
		// DeleteRecords can leave the leader's start, where an emptied follower
		// resumes, inside a batch.
		straddles := err == nil && empty && size == 0 && b.BaseOffset() >= 0 && b.LastOffset() >= end
		if err == nil && (b.BaseOffset() < end && !straddles || b.LastOffset() < b.BaseOffset() || b.LastOffset()+1 < 0 || b.LeaderEpoch() < epoch) {
			err = fmt.Errorf("offset %d in epoch %d cannot follow offset %d in epoch %d", b.BaseOffset(), b.LeaderEpoch(), end-1, epoch)
		}
		if err != nil {
			return records[:size], gap, fmt.Errorf("%w: %w", ErrBadBatch, err)
		}
		gap = gap || b.BaseOffset() != end
		end, epoch, size = b.LastOffset()+1, b.LeaderEpoch(), size+len(b)
	}
}

// appendReplicated writes as many checked batches as fit one segment.
func (l *Log) appendReplicated(records []byte, nowMs int64) (rest []byte, err error) {
	cfg := l.config.Load()
	first := batch.Batch(records[:batch.Batch(records).Size()])
	l.mu.Lock()
	err = l.writableLocked(first.LeaderEpoch())
	roll, room := l.needsRollLocked(first, cfg, nowMs)
	straddles := first.BaseOffset() < l.end
	l.mu.Unlock()
	size := len(first)
	for size < len(records) && int64(size+batch.Batch(records[size:]).Size()) <= room {
		size += batch.Batch(records[size:]).Size()
	}
	if err == nil && straddles {
		return records[size:], l.beginInside(records[:size], nowMs)
	}
	if err == nil {
		err = l.write(records[:size], roll)
	}
	if err != nil {
		return nil, err
	}
	l.applyReplicated(records[:size], nowMs)
	return records[size:], nil
}

// beginInside writes an empty log's first batches, which begin below its start.
func (l *Log) beginInside(records []byte, nowMs int64) error {
	if err := l.rollAt(batch.Batch(records).BaseOffset()); err != nil {
		return diskError(err)
	}
	if err := l.write(records, false); err != nil {
		l.mu.Lock()
		unused := l.segments
		l.segments = nil
		l.mu.Unlock()
		l.store.files.retireSegments(unused)
		return err
	}
	l.applyReplicated(records, nowMs)
	return nil
}

func (l *Log) applyReplicated(records []byte, nowMs int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wroteLocked(int64(len(records)), l.config.Load())
	l.epochs.truncate(l.end) // an epoch in which this replica led and wrote nothing must not claim a gap
	for len(records) > 0 {
		b := batch.Batch(records[:batch.Batch(records).Size()])
		l.applyLocked(b, markerOf(b, -1), nowMs)
		records = records[len(b):]
	}
}
