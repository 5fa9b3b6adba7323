package schedule

import (
	"github.com/klamm-mq/klamm/protocol/batch"
)

// A log can only lose its first segments. So pending records that hold finished
// ones back are carried to its end, in steps short enough to make nothing late.
const (
	carryStepRecords = 500
	carryStepBytes   = 256 << 10
)

// carrying is the part of the log whose pending records have yet to be carried.
type carrying struct{ from, end int64 }

// step takes the next pending entries out of c.
func (c *carrying) step(s *state) (entries []entry) {
	var size uint32
	for i := s.search(c.from); i < s.n && s.at(i).offset < c.end; i++ {
		e := s.at(i)
		if len(entries) == carryStepRecords || size >= carryStepBytes {
			c.from = e.offset
			return entries
		}
		if e.is(pending) && !e.is(rebased) {
			entries, size = append(entries, *e), size+e.size
		}
	}
	*c = carrying{}
	return entries
}

// carry appends copies of entries, and returns the log's end.
func carry(log Log, s *state, entries []entry, nowMs int64) (end int64, err error) {
	records, err := readRecords(log, entries)
	if err != nil {
		return 0, err
	}
	// A copy counts as the newest record with its ID. It would undo a cancellation
	// or a replacement that is in the log, but has not taken effect yet.
	contested := make(map[idHash]bool, len(entries))
	for i := range entries {
		contested[entries[i].id] = false
	}
	contest := func(id idHash) {
		if _, ok := contested[id]; ok && id != (idHash{}) {
			contested[id] = true
		}
	}
	for _, offsets := range s.open {
		for _, offset := range offsets {
			contest(s.at(s.search(offset)).id)
		}
	}
	return log.AppendNext(func() (batch.Batch, error) {
		if err := eachUnappliedID(log, s, contest); err != nil {
			return nil, err
		}
		var copies []batch.Record
		for i, e := range entries {
			if contested[e.id] {
				continue
			}
			if o := s.runs.at(e.offset).order; o != (order{}) {
				copies = append(copies, orderRecord(o, nowMs))
			}
			copies = append(copies, recordCopy{e.offset, e.dueMs(), e.rank, records[i]}.encode(nowMs))
		}
		if len(copies) == 0 {
			return nil, nil
		}
		return batch.BuildControl(copies), nil
	})
}

func eachUnappliedID(log Log, s *state, f func(idHash)) error {
	_, end := log.Bounds()
	return eachBatch(log, s.next, end, func(b batch.Batch) error {
		return b.Each(func(r batch.Record) error {
			req, _ := requestOf(r, 0) // only the ID is wanted
			f(hashID(req.id))
			if !b.Control() {
				return nil
			}
			kind, err := controlType(r.Key)
			if kind != noticesType {
				return err
			}
			notices, err := decodeValue(r.Value, readNotices)
			for _, n := range notices {
				for _, id := range n.ids {
					f(id)
				}
			}
			return err
		})
	})
}
