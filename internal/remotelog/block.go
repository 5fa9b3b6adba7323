package remotelog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net"
	"slices"
	"sort"
	"sync"
	"syscall"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/bufpool"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// pieceBytes is how much of a block is in memory at a time, unless one batch is larger. A small read takes minPieceBytes.
	pieceBytes    = 256 << 10
	minPieceBytes = 16 << 10
	// maxMarks bounds the places between batches that a block remembers.
	maxMarks = 64
)

// errBadFile means that a cached block does not hold the batches that it should.
var errBadFile = errors.New("a cached block is damaged")

// block is a run of whole batches in the cache.
type block struct {
	key string
	row blockRow
	// The batches are in buffer, or in the file at path if that is nil.
	buffer *buffer
	path   string
	// cameQuickly is set for a large block that was the first of its request, and arrived within quickBlock.
	cameQuickly bool

	// opening is held to use file and users. The file is open only while the block is in use.
	opening chan struct{}
	file    vfs.File
	users   int

	mu sync.Mutex
	// marks are places at which reads have ended, in order, so that the next need not pass over all that comes before.
	marks []segment.Boundary
}

// open keeps the block readable until close, even if it is evicted.
func (b *block) open(disk vfs.FS) (err error) {
	if b.buffer != nil {
		if !b.buffer.hold() {
			return fs.ErrNotExist
		}
		return nil
	}
	b.opening <- struct{}{}
	defer func() { <-b.opening }()
	if b.users == 0 {
		b.file, err = disk.Open(b.path)
	}
	if err == nil {
		b.users++
	}
	return err
}

func (b *block) close() {
	if b.buffer != nil {
		b.buffer.release()
		return
	}
	b.opening <- struct{}{}
	defer func() { <-b.opening }()
	b.users--
	if b.users == 0 {
		_ = b.file.Close() // Nothing was written through it.
	}
}

// markBefore returns the last known place before which every batch lies below offset.
func (b *block) markBefore(offset int64) segment.Boundary {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := sort.Search(len(b.marks), func(i int) bool { return b.marks[i].Offset > offset }); i > 0 {
		return b.marks[i-1]
	}
	return segment.Boundary{}
}

func (b *block) mark(at segment.Boundary) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.Contains(b.marks, at) {
		return
	}
	if len(b.marks) == maxMarks {
		for i := range maxMarks / 2 {
			b.marks[i] = b.marks[2*i+1]
		}
		b.marks = b.marks[:maxMarks/2]
	}
	b.marks = slices.Insert(b.marks, sort.Search(len(b.marks), func(i int) bool { return b.marks[i].Offset > at.Offset }), at)
}

// each calls f with the open block's batches that end above offset, and the position of each, until it returns false. A file is read
// wantBytes at a time, and each of its batches has just passed its CRC. A buffer holds the very bytes that passed the block's.
func (b *block) each(offset int64, wantBytes int, f func(b batch.Batch, position int64) bool) error {
	at := b.markBefore(offset)
	nextPiece := func() ([]byte, error) { return b.buffer.data[at.Position:b.row.Bytes], nil }
	if b.buffer == nil {
		buffer := bufpool.Get(min(max(wantBytes, minPieceBytes), pieceBytes))
		defer buffer.Release()
		step := len(buffer.B)
		read := func(p []byte) error {
			_, err := b.file.ReadAt(p, at.Position)
			return err
		}
		nextPiece = func() ([]byte, error) { return readBatches(buffer, read, int(b.row.Bytes-at.Position), step) }
	}
	for at.Position < b.row.Bytes {
		piece, err := nextPiece()
		if err != nil {
			return fmt.Errorf("%w: %w", errBadFile, err)
		}
		end := at.Position + int64(len(piece))
		for next := range batchesOf(piece) {
			inOrder := next.BaseOffset() >= at.Offset && next.LastOffset() < b.row.End
			if !inOrder || b.buffer == nil && next.CheckCRC() != nil {
				return errBadFile
			}
			if next.LastOffset() >= offset && !f(next, at.Position) {
				b.mark(at)
				return nil
			}
			at = segment.Boundary{Offset: next.LastOffset() + 1, Position: at.Position + int64(len(next))}
		}
		if at.Position != end {
			return errBadFile
		}
	}
	return nil
}

// readBatches returns about step bytes of whole batches, and at least one batch, from a stretch of left bytes that holds only such.
// Read fills its argument from the start of that stretch. The result is valid until the buffer is used again.
func readBatches(buffer *bufpool.Buffer, read func([]byte) error, left, step int) ([]byte, error) {
	for size := min(left, step); ; {
		buffer.B = buffer.B[:0]
		buffer.Grow(size)
		piece := buffer.B[:size]
		if err := read(piece); err != nil {
			return nil, err
		}
		whole := 0
		for b := range batchesOf(piece) {
			whole += len(b)
		}
		if whole > 0 {
			return piece[:whole], nil
		}
		if size < batch.HeaderSize || batch.Batch(piece).Size() <= size || batch.Batch(piece).Size() > left {
			return nil, errors.New("a batch has a wrong length or format")
		}
		size = batch.Batch(piece).Size()
	}
}

// batchesOf yields the whole batches at the start of data.
func batchesOf(data []byte) iter.Seq[batch.Batch] {
	return func(yield func(batch.Batch) bool) {
		for {
			b, rest, err := batch.Next(data)
			if err != nil || !yield(b) {
				return
			}
			data = rest
		}
	}
}

// Slice is a run of whole batches in the cache, like a storage.Slice in a log. It stays readable until Release even if its block is
// evicted, and holds no memory but the block's buffer, which counts against the limit of those until then. It is for one goroutine.
type Slice struct {
	block     *block
	from, to  int64 // These are positions in the block.
	endOffset int64
	more      bool
	aborts    []Abort
}

// Len returns the slice's size in bytes.
func (s *Slice) Len() int { return int(s.to - s.from) }

// EndOffset returns the offset after the slice's last batch.
func (s *Slice) EndOffset() int64 { return s.endOffset }

// More reports whether batches below the read's limit were left out.
func (s *Slice) More() bool { return s.more }

// Aborts lists the aborted transactions that overlap the slice.
func (s *Slice) Aborts() []Abort { return s.aborts }

// CopyTo fills p, whose length is Len.
func (s *Slice) CopyTo(p []byte) error {
	if s.block.buffer != nil {
		copy(p, s.block.buffer.data[s.from:s.to])
		return nil
	}
	_, err := s.block.file.ReadAt(p, s.from)
	return err
}

// SendTo writes the slice to conn, with sendfile where it can.
func (s *Slice) SendTo(conn net.Conn) error {
	if s.block.buffer != nil {
		_, err := conn.Write(s.block.buffer.data[s.from:s.to])
		return err
	}
	if _, isSocket := conn.(syscall.Conn); isSocket {
		return s.block.file.SendTo(conn, s.from, s.to-s.from)
	}
	buffer := bufpool.Get(min(s.Len(), pieceBytes/2))
	defer buffer.Release()
	_, err := io.CopyBuffer(struct{ io.Writer }{conn}, io.NewSectionReader(s.block.file, s.from, s.to-s.from), buffer.B)
	return err
}

// Release ends the use of the slice.
func (s *Slice) Release() {
	if s.block != nil {
		s.block.close()
		s.block = nil
	}
}
