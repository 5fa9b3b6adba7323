package storage

import (
	"fmt"
	"math"
	"slices"

	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

// Read returns whole batches of one segment that lie below the offset limit and fit maxBytes. They begin with the batch that
// holds offset, or with the next one if compaction has removed that. With atLeastOne, the first batch need not fit, so that a
// consumer can get past one that is larger than its limit (KIP-74).
//
// The slice is nil if there are no such batches. Otherwise they have lately been written or found intact, and the caller must
// release the slice. A read that begins in known damage fails with a *CorruptionError.
func (l *Log) Read(offset, limit int64, maxBytes int, atLeastOne bool) (*Slice, error) {
	return l.read(offset, limit, maxBytes, atLeastOne, checked)
}

// ReadToCopy is Read for a caller that cannot use sendfile, as over TLS. The slice keeps what the check has read, if there is
// room, so that the file is read only once.
func (l *Log) ReadToCopy(offset, limit int64, maxBytes int, atLeastOne bool) (*Slice, error) {
	return l.read(offset, limit, maxBytes, atLeastOne, checked|kept)
}

// ReadToSend is Read, or with mustCopy ReadToCopy, for a caller that will use SendTo, and whose client comes back if the connection
// breaks. The check of a long slice may be left to SendTo, which then fails before it has sent any byte of a damaged batch.
func (l *Log) ReadToSend(offset, limit int64, maxBytes int, atLeastOne, mustCopy bool) (*Slice, error) {
	mode := checked | mayCheckLate
	if mustCopy {
		mode |= kept
	}
	return l.read(offset, limit, maxBytes, atLeastOne, mode)
}

// ReadUnchecked is Read for a caller that wants only the size, or that has a checksum of its own for the bytes that it takes.
func (l *Log) ReadUnchecked(offset, limit int64, maxBytes int, atLeastOne bool) (*Slice, error) {
	return l.read(offset, limit, maxBytes, atLeastOne, unchecked)
}

// readMode says what a read does with batches that have not been written or checked lately.
type readMode int8

const (
	unchecked readMode = 0

	checked      readMode = 1 << iota
	kept                  // What the check reads stays in memory, if there is room.
	mayCheckLate          // The check may be left to the slice; see late_check.go.
)

func (l *Log) read(offset, limit int64, maxBytes int, atLeastOne bool, mode readMode) (slice *Slice, err error) {
	maxBytes = min(max(maxBytes, 0), math.MaxInt32)
	err = l.retryRead(func() (err error) {
		slice.Release() // An earlier attempt may have left one.
		slice, err = l.findSlice(offset, limit, int64(maxBytes), atLeastOne)
		if slice != nil && mode != unchecked {
			err = l.checkBeforeServing(slice, mode)
		}
		return err
	})
	if err != nil {
		slice.Release()
		return nil, err
	}
	return slice, nil
}

// findSlice works out where a read begins and ends. Near the log's end, that takes no I/O.
func (l *Log) findSlice(offset, limit, maxBytes int64, atLeastOne bool) (*Slice, error) {
	truncations := l.truncations.Load()
	s, from, err := l.locate(offset, limit)
	if s == nil {
		return nil, err
	}

	l.mu.Lock()
	limit = min(limit, l.end)
	damage := s.Damage()
	l.mu.Unlock()

	// A read stops short of damage, so that the client gets all that comes before it.
	bound := segment.Boundary{Offset: limit, Position: from.Position + maxBytes}
	for _, d := range damage {
		if d.Covers(from.Position) {
			return nil, corruptionError(s, d)
		}
		if d.From.Position > from.Position {
			bound.Position = min(bound.Position, d.From.Position)
		}
	}
	if from.Offset >= limit {
		return nil, nil
	}

	to, next, err := l.seek(s, from, bound)
	if err != nil {
		return nil, err
	}
	if to.Position == from.Position {
		firstIsReadable := next.Position > from.Position && next.Offset <= limit
		if !atLeastOne || !firstIsReadable {
			return nil, nil
		}
		to = next
	}

	slice := &Slice{log: l, segment: s, from: from, to: to, truncations: truncations}
	if err := slice.pin(); err != nil {
		return nil, err
	}

	slice.more = to.Offset < limit && next.Offset <= limit
	if slice.more {
		l.rememberCursor(slice)
	}
	return slice, nil
}

// locate finds the first batch that ends above offset. The segment is nil if there is none to read below limit.
func (l *Log) locate(offset, limit int64) (*segment.Segment, segment.Boundary, error) {
	for {
		l.mu.Lock()
		if err := l.checkReadableLocked(offset); err != nil || offset >= min(limit, l.end) {
			l.mu.Unlock()
			return nil, segment.Boundary{}, err
		}
		s := l.segments[l.segmentIndex(offset)]
		head, end := s.Head(), s.Limit()
		at, known := s.CursorAt(offset)
		l.mu.Unlock()

		if !known {
			var err error
			at, _, err = l.seek(s, head, segment.UpTo(offset))
			if err != nil {
				return nil, at, err
			}
		}
		if at.Position < end.Position {
			return s, at, nil
		}

		// Compaction has emptied the rest of this segment.
		offset = end.Offset
	}
}

func (l *Log) checkReadableLocked(offset int64) error {
	if l.closed {
		return ErrClosed
	}
	if offset < l.start || offset > l.end {
		return fmt.Errorf("%w: %d is not between %d and %d", ErrOffsetOutOfRange, offset, l.start, l.end)
	}
	return nil
}

// seek returns the last boundary within limit and the next one, from memory if it can, and otherwise from the disk.
func (l *Log) seek(s *segment.Segment, from, limit segment.Boundary) (at, next segment.Boundary, err error) {
	l.mu.Lock()
	at, next, found := s.SeekInMemory(limit)
	if found {
		l.mu.Unlock()
		return at, next, nil
	}
	view := s.View()
	l.mu.Unlock()

	wakePoller()
	at, next, err = view.Seek(from, limit)

	l.mu.Lock()
	defer l.mu.Unlock()
	s.RememberSearch(&view)
	return at, next, err
}

// rememberCursor lets the read that goes on from a slice's end start without a search.
func (l *Log) rememberCursor(slice *Slice) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slice.wasTruncated() {
		slice.segment.MoveCursor(slice.from, slice.to)
	}
}

// checkBeforeServing verifies those of a slice's batches that have not been written or checked within the last second.
func (l *Log) checkBeforeServing(slice *Slice, mode readMode) error {
	s, nowMs := slice.segment, l.store.clock.NowMs()
	l.mu.Lock()
	slice.justWritten = s.WrittenLately(slice.from, nowMs)
	slice.mayCheckAhead = mode == checked|mayCheckLate && slice.more && slice.Len() > mode.pieceBytes()
	slice.readerPauses = slice.mayCheckAhead && s.PausedAt(slice.from, nowMs)
	check, needed := s.PlanCheck(slice.from, slice.to, nowMs)
	if !needed {
		l.mu.Unlock()
		return nil
	}
	view, epochs := s.View(), slices.Clone(l.epochs)
	l.mu.Unlock()

	if mode&mayCheckLate != 0 && check.StartsAt(slice.from) && slice.canCheckLate(&view, mode.pieceBytes()) {
		slice.late = &lateCheck{view, check, epochs, mode.pieceBytes()}
		return nil
	}

	wakePoller()
	if mode&kept != 0 && check.StartsAt(slice.from) {
		check.Loaded = slice.keepInMemory()
	}
	if err := view.RunCheck(&check, epochs); err != nil {
		return err
	}
	l.rememberCheck(slice, check)
	return nil
}

// rememberCheck spares the next read of the slice's batches a check that has just passed.
func (l *Log) rememberCheck(slice *Slice, check segment.ServingCheck) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slice.wasTruncated() {
		slice.segment.RememberCheck(check)
	}
}

// wakePoller comes before a read that may wait for the disk. The thread that Go's network poller has woken runs the connection's
// goroutine itself, and no other takes over the polling, even while that one is in a system call. Every other connection would go
// unheard for up to 10 ms. A new goroutine makes an idle processor look for work, and so poll.
func wakePoller() { go func() {}() }

// AbortedTransaction is a transaction whose records a read_committed consumer drops.
type AbortedTransaction struct {
	ProducerID, FirstOffset int64
}

// AbortedTransactions lists the aborted transactions that overlap the offsets from from up to to, in the order of their markers.
func (l *Log) AbortedTransactions(from, to int64) (list []AbortedTransaction, err error) {
	err = l.retryRead(func() error {
		list = nil
		return l.eachAbort(from, to, func(txn producer.AbortedTxn) {
			list = append(list, AbortedTransaction{txn.ProducerID, txn.FirstOffset})
		})
	})

	// A slice outlives its segment, but the segment's aborts go with it. The slice's records would then pass for committed.
	if start := l.Offsets().Start; err == nil && from < start {
		return nil, fmt.Errorf("%w: %d is below %d", ErrOffsetOutOfRange, from, start)
	}
	return list, err
}

// eachAbort looks beyond to, since a transaction is listed in the segment that has its marker.
func (l *Log) eachAbort(from, to int64, f func(producer.AbortedTxn)) error {
	if from >= to {
		return nil
	}
	for next := from; ; {
		view, found := l.viewFrom(next, (*segment.Segment).HasAborts)
		if !found {
			return nil
		}
		if err := l.maybeCheckAborts(&view); err != nil {
			return err
		}

		complete, err := view.EachAbort(next, to, f)
		if complete || err != nil {
			return err
		}
		next = view.End()
	}
}
