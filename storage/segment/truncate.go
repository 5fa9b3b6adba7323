package segment

import "slices"

// Cut is a truncation of a segment. It is worked out first, since that takes reads that can fail, and then applied at once.
type Cut struct {
	// At is where the segment will end. If its position is 0, nothing is left of the segment.
	At Boundary

	maxTimestamp         int64
	indexedAt            int64
	indexRows, abortRows int64
}

// PlanCut works out how to remove the batches that reach the offset end or beyond. A batch is never split, so the cut can
// lie below end.
func (v *View) PlanCut(end int64) (Cut, error) {
	at, next, err := v.Seek(v.Head(), UpTo(end))
	if err != nil {
		return Cut{}, err
	}
	maxTimestamp, err := v.MaxTimestampBelow(at.Offset)
	if err != nil {
		return Cut{}, err
	}
	lastEntry, indexRows, err := v.lastEntry(func(e IndexEntry) bool { return e.Position < at.Position })
	if err != nil {
		return Cut{}, err
	}

	aborts := v.readAborts()
	defer aborts.close()
	abortRows := aborts.search(0, func(r row) bool { return r.abort().MarkerOffset < at.Offset })
	if aborts.err != nil {
		return Cut{}, aborts.err
	}

	if v.hasGaps && at.Position > 0 {
		at.Offset = v.endInGap(at, next, end)
	}
	return Cut{At: at, maxTimestamp: maxTimestamp, indexedAt: lastEntry.Position, indexRows: indexRows, abortRows: abortRows}, nil
}

// endInGap returns the end offset of a segment that is cut at a boundary, on the way to end. The offsets after the boundary
// that compaction has emptied stay part of the log, since the leader has nothing to send for them.
func (v *View) endInGap(at, next Boundary, end int64) int64 {
	if next == at {
		return end
	}

	s := v.scanHeaders(at)
	defer s.close()
	header, err := s.header()
	if err != nil {
		return at.Offset // It is safe to end lower: the follower fetches from there.
	}
	return min(end, header.BaseOffset())
}

// Truncate applies a cut that leaves some batches. It changes no file: the caller shortens the .log file once a checkpoint
// has recorded the cut.
func (s *Segment) Truncate(cut Cut) {
	s.end, s.size, s.maxTimestamp = cut.At.Offset, cut.At.Position, cut.maxTimestamp
	s.syncedSize = min(s.syncedSize, s.size)
	s.damage = slices.DeleteFunc(slices.Clone(s.damage), func(d Damage) bool { return d.From.Position >= s.size })

	s.index.truncate(cut.indexRows)
	s.aborts.truncate(cut.abortRows)
	s.indexedAt, s.unindexedSum, s.hasUnindexedGap = cut.indexedAt, UnknownSum, false

	s.ForgetTail()
	s.ForgetReaders()
}
