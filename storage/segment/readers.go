package segment

import (
	"slices"
	"sort"
)

// Most reads need no search of the index. A reader that keeps up asks for the newest batches, whose boundaries are in
// memory. One that works through a backlog starts where its last read ended, and that place is remembered as a cursor.

const (
	maxTailBatches = 256
	maxCursors     = 8
)

// readerState is what a segment remembers of recent reads. A segment that nobody reads from the disk has none.
type readerState struct {
	cursors    [maxCursors]Boundary
	nextCursor int // It is the cursor that a new reader takes over.
	searchHint int64
	checked    checkedRun
	// sentTo and sentMs say where and when the last long send ended. One reader's worth is enough, since there is one checkedRun.
	sentTo Boundary
	sentMs int64
}

func (s *Segment) ensureReaders() *readerState {
	if s.readers == nil {
		s.readers = &readerState{}
	}
	return s.readers
}

// extendTail remembers the boundary before the batch that is about to be added.
func (s *Segment) extendTail() {
	if len(s.tail) == maxTailBatches {
		s.tail = slices.Delete(s.tail, 0, maxTailBatches/2)
	}
	s.tail = append(s.tail, s.Limit())
}

// ForgetTail frees the boundaries of the newest batches, once the segment is no longer being written.
func (s *Segment) ForgetTail() { s.tail = nil }

// ForgetReaders drops the cursors, and the record of what was checked lately.
func (s *Segment) ForgetReaders() { s.readers = nil }

// SeekInMemory is View.Seek for a limit among the newest batches. It reports whether it had the answer.
func (s *Segment) SeekInMemory(limit Boundary) (at, next Boundary, ok bool) {
	if s.Limit().within(limit) {
		return s.Limit(), s.Limit(), true
	}

	within := sort.Search(len(s.tail), func(i int) bool { return !s.tail[i].within(limit) })
	switch {
	case within == 0, len(s.damage) > 0:
		return at, next, false
	case within == len(s.tail):
		return s.tail[within-1], s.Limit(), true
	}
	return s.tail[within-1], s.tail[within], true
}

// RememberSearch lets the next view start its search of the index where this one's ended.
func (s *Segment) RememberSearch(v *View) { s.ensureReaders().searchHint = v.searchHint }

// CursorAt returns the boundary at offset, if that is the segment's head or the end of a recent read.
func (s *Segment) CursorAt(offset int64) (Boundary, bool) {
	if offset == s.base {
		return s.Head(), true
	}
	if s.readers != nil {
		for _, cursor := range s.readers.cursors {
			if cursor.Offset == offset {
				return cursor, true
			}
		}
	}
	return Boundary{}, false
}

// MoveCursor remembers where a read has ended. A read that began at a cursor moves that one, and any other takes over the
// cursors in turn.
func (s *Segment) MoveCursor(from, to Boundary) {
	r := s.ensureReaders()
	i := slices.Index(r.cursors[:], from)
	if i < 0 {
		i = r.nextCursor
		r.nextCursor = (i + 1) % maxCursors
	}
	r.cursors[i] = to
}
