package schedule

import (
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// One step copies little enough to make no delivery late.
const (
	copyStepRecords = 500
	copyStepBytes   = 256 << 10
)

// copyRange is a part of the log whose pending records are to be copied to the end. Its end is exclusive, and 0 if there is none.
type copyRange struct{ from, end int64 }

func (c *copyRange) empty() bool { return c.end == 0 }

// takeStep removes a first part from the range, and returns its pending entries.
func (c *copyRange) takeStep(s *state) (entries []entry) {
	var bytes uint32
	for i := s.search(c.from); i < s.count && s.at(i).offset < c.end; i++ {
		e := s.at(i)
		if len(entries) == copyStepRecords || bytes >= copyStepBytes {
			c.from = e.offset
			return entries
		}
		// A copy stores its due time, and a corrected time must stay out of the log, since the correction may be undone.
		if e.is(pending) && !e.is(corrected) {
			entries = append(entries, *e)
			bytes += e.size
		}
	}
	*c = copyRange{}
	return entries
}

// copyForward appends copies of the next pending records of toCopy.
//
// A copy counts as the newest record with its ID. It would undo a cancellation or replacement that is in the log before it, but has
// not taken effect because it is uncommitted or in an open transaction. So records with such an ID are not copied this time.
func (r *runner) copyForward(now time.Time) error {
	s := r.state
	entries := r.toCopy.takeStep(s)
	if len(entries) == 0 {
		return nil
	}
	records, err := readRecords(r.log, entries)
	if err != nil {
		return err
	}

	contested := newContestedIDs(entries)
	for e := range s.undecidedEntries {
		contested.mark(e.id)
	}
	end, err := r.log.AppendNext(func() (batch.Batch, error) {
		// No other append can get in now, so this sees all that will come before the copies.
		if err := eachIDFrom(r.log, s.next, contested.mark); err != nil {
			return nil, err
		}
		return s.buildCopies(entries, records, contested, now.UnixMilli()), nil
	})
	if err != nil {
		return err
	}
	r.written = end
	return nil
}

// buildCopies returns nil if every record is contested. Each copy is preceded by its original's order, if that has one.
func (s *state) buildCopies(entries []entry, records []batch.Record, contested contestedIDs, nowMs int64) batch.Batch {
	var copies []batch.Record
	for i, e := range entries {
		if contested[e.id] {
			continue
		}
		if order := s.runs.at(e.offset).order; order.isSet() {
			copies = append(copies, orderRecord(order, nowMs))
		}
		copies = append(copies, recordCopy{from: e.offset, dueMs: e.dueMs(), rank: e.rank, Record: records[i]}.encode(nowMs))
	}

	if len(copies) == 0 {
		return nil
	}
	return batch.BuildControl(copies)
}

// contestedIDs says, for the IDs of some entries, whether a later record or notice has the same one. It ignores all other IDs, so
// that its size does not depend on how much of the log is unapplied.
type contestedIDs map[idHash]bool

func newContestedIDs(entries []entry) contestedIDs {
	contested := make(contestedIDs, len(entries))
	for i := range entries {
		if entries[i].id.isSet() {
			contested[entries[i].id] = false
		}
	}
	return contested
}

func (c contestedIDs) mark(id idHash) {
	if _, watched := c[id]; watched {
		c[id] = true
	}
}

// eachIDFrom calls visit with the ID of every record and notice from an offset up to the log's end, committed or not.
func eachIDFrom(log Log, from int64, visit func(idHash)) error {
	_, end := log.Bounds()
	return eachBatch(log, from, end, func(b batch.Batch) error {
		return b.Each(func(r batch.Record) error {
			visit(hashID(headersOf(r).id.value))
			if b.Control() {
				return eachNoticedID(r, visit)
			}
			return nil
		})
	})
}

// eachNoticedID calls visit with the IDs in a control record, if it holds notices.
func eachNoticedID(r batch.Record, visit func(idHash)) error {
	kind, err := controlType(r.Key)
	if kind != noticesType {
		return err
	}

	notices, err := decodeValue(r.Value, readNotices)
	for _, n := range notices {
		for _, id := range n.ids {
			visit(id)
		}
	}
	return err
}
