package storage

import (
	"errors"
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// OffsetForTime returns the first record below limit whose timestamp is at least ms.
func (l *Log) OffsetForTime(ms, limit int64) (found TimeOffset, ok bool, err error) {
	err = l.reading(func() (err error) {
		found, ok, err = l.firstAtOrAfter(ms, limit)
		return err
	})
	return found, ok && err == nil, err
}

func (l *Log) firstAtOrAfter(ms, limit int64) (found TimeOffset, ok bool, err error) {
	err = l.eachRecordFrom(&ms, limit, func(r TimeOffset) error {
		found, ok = r, true
		return errStop
	})
	return found, ok, err
}

// MaxTimestamp returns the first record with the highest timestamp below limit.
func (l *Log) MaxTimestamp(limit int64) (found TimeOffset, ok bool, err error) {
	err = l.reading(func() (err error) {
		found, ok, err = l.maxTimestamp(limit)
		return err
	})
	return found, ok && err == nil, err
}

func (l *Log) maxTimestamp(limit int64) (found TimeOffset, ok bool, err error) {
	highest := int64(noTimestamp)
	for next := l.Offsets().Start; ; {
		v, more := l.nextView(next, func(s *segment) bool { return s.maxTimestamp > highest })
		if !more || v.base >= limit {
			break
		}
		ms, err := v.maxTimestampBelow(limit)
		if err != nil {
			return found, false, err
		}
		highest, next = max(highest, ms), v.end
	}
	if highest < 0 {
		return found, false, nil
	}
	if found, ok, err = l.firstAtOrAfter(highest, limit); ok || err != nil {
		return found, ok, err
	}
	// The highest is below the log's start or damaged, so the index cannot help.
	ms := int64(0)
	err = l.eachRecordFrom(&ms, limit, func(r TimeOffset) error {
		if found, ok = r, true; r.Timestamp == math.MaxInt64 {
			return errStop
		}
		ms = r.Timestamp + 1
		return nil
	})
	return found, ok, err
}

// eachRecordFrom calls f for the records, between the log's start and limit,
// whose timestamp is at least *ms, which f may raise.
func (l *Log) eachRecordFrom(ms *int64, limit int64, f func(TimeOffset) error) error {
	for next := l.Offsets().Start; next < limit; {
		v, ok := l.nextView(next, func(s *segment) bool { return s.maxTimestamp >= *ms })
		if !ok {
			break
		}
		if stopped, err := v.eachRecordFrom(ms, next, limit, f); stopped || err != nil {
			return err
		}
		next = v.end
	}
	return nil
}

func (v *view) eachRecordFrom(ms *int64, start, limit int64, f func(TimeOffset) error) (stopped bool, err error) {
	from, _, err := v.floor(func(r row) bool { return r.maxTimestamp() < *ms || r.boundary().offset <= start })
	if err != nil {
		return false, err
	}
	s := v.scan(from.boundary(), &v.store.seekBuffers)
	defer s.close()
	err = s.each(func(header batch.Batch) error {
		if stopped = header.BaseOffset() >= limit; stopped {
			return errStop
		}
		if timestampOf(header) < *ms || header.LastOffset() < start {
			return nil
		}
		b, err := s.whole(header)
		if err != nil {
			return err
		}
		err = b.Each(func(r batch.Record) error {
			if r.Timestamp < *ms || r.Offset < start || r.Offset >= limit {
				return nil
			}
			return f(TimeOffset{r.Offset, r.Timestamp, b.LeaderEpoch()})
		})
		stopped = errors.Is(err, errStop)
		return err
	})
	return stopped, err
}
