package segment

import (
	"errors"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// TimeOffset is a record that was found by its timestamp.
type TimeOffset struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// scanFromTime returns a scanner that starts as late as the index allows: every batch before it is either below offset or older
// than ms.
func (v *View) scanFromTime(offset, ms int64) (scanner, error) {
	entry, _, err := v.lastEntry(func(e IndexEntry) bool { return e.MaxTimestamp < ms || e.Offset <= offset })
	return v.scanHeaders(entry.Boundary), err
}

// EachRecordSince calls f for the records from the offset start up to end whose timestamp is at least *minMs, which f may
// raise. It reports whether the walk has reached end or was stopped by f, so that later segments need not be searched.
func (v *View) EachRecordSince(minMs *int64, start, end int64, f func(TimeOffset) error) (complete bool, err error) {
	s, err := v.scanFromTime(start, *minMs)
	defer s.close()
	if err != nil {
		return false, err
	}

	err = s.each(func(header batch.Batch) error {
		if header.BaseOffset() >= end {
			complete = true
			return ErrStop
		}
		if timestampOf(header) < *minMs || header.LastOffset() < start {
			return nil
		}

		b, err := s.whole(header)
		if err != nil {
			return err
		}
		err = b.Each(func(r batch.Record) error {
			if r.Timestamp < *minMs || r.Offset < start || r.Offset >= end {
				return nil
			}
			return f(TimeOffset{r.Offset, r.Timestamp, b.LeaderEpoch()})
		})
		complete = errors.Is(err, ErrStop)
		return err
	})
	return complete, err
}

// FirstAppendedSince finds the first offset from start up to end whose batch has a LogAppendTime of at least minMs. It
// decompresses nothing, since all records of such a batch share its time.
func (v *View) FirstAppendedSince(minMs, start, end int64) (first TimeOffset, found bool, err error) {
	s, err := v.scanFromTime(start, minMs)
	defer s.close()
	if err != nil {
		return first, false, err
	}

	err = s.each(func(header batch.Batch) error {
		if header.BaseOffset() >= end {
			return ErrStop
		}
		if header.LastOffset() < start || !header.LogAppendTime() || header.MaxTimestamp() < minMs {
			return nil
		}
		first = TimeOffset{max(start, header.BaseOffset()), header.MaxTimestamp(), header.LeaderEpoch()}
		found = true
		return ErrStop
	})
	return first, found, err
}

// MaxTimestampBelow returns the highest timestamp of the batches that lie wholly below offset, or NoTimestamp.
func (v *View) MaxTimestampBelow(offset int64) (int64, error) {
	if offset >= v.end {
		return v.maxTimestamp, nil
	}
	entry, _, err := v.lastEntry(func(e IndexEntry) bool { return e.Offset <= offset })
	if err != nil {
		return 0, err
	}

	highest := entry.MaxTimestamp
	s := v.scanHeaders(entry.Boundary)
	defer s.close()
	err = s.each(func(header batch.Batch) error {
		if header.LastOffset() >= offset {
			return ErrStop
		}
		highest = max(highest, timestampOf(header))
		return nil
	})
	return highest, err
}
