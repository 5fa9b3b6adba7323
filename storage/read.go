package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"slices"
)

// Slice is a run of whole batches in one segment. It keeps the file open until Release, unless too many are open. Then
// it opens the file for each read, and fails with ErrTruncated once the segment has left the log.
type Slice struct {
	log          *Log
	segment      *segment
	from, to     boundary
	more, pinned bool
	truncations  uint64
}

// Len returns the slice's size in bytes.
func (s *Slice) Len() int { return int(s.to.position - s.from.position) }

// EndOffset returns the offset after the slice's last batch.
func (s *Slice) EndOffset() int64 { return s.to.offset }

// More reports whether batches below the read's limit were left out.
func (s *Slice) More() bool { return s.more }

// Release ends the use of the slice.
func (s *Slice) Release() {
	if s != nil && s.pinned {
		s.log.store.files.unpin(s.segment.file)
		s.pinned = false
	}
}

func (s *Slice) readAt(p []byte, position int64) (int, error) {
	if s.pinned {
		return s.segment.file.ReadAt(p, position)
	}
	return briefReader{s.log.store.files, s.segment.file}.ReadAt(p, position)
}

func (s *Slice) send(c net.Conn) error {
	if s.pinned {
		return s.segment.file.SendTo(c, s.from.position, int64(s.Len()))
	}
	file := briefReader{s.log.store.files, s.segment.file}
	_, err := io.CopyN(c, io.NewSectionReader(file, s.from.position, int64(s.Len())), int64(s.Len()))
	return err
}

// CopyTo fills p, whose length is Len.
func (s *Slice) CopyTo(p []byte) error {
	_, err := s.readAt(p, s.from.position)
	return s.outcome(err)
}

// CopyPart fills p from a position within the slice, which may be nil.
func (s *Slice) CopyPart(p []byte, position int) error {
	if s == nil || position+len(p) > s.Len() {
		return fmt.Errorf("%w: the batch lacks %d bytes at position %d", ErrOffsetOutOfRange, len(p), position)
	}
	_, err := s.readAt(p, s.from.position+int64(position))
	return s.outcome(err)
}

// SendTo writes the slice to c, with sendfile where it can. A truncation
// meanwhile interrupts it, and c is then of no more use.
func (s *Slice) SendTo(c net.Conn) error {
	l := s.log
	l.mu.Lock()
	if l.sending == nil {
		l.sending = map[*Slice]net.Conn{}
	}
	l.sending[s] = c
	l.mu.Unlock()
	err := s.outcome(nil)
	if err == nil {
		err = s.outcome(s.send(c))
	}
	l.mu.Lock()
	delete(l.sending, s)
	l.mu.Unlock()
	return err
}

func (s *Slice) outcome(err error) error {
	if s.log.truncations.Load() != s.truncations || errors.Is(err, errRetired) {
		return ErrTruncated
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		s.log.store.suspect(s.log, s.segment)
	}
	return err
}

// Read returns whole batches, from the one that holds offset (or the next one,
// if compaction removed it), that lie below limit and fit maxBytes. With
// atLeastOne the first batch need not fit. The slice is nil if there are none.
// The batches have lately been written or found intact.
func (l *Log) Read(offset, limit int64, maxBytes int, atLeastOne bool) (*Slice, error) {
	return l.slice(offset, limit, maxBytes, atLeastOne, true)
}

// ReadUnchecked is Read for a caller that wants only the size, or has a checksum of its own for the bytes that it takes.
func (l *Log) ReadUnchecked(offset, limit int64, maxBytes int, atLeastOne bool) (*Slice, error) {
	return l.slice(offset, limit, maxBytes, atLeastOne, false)
}

func (l *Log) slice(offset, limit int64, maxBytes int, atLeastOne, check bool) (slice *Slice, err error) {
	err = l.reading(func() (err error) {
		slice.Release()
		slice, err = l.read(offset, limit, int64(min(max(maxBytes, 0), math.MaxInt32)), atLeastOne)
		if slice != nil && check {
			err = l.checkBeforeServing(slice.segment, slice.from, slice.to, slice.truncations)
		}
		return err
	})
	if err != nil {
		slice.Release()
		return nil, err
	}
	return slice, nil
}

func (l *Log) read(offset, limit, maxBytes int64, atLeastOne bool) (*Slice, error) {
	truncations := l.truncations.Load()
	s, from, err := l.locate(offset, limit)
	if s == nil {
		return nil, err
	}
	most := boundary{limit, from.position + maxBytes}
	l.mu.Lock()
	for _, d := range s.damage {
		if d.from.position <= from.position && from.position < d.to.position {
			l.mu.Unlock()
			return nil, s.corruption(d)
		}
		if d.from.position > from.position {
			most.position = min(most.position, d.from.position)
		}
	}
	limit = min(limit, l.end)
	l.mu.Unlock()
	if from.offset >= limit {
		return nil, nil
	}
	to, next, err := l.seek(s, from, most)
	if err != nil {
		return nil, err
	}
	if to.position == from.position {
		if !atLeastOne || next.offset > limit || next.position == from.position {
			return nil, nil
		}
		to = next
	}
	if err := l.store.files.pin(s.file); errors.Is(err, fs.ErrNotExist) {
		return nil, &fault{segment: s, reason: "the file is missing"}
	} else if err != nil {
		return nil, err
	}
	pinned := l.store.files.mayStayPinned()
	if !pinned {
		l.store.files.unpin(s.file)
	}
	more := to.offset < limit && next.offset <= limit
	if more {
		l.rememberCursor(s, from, to, truncations)
	}
	return &Slice{log: l, segment: s, from: from, to: to, more: more, pinned: pinned, truncations: truncations}, nil
}

// locate finds the first batch that ends above offset. The segment is nil if there is none.
func (l *Log) locate(offset, limit int64) (*segment, boundary, error) {
	for {
		l.mu.Lock()
		if err := l.readableLocked(offset); err != nil || offset >= min(limit, l.end) {
			l.mu.Unlock()
			return nil, boundary{}, err
		}
		s := l.segments[l.segmentAt(offset)]
		at, known := s.cursorAt(offset)
		last := s.limit()
		l.mu.Unlock()
		if !known {
			var err error
			if at, _, err = l.seek(s, boundary{s.base, 0}, upTo(offset)); err != nil {
				return nil, at, err
			}
		}
		if at.position < last.position {
			return s, at, nil
		}
		offset = last.offset
	}
}

func (l *Log) readableLocked(offset int64) error {
	if l.closed {
		return ErrClosed
	}
	if offset < l.start || offset > l.end {
		return fmt.Errorf("%w: %d is not between %d and %d", ErrOffsetOutOfRange, offset, l.start, l.end)
	}
	return nil
}

// seek is view.seek, without I/O near the log's end.
func (l *Log) seek(s *segment, from, most boundary) (at, next boundary, err error) {
	l.mu.Lock()
	at, next, ok := s.seekTail(most)
	if ok {
		l.mu.Unlock()
		return at, next, nil
	}
	v := l.viewLocked(s)
	l.mu.Unlock()
	at, next, err = v.seek(from, most)
	l.mu.Lock()
	s.cursorSet().slot = v.slot
	l.mu.Unlock()
	return at, next, err
}

func (s *segment) cursorSet() *cursors {
	if s.cursors == nil {
		s.cursors = &cursors{}
	}
	return s.cursors
}

func (s *segment) cursorAt(offset int64) (boundary, bool) {
	if offset == s.base {
		return s.head(), true
	}
	if s.cursors != nil {
		for _, c := range s.cursors.at {
			if c.offset == offset {
				return c, true
			}
		}
	}
	return boundary{}, false
}

// rememberCursor moves a sequential reader's cursor on, or gives it one.
func (l *Log) rememberCursor(s *segment, from, to boundary, truncations uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.truncations.Load() != truncations {
		return
	}
	c := s.cursorSet()
	i := slices.Index(c.at[:], from)
	if i < 0 {
		i, c.next = c.next, (c.next+1)%len(c.at)
	}
	c.at[i] = to
}

// AbortedTransactions lists the aborted transactions that overlap the offsets
// from from up to to, in the order of their markers.
func (l *Log) AbortedTransactions(from, to int64) (list []AbortedTransaction, err error) {
	err = l.reading(func() error {
		list = nil
		return l.eachAbort(from, to, func(r row) {
			list = append(list, AbortedTransaction{r.producerID(), r.firstOffset()})
		})
	})
	// A slice outlives its segment. Without that segment's aborts, its records would pass for committed.
	if start := l.Offsets().Start; err == nil && from < start {
		return nil, fmt.Errorf("%w: %d is below %d", ErrOffsetOutOfRange, from, start)
	}
	return list, err
}

func (l *Log) eachAbort(from, to int64, f func(row)) error {
	for next := from; from < to; {
		v, ok := l.nextView(next, func(s *segment) bool { return s.aborts.len() > 0 })
		if !ok {
			break
		}
		if err := l.checkInheritedAborts(&v); err != nil {
			return err
		}
		r := tableReader{table: v.aborts, view: &v}
		done := false
		for i := r.search(0, func(a row) bool { return a.markerOffset() < next }); i < r.len() && !done; i++ {
			abort := r.at(i, pageRows)
			if r.err == nil && abort.firstOffset() < to {
				f(abort)
			}
			done = r.err != nil || abort.stableOffset() >= to
		}
		if r.close(); done || r.err != nil {
			return r.err
		}
		next = v.end
	}
	return nil
}
