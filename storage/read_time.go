package storage

import (
	"math"

	"github.com/klamm-mq/klamm/storage/segment"
)

// TimeOffset is a record that was found by its timestamp.
type TimeOffset = segment.TimeOffset

// OffsetForTime returns the first record below limit whose timestamp is at least ms. It fails with a *CorruptionError if
// known damage comes just before that record, or just before limit if there is none. The answer may then be among the damaged
// records, and a consumer that began after them would never learn what it had missed.
func (l *Log) OffsetForTime(ms, limit int64) (record TimeOffset, found bool, err error) {
	err = l.retryRead(func() (err error) {
		record, found, err = l.firstRecordSince(ms, limit)
		return err
	})
	if err != nil {
		return record, false, err
	}

	next := limit
	if found {
		next = record.Offset
	}
	if damage := l.damageAt(next - 1); damage != nil {
		return TimeOffset{}, false, damage
	}
	return record, found, nil
}

// damageAt returns the known damage that holds offset, or nil. Damage below the log's start does not count.
func (l *Log) damageAt(offset int64) *CorruptionError {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset < l.start {
		return nil
	}
	for _, s := range l.segments[l.segmentIndex(offset):] {
		for _, d := range s.Damage() {
			if d.From.Offset <= offset && offset < d.To.Offset {
				return corruptionError(s, d)
			}
		}
	}
	return nil
}

func (l *Log) firstRecordSince(ms, limit int64) (record TimeOffset, found bool, err error) {
	err = l.eachRecordSince(&ms, limit, func(first TimeOffset) error {
		record, found = first, true
		return segment.ErrStop
	})
	return record, found, err
}

// MaxTimestamp returns the first record with the highest timestamp below limit (KIP-734).
func (l *Log) MaxTimestamp(limit int64) (record TimeOffset, found bool, err error) {
	err = l.retryRead(func() (err error) {
		record, found, err = l.recordWithMaxTimestamp(limit)
		return err
	})
	return record, found && err == nil, err
}

func (l *Log) recordWithMaxTimestamp(limit int64) (record TimeOffset, found bool, err error) {
	highestMs, err := l.indexedMaxTimestamp(limit)
	if err != nil || highestMs < 0 {
		return record, false, err
	}
	record, found, err = l.firstRecordSince(highestMs, limit)
	if found || err != nil {
		return record, found, err
	}

	// The record with that timestamp is below the log's start or damaged, so the indexes cannot help. Each record that is
	// found raises the bar for the rest of the scan.
	var minMs int64
	err = l.eachRecordSince(&minMs, limit, func(higher TimeOffset) error {
		record, found = higher, true
		if higher.Timestamp == math.MaxInt64 {
			return segment.ErrStop
		}
		minMs = higher.Timestamp + 1
		return nil
	})
	return record, found, err
}

// indexedMaxTimestamp returns the highest timestamp in the segments below limit. It may be that of a deleted record.
func (l *Log) indexedMaxTimestamp(limit int64) (int64, error) {
	highestMs := int64(segment.NoTimestamp)
	for next := l.Offsets().Start; ; {
		view, found := l.viewFrom(next, func(s *segment.Segment) bool { return s.MaxTimestamp() > highestMs })
		if !found || view.Base() >= limit {
			return highestMs, nil
		}

		ms, err := view.MaxTimestampBelow(limit)
		if err != nil {
			return 0, err
		}
		highestMs, next = max(highestMs, ms), view.End()
	}
}

// eachRecordSince calls f for the records between the log's start and limit whose timestamp is at least *minMs, which f may raise.
func (l *Log) eachRecordSince(minMs *int64, limit int64, f func(TimeOffset) error) error {
	for next := l.Offsets().Start; next < limit; {
		view, found := l.viewFrom(next, func(s *segment.Segment) bool { return s.MaxTimestamp() >= *minMs })
		if !found {
			break
		}

		complete, err := view.EachRecordSince(minMs, next, limit, f)
		if complete || err != nil {
			return err
		}
		next = view.End()
	}
	return nil
}

// FirstAppendedSince returns the first offset from start up to end that has a LogAppendTime of at least ms. Unlike
// OffsetForTime, it passes over batches that have their producer's times.
func (l *Log) FirstAppendedSince(ms, start, end int64) (record TimeOffset, found bool, err error) {
	err = l.retryRead(func() (err error) {
		found = false
		for next := start; next < end && !found && err == nil; {
			view, more := l.viewFrom(next, func(s *segment.Segment) bool { return s.MaxTimestamp() >= ms })
			if !more {
				break
			}
			record, found, err = view.FirstAppendedSince(ms, next, end)
			next = view.End()
		}
		return err
	})
	return record, found && err == nil, err
}
