package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"syscall"

	"github.com/klamm-mq/klamm/protocol/bufpool"
	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// A client that does not read its reply holds its slices for as long as it likes. So all slices together keep at most
	// maxKeptBytes in memory, and none more than maxKeptSlice. That includes the pieces of late checks. The others read their
	// files again.
	maxKeptBytes = 16 << 20
	maxKeptSlice = 2 << 20
	// sendPieceBytes is how much is read at a time for a connection that sendfile cannot serve.
	sendPieceBytes = 128 << 10
)

// Slice is a run of whole batches in one segment, which have been located and are still in the file. It is for one goroutine.
//
// A slice keeps its file open until Release, and so can be read even after retention or compaction has removed the segment.
// If too many files are open, it opens the file for each read instead, and fails with ErrTruncated once the segment has gone.
// After a truncation of the log it always fails so, since other bytes may have taken the place of its own.
type Slice struct {
	log         *Log
	segment     *segment.Segment
	from, to    segment.Boundary
	truncations uint64          // It is the log's count from before the slice was located.
	pinned      vfs.File        // It is nil unless the slice keeps the file open.
	kept        *bufpool.Buffer // It is nil unless the slice keeps its batches in memory.
	late        *lateCheck      // It is nil unless the batches have yet to be checked.
	more        bool
	justWritten bool // It is true if all the batches had been written within the last second when the slice was read.
	// mayCheckAhead is set for a long slice of a backlog that sendfile can serve, and readerPauses if its reader has just paused.
	mayCheckAhead, readerPauses bool
}

// Len returns the slice's size in bytes.
func (s *Slice) Len() int { return int(s.to.Position - s.from.Position) }

// EndOffset returns the offset after the slice's last batch.
func (s *Slice) EndOffset() int64 { return s.to.Offset }

// More reports whether batches below the read's limit were left out.
func (s *Slice) More() bool { return s.more }

// pin opens the file, and keeps it open if the cache has room. One fetch can hold slices of thousands of partitions.
func (s *Slice) pin() (err error) {
	s.pinned, err = s.segment.File().Pin()
	if errors.Is(err, fs.ErrNotExist) {
		return segment.MissingFile(s.segment)
	}
	if err == nil && !s.log.store.files.HasRoomForPins() {
		s.Release()
	}
	return err
}

// keepInMemory reads the slice into memory, and returns its bytes. It returns nil if there is no room, or if the read fails,
// which the check will then find out for itself and put a name to.
func (s *Slice) keepInMemory() []byte {
	if s.Len() > maxKeptSlice || !s.log.store.reserveKept(s.Len()) {
		return nil
	}

	s.kept = bufpool.Get(s.Len())
	if _, err := s.reader().ReadAt(s.kept.B, s.from.Position); err != nil {
		s.dropKept()
		return nil
	}
	return s.kept.B
}

func (s *Slice) dropKept() {
	s.kept.Release()
	s.kept = nil
	s.log.store.releaseKept(s.Len())
}

// reserveKept counts a buffer of this size towards maxKeptBytes, and reports whether there was room.
func (s *Store) reserveKept(size int) bool {
	if s.keptBytes.Add(int64(bufpool.Capacity(size))) > maxKeptBytes {
		s.releaseKept(size)
		return false
	}
	return true
}

func (s *Store) releaseKept(size int) { s.keptBytes.Add(-int64(bufpool.Capacity(size))) }

// Release ends the use of the slice, which may be nil.
func (s *Slice) Release() {
	if s == nil {
		return
	}
	if s.kept != nil {
		s.dropKept()
	}
	if s.pinned != nil {
		s.segment.File().Unpin()
		s.pinned = nil
	}
}

// CopyTo fills p, whose length is Len.
func (s *Slice) CopyTo(p []byte) error {
	if s.kept != nil {
		copy(p, s.kept.B)
		return s.checkRead(nil)
	}
	if !s.justWritten || s.pinned == nil || len(p) > maxSharedBytes {
		return s.CopyPart(p, 0)
	}

	shared, key := s.sharedTail()
	if shared.copyTo(p, key) {
		return s.checkRead(nil)
	}
	err := s.CopyPart(p, 0)
	if err == nil {
		shared.put(p, key)
	}
	return err
}

// CopyPart fills p from a position within the slice, which may be nil.
func (s *Slice) CopyPart(p []byte, position int) error {
	if s == nil || position+len(p) > s.Len() {
		return fmt.Errorf("%w: the batch lacks %d bytes at position %d", ErrOffsetOutOfRange, len(p), position)
	}
	if err := s.maybeCheckNow(); err != nil {
		return err
	}
	_, err := s.reader().ReadAt(p, s.from.Position+int64(position))
	return s.checkRead(err)
}

func (s *Slice) reader() io.ReaderAt {
	if s.pinned != nil {
		return s.pinned
	}
	return s.segment.File()
}

// SendTo writes the slice to conn, with sendfile where it can. A truncation meanwhile interrupts it, and conn is then of no
// more use.
func (s *Slice) SendTo(conn net.Conn) error {
	l := s.log
	l.mu.Lock()
	if l.sending == nil {
		l.sending = map[*Slice]net.Conn{}
	}
	l.sending[s] = conn
	l.mu.Unlock()

	// A truncation before this point has not seen the send, so the send has to see the truncation.
	err := ErrTruncated
	if !s.wasTruncated() {
		err = s.checkRead(s.send(conn))
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.sending, s)
	s.noteSentLocked()
	return err
}

func (s *Slice) send(conn net.Conn) error {
	if s.kept != nil {
		_, err := conn.Write(s.kept.B)
		return err
	}
	if s.late != nil && s.log.store.reserveKept(s.late.pieceBytes) {
		defer s.log.store.releaseKept(s.late.pieceBytes)
		return s.eachCheckedPiece(func(piece []byte) error {
			_, err := conn.Write(piece)
			return err
		})
	}
	if err := s.maybeCheckNow(); err != nil {
		return err
	}
	if _, isSocket := conn.(syscall.Conn); isSocket && s.pinned != nil {
		return s.pinned.SendTo(conn, s.from.Position, int64(s.Len()))
	}

	buffer := bufpool.Get(min(s.Len(), sendPieceBytes))
	defer buffer.Release()
	for position := s.from.Position; position < s.to.Position; position += sendPieceBytes {
		piece := buffer.B[:min(sendPieceBytes, s.to.Position-position)]
		if _, err := s.reader().ReadAt(piece, position); err != nil {
			return err
		}
		if _, err := conn.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (s *Slice) wasTruncated() bool { return s.log.truncations.Load() != s.truncations }

// checkRead returns the outcome of a read that gave err. Even one that succeeded is void after a truncation. One that came up
// short without a truncation means that the file has lost bytes, so the segment is checked.
func (s *Slice) checkRead(err error) error {
	if s.wasTruncated() || errors.Is(err, filecache.ErrRetired) {
		return ErrTruncated
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		s.log.store.checkSegmentSoon(s.log, s.segment)
	}
	return err
}
