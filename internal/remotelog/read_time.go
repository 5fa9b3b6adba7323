package remotelog

import (
	"cmp"
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// OffsetForTime returns the first record from the pointer's start up to limit whose timestamp is at least ms.
func (r *Reader) OffsetForTime(log Log, ms, limit int64) (first storage.TimeOffset, found bool, err error) {
	m, err := r.manifest(log)
	if err != nil {
		return first, false, err
	}
	for at, err := range r.places(log, m, log.Pointer.Start, limit, ms, false) {
		if err == nil {
			err = r.eachRecord(log, at, ms, limit, func(record storage.TimeOffset) bool {
				first, found = record, true
				return false
			})
		}
		if err != nil || found {
			return first, found && err == nil, err
		}
	}
	return first, false, nil
}

// MaxTimestamp returns the first record with the highest timestamp from the pointer's start up to limit.
func (r *Reader) MaxTimestamp(log Log, limit int64) (highest storage.TimeOffset, found bool, err error) {
	m, err := r.manifest(log)
	if err != nil {
		return highest, false, err
	}
	// What lies wholly inside the range has a record with its highest timestamp, so nothing with a lower one needs to be read.
	var floorMs int64
	for _, entry := range slices.Concat(m.Pages, m.Objects) {
		if entry.Base >= log.Pointer.Start && entry.End <= limit {
			floorMs = max(floorMs, entry.MaxTimestamp)
		}
	}
	var candidates []place
	for at, err := range r.places(log, m, log.Pointer.Start, limit, floorMs, false) {
		if err != nil {
			return highest, false, err
		}
		candidates = append(candidates, at)
	}
	// The likeliest block comes first, and usually rules all others out.
	slices.SortStableFunc(candidates, func(a, b place) int { return cmp.Compare(b.row.MaxTimestamp, a.row.MaxTimestamp) })
	for _, at := range candidates {
		if found && !outranks(storage.TimeOffset{Offset: at.base, Timestamp: at.row.MaxTimestamp}, highest) {
			continue
		}
		err := r.eachRecord(log, at, floorMs, limit, func(record storage.TimeOffset) bool {
			if !found || outranks(record, highest) {
				highest, found = record, true
			}
			return true
		})
		if err != nil {
			return highest, false, err
		}
	}
	return highest, found, nil
}

func outranks(a, b storage.TimeOffset) bool {
	return a.Timestamp > b.Timestamp || a.Timestamp == b.Timestamp && a.Offset < b.Offset
}

// eachRecord calls f, until it returns false, for a block's records from the pointer's start up to limit with a timestamp of at
// least minMs.
func (r *Reader) eachRecord(log Log, at place, minMs, limit int64, f func(storage.TimeOffset) bool) error {
	var walkErr error
	errStop := errors.New("stop")
	err := r.useBlock(log, at, func(b *block) error {
		err := b.each(log.Pointer.Start, pieceBytes, func(next batch.Batch, _ int64) bool {
			if next.MaxTimestamp() < minMs {
				return true
			}
			walkErr = next.Each(func(record batch.Record) error {
				counts := record.Offset >= log.Pointer.Start && record.Offset < limit && record.Timestamp >= minMs
				if counts && !f(storage.TimeOffset{Offset: record.Offset, Timestamp: record.Timestamp, LeaderEpoch: next.LeaderEpoch()}) {
					return errStop
				}
				return nil
			})
			return walkErr == nil && next.LastOffset()+1 < limit
		})
		if err == nil {
			b.close()
		}
		return err
	})
	if err != nil || errors.Is(walkErr, errStop) {
		return err
	}
	return walkErr
}
