package storage

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// AppendReplica writes batches that a follower has fetched from its leader, unchanged. It stops without error at a batch that
// is cut off, as the last of a response may be, or that has a leader epoch above maxEpoch. After an error, the batches before
// the faulty one may have been written.
//
// Two things can keep a batch from beginning at the log's end. The leader's compaction leaves gaps. And DeleteRecords can put
// the leader's start, where an emptied follower resumes, inside a batch, which then straddles the follower's end.
func (l *Log) AppendReplica(records []byte, maxEpoch int32) error {
	nowMs := l.store.clock.NowMs()

	// The segment for a straddling batch ends below the log until that batch is in it, and no checkpoint may see that.
	straddles := len(records) >= batch.HeaderSize && batch.Batch(records).BaseOffset() < l.Offsets().End
	if straddles {
		l.store.maintenance.lock()
	}
	l.appendLock.lock()
	valid, hasGap, invalidErr := l.validateReplicated(records, maxEpoch)
	err := l.writeReplicated(valid, nowMs)
	l.appendLock.unlock()
	if straddles {
		l.store.maintenance.unlock()
	}

	if hasGap {
		err = cmp.Or(err, l.checkpointGap())
	}
	return cmp.Or(err, invalidErr)
}

// checkpointGap makes a gap durable before the follower reports it as progress. Recovery would take a gap past the checkpoint
// for a torn tail, even if it was synced. If the checkpoint fails, the log goes back to where it was safe.
func (l *Log) checkpointGap() error {
	l.store.maintenance.lock()
	err := l.store.checkpointLogs(l)
	checkpointedEnd := l.lastSnapshot.offset
	l.store.maintenance.unlock()

	if err != nil {
		return errors.Join(err, l.Truncate(max(checkpointedEnd, l.Offsets().HighWatermark)))
	}
	return nil
}

// validateReplicated returns the leading batches that may be appended, and what is wrong with the next. The leader has checked
// their producers, so this checks only that they are intact and in order.
func (l *Log) validateReplicated(records []byte, maxEpoch int32) (valid []byte, hasGap bool, err error) {
	l.mu.Lock()
	end, lastEpoch, mayStraddle := l.end, l.epochs.At(l.end-1), len(l.segments) == 0
	l.mu.Unlock()

	for size := 0; ; {
		b, _, err := batch.Next(records[size:])
		if errors.Is(err, batch.ErrShort) || err == nil && b.LeaderEpoch() > maxEpoch {
			return records[:size], hasGap, nil
		}
		if err == nil {
			err = checkFollows(b, end, lastEpoch, mayStraddle)
		}
		if err != nil {
			return records[:size], hasGap, fmt.Errorf("%w: %w", ErrBadBatch, err)
		}

		hasGap = hasGap || b.BaseOffset() != end
		end, lastEpoch, mayStraddle = b.LastOffset()+1, b.LeaderEpoch(), false
		size += len(b)
	}
}

// checkFollows checks a batch's CRC, and that it can come after a log with this end and last epoch.
func checkFollows(b batch.Batch, end int64, lastEpoch int32, mayStraddle bool) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}

	base, last := b.BaseOffset(), b.LastOffset()
	straddles := mayStraddle && base >= 0 && last >= end
	overlaps := base < end && !straddles
	overflows := last < base || last+1 < 0
	if overlaps || overflows || b.LeaderEpoch() < lastEpoch {
		return fmt.Errorf("offset %d in epoch %d cannot follow offset %d in epoch %d", base, b.LeaderEpoch(), end-1, lastEpoch)
	}
	return nil
}

// writeReplicated writes valid batches, with one write for each segment that they go to. The append lock is held.
func (l *Log) writeReplicated(records []byte, nowMs int64) error {
	if len(records) == 0 {
		return nil
	}

	var err error
	if l.isCoordinatorLog() {
		err = l.store.checkMetadataShare(int64(len(records)))
	} else {
		err = l.store.checkFloor(int64(len(records)), 0, nowMs)
	}
	for len(records) > 0 && err == nil {
		records, err = l.writeToOneSegment(records, nowMs)
	}
	return err
}

// writeToOneSegment writes as many batches as fit the segment that the first goes to, and returns the others.
func (l *Log) writeToOneSegment(records []byte, nowMs int64) (rest []byte, err error) {
	first := firstBatch(records)
	l.mu.Lock()
	err = l.checkWritableLocked(first.LeaderEpoch())
	roll, room := l.needsRollLocked(first, l.config.Load(), nowMs)
	straddles := first.BaseOffset() < l.end
	l.mu.Unlock()
	if err != nil {
		return nil, err
	}

	size := len(first)
	for size < len(records) && int64(size+len(firstBatch(records[size:]))) <= room {
		size += len(firstBatch(records[size:]))
	}

	if straddles {
		err = l.writeStraddling(records[:size])
	} else {
		err = l.write(records[:size], roll)
	}
	if err != nil {
		return nil, err
	}
	l.applyReplicated(records[:size], nowMs)
	return records[size:], nil
}

// firstBatch is for batches that have been validated.
func firstBatch(records []byte) batch.Batch { return records[:batch.Batch(records).Size()] }

// writeStraddling writes an empty log's first batches, which begin below its start. If that fails, the log is left without
// segments, as it was.
func (l *Log) writeStraddling(records []byte) error {
	if err := l.rollAt(batch.Batch(records).BaseOffset()); err != nil {
		return markIfFull(err)
	}

	err := l.write(records, false)
	if err != nil {
		l.mu.Lock()
		unused := l.segments
		l.segments = nil
		l.mu.Unlock()
		segment.Retire(unused...)
	}
	return err
}

func (l *Log) applyReplicated(records []byte, nowMs int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteWriteLocked(int64(len(records)), l.config.Load())

	// An epoch in which this replica led and wrote nothing must not claim the gap before these batches. See
	// TestEpochThatWroteNothingDoesNotClaimAGap.
	l.epochs.TruncateFromEnd(l.end)

	for len(records) > 0 {
		b := firstBatch(records)
		l.applyLocked(b, producer.MarkerOf(b, producer.NoDecision), nowMs)
		records = records[len(b):]
	}
}
