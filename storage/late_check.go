package storage

import (
	"github.com/klamm-mq/klamm/protocol/bufpool"
	"github.com/klamm-mq/klamm/storage/epoch"
	"github.com/klamm-mq/klamm/storage/segment"
)

// A long slice is checked while it is sent, one piece at a time. Each piece is then still in the processor's cache when it goes out,
// and the client receives one while the next is checked. A reply that has begun cannot report damage, so it breaks off there, and
// the client's next fetch gets what a check beforehand would have given it.

// lateCheck is a check that a slice has yet to make.
type lateCheck struct {
	view       segment.View
	check      segment.ServingCheck
	epochs     epoch.History
	pieceBytes int
}

// pieceBytes is the size of a late check's pieces. Larger ones take fewer system calls, but TLS needs a part of the cache for its output.
func (m readMode) pieceBytes() int {
	if m&kept != 0 {
		return sendPieceBytes
	}
	return 2 * sendPieceBytes
}

// canCheckLate reports whether the slice has several pieces, and needs only its own open file to check them.
func (s *Slice) canCheckLate(view *segment.View, pieceBytes int) bool {
	return s.Len() > pieceBytes && s.pinned != nil && view.CanCheckInPieces(pieceBytes) && !s.log.lateCheckFailed.Load()
}

// maybeCheckNow makes the slice's late check, if it has one, for a caller that reads the file itself.
func (s *Slice) maybeCheckNow() error {
	if s.late == nil {
		return nil
	}
	return s.eachCheckedPiece(func([]byte) error { return nil })
}

// eachCheckedPiece calls use with the slice's bytes, in order. A piece has only whole batches, all of which have passed the check,
// since some clients hand a batch to the application before the rest of the reply has come.
func (s *Slice) eachCheckedPiece(use func(piece []byte) error) error {
	buffer := bufpool.Get(s.late.pieceBytes)
	defer buffer.Release()

	check := s.late.check
	begun := 0 // The buffer starts with this many bytes of a batch that the last piece did not hold whole.
	for position := s.from.Position; position < s.to.Position; {
		piece := buffer.B[:min(len(buffer.B), int(s.to.Position-position))]
		intact := 0
		_, err := s.pinned.ReadAt(piece[begun:], position+int64(begun))
		if err == nil {
			intact, err = s.late.view.CheckPiece(&check, piece, s.late.epochs)
		}
		if s.wasTruncated() {
			return ErrTruncated
		}
		if err != nil {
			s.log.lateCheckFailed.Store(true)
			s.log.store.checkSegmentSoon(s.log, s.segment)
			return err
		}

		if err := use(piece[:intact]); err != nil {
			return err
		}
		begun = copy(piece, piece[intact:])
		position += int64(intact)
	}

	s.late = nil
	s.log.rememberCheck(s, check)
	return nil
}
