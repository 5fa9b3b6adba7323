package segment

import (
	"errors"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
)

// View is a copy of a segment's description, through which its files are read with no lock held. It is for one goroutine.
//
// Appends leave a view valid, since they only add to the files. A truncation does not, so a caller must check afterwards
// that there was none. If the segment has left the log, a read fails with filecache.ErrRetired.
type View struct {
	description
	origin *Segment
	// searchHint is the slot at which the last search of the index ended.
	searchHint int64
}

// View returns a copy of the segment as it is now.
func (s *Segment) View() View {
	v := View{description: s.description, origin: s}
	if s.readers != nil {
		v.searchHint = s.readers.searchHint
	}
	return v
}

// Origin returns the segment of which the view is a copy.
func (v *View) Origin() *Segment { return v.origin }

// ErrStop is what a callback returns to end a walk over batches early, and without error.
var ErrStop = errors.New("stop")

// Fault is a reader's finding that a file is not as the segment describes it. It does not say how much is wrong. The log
// answers it with View.FindDamage or View.RebuildIndexes, and then repeats the read.
type Fault struct {
	Segment *Segment
	InIndex bool // It is true if an index is at fault, and false if the batches seem to be.
	Reason  string

	indexVersion int
}

func (f *Fault) Error() string { return f.Segment.file.Path() + ": " + f.Reason }

// AsFault returns the Fault that err wraps, or nil.
func AsFault(err error) *Fault {
	fault, _ := errors.AsType[*Fault](err)
	return fault
}

// MissingFile returns the Fault of a segment whose .log file does not exist.
func MissingFile(s *Segment) *Fault { return &Fault{Segment: s, Reason: reasonMissing} }

// These reasons are given in several places. Like all reasons, they reach the operator's log and the checkpoint.
const (
	reasonMissing     = "the file is missing"
	reasonCutOff      = "the file ends inside a batch"
	reasonBadCRC      = "a batch fails its CRC"
	reasonWrongLength = "a batch has a wrong length or format"
	reasonWrongEpoch  = "a batch has a wrong leader epoch"
)

func (v *View) dataFault(reason string) error {
	return &Fault{Segment: v.origin, Reason: reason, indexVersion: v.indexVersion}
}

func (v *View) indexFault() error {
	return &Fault{Segment: v.origin, InIndex: true, Reason: "an index is damaged", indexVersion: v.indexVersion}
}

// unlessFault returns err unless it is a Fault. It is for callers that can do without what they were reading.
func unlessFault(err error) error {
	if AsFault(err) != nil {
		return nil
	}
	return err
}

// lastEntry returns the last index entry for which before holds, and how many entries that makes. If there is none, it
// returns an entry for the segment's head.
func (v *View) lastEntry(before func(IndexEntry) bool) (IndexEntry, int64, error) {
	index := v.readIndex()
	defer index.close()

	count := index.search(v.searchHint, func(r row) bool { return before(r.entry()) })
	if count == 0 {
		return IndexEntry{v.Head(), NoTimestamp, UnknownSum}, 0, index.err
	}
	v.searchHint = count - 1

	found := index.at(count-1, 1).entry()
	if !found.Sum.FitsGeneration(v.generation) {
		return found, count, v.indexFault()
	}
	return found, count, index.err
}

// Seek returns the last boundary within limit, and the next boundary. At the segment's end the two are the same. A damaged
// stretch counts as one batch. From is a known boundary to start at, such as Head, and is taken to be within the limit.
//
// Seek reads headers only, and checks no CRC.
func (v *View) Seek(from, limit Boundary) (at, next Boundary, err error) {
	entry, _, err := v.lastEntry(func(e IndexEntry) bool { return e.within(limit) })
	if err != nil {
		return at, next, err
	}
	if entry.Position > from.Position {
		from = entry.Boundary
	}

	// The headers in a damaged stretch lead nowhere, so the walk starts after those below the limit, and ends before the next.
	end := v.Limit()
	for _, d := range v.damage {
		if !d.From.within(limit) {
			end = d.From
			break
		}
		if !d.To.within(limit) {
			return d.From, d.To, nil
		}
		if d.To.Position > from.Position {
			from = d.To
		}
	}
	return v.walkToLimit(from, end, limit)
}

// walkToLimit is the part of Seek that steps from header to header, through sound batches up to end.
func (v *View) walkToLimit(from, end, limit Boundary) (at, next Boundary, err error) {
	s := v.scanHeaders(from)
	defer s.close()
	for s.at.Position < end.Position {
		header, err := s.header()
		if err != nil {
			return at, next, err
		}
		next = s.after(header)
		if !next.within(limit) {
			return s.at, next, nil
		}
		s.at = next
	}

	// A wrong length or last offset normally shows in the header after it, and the last batch has none after it.
	endsAsDescribed := s.at.Position == end.Position && (s.at.Offset == end.Offset || v.hasGaps)
	if end == v.Limit() && !endsAsDescribed {
		return at, next, v.dataFault("the last batch has a wrong offset")
	}
	return s.at, s.at, nil
}

// EachBatch calls f with each whole batch from a boundary on, having checked its CRC. It passes over known damage. A batch
// is valid only during the call.
func (v *View) EachBatch(from Boundary, f func(batch.Batch) error) error {
	s := v.scanBatches(from)
	defer s.close()
	return s.each(func(header batch.Batch) error {
		if len(header) == header.Size() {
			return f(header) // It is the whole batch, and has just passed its CRC.
		}
		b, err := s.whole(header)
		if err != nil {
			return err
		}
		return f(b)
	})
}

// Replay calls f for each batch from a boundary on that lies wholly below end. It gives f what the producers' state needs:
// the whole of a control batch, and at least the header of any other. It passes over known damage.
func (v *View) Replay(from Boundary, end int64, f func(b batch.Batch, at Boundary)) error {
	s := v.scanBatches(from)
	defer s.close()
	return s.each(func(b batch.Batch) (err error) {
		if b.LastOffset() >= end {
			return ErrStop
		}
		if b.Control() {
			b, err = s.whole(b)
			if err != nil {
				return err
			}
		}
		f(b, s.at)
		return nil
	})
}

// EachAbort calls f for the transactions that began below to, and that a marker in this segment, at or after from, has
// aborted. It reports whether that is all, or whether later segments may have more.
func (v *View) EachAbort(from, to int64, f func(producer.AbortedTxn)) (complete bool, err error) {
	aborts := v.readAborts()
	defer aborts.close()

	first := aborts.search(0, func(r row) bool { return r.abort().MarkerOffset < from })
	for slot := first; slot < aborts.len(); slot++ {
		txn := aborts.at(slot, pageRows).abort()
		if aborts.err != nil {
			break
		}
		if txn.FirstOffset < to {
			f(txn)
		}
		if txn.StableOffset >= to {
			return true, nil
		}
	}
	return false, aborts.err
}
