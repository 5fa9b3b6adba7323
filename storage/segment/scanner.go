package segment

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"sync"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// scanner steps through a view's batches. Its methods look at the current batch, and the caller moves on by setting at.
// What a method returns is valid only until the next call. A scanner must be closed.
type scanner struct {
	view *View
	at   Boundary // It is the boundary before the current batch.
	pool *sync.Pool
	// readAheadTo is the position beyond which only what is asked for is read.
	readAheadTo int64

	// The first read pins the file and takes a buffer from the pool.
	file   vfs.File
	buffer *[]byte
	// window holds the bytes that were read last, from the position windowAt on.
	window   []byte
	windowAt int64
	// loaded holds bytes that the caller has read itself, from the position loadedAt on. They take precedence over the file's.
	loaded   []byte
	loadedAt int64

	// In a segment with gaps, the batches before summedTo have been compared with the index's sums. The entry in the slot
	// nextSum closes the next run of them.
	sums     tableReader
	summedTo int64
	nextSum  int64
}

// scanHeaders returns a scanner for a caller that needs only a few batches.
func (v *View) scanHeaders(from Boundary) scanner {
	return scanner{view: v, at: from, pool: &v.disk.smallBuffers, readAheadTo: v.size}
}

// scanBatches returns a scanner for a caller that reads a long way.
func (v *View) scanBatches(from Boundary) scanner {
	return scanner{view: v, at: from, pool: &v.disk.largeBuffers, readAheadTo: v.size}
}

func (s *scanner) close() {
	s.sums.close()
	if s.file != nil {
		s.view.file.Unpin()
		s.pool.Put(s.buffer)
	}
}

// each calls f with the header of every batch that is left, once the batch has passed its CRC. It passes over known damage.
func (s *scanner) each(f func(header batch.Batch) error) error {
	for {
		for _, d := range s.view.damage {
			if d.Covers(s.at.Position) {
				s.at = d.To
			}
		}
		if s.at.Position >= s.view.size {
			return nil
		}

		header, err := s.intactHeader()
		if err != nil {
			return err
		}
		next := s.after(header) // The header is not valid after f, which may read.

		err = f(header)
		if errors.Is(err, ErrStop) {
			return nil
		}
		if err != nil {
			return err
		}
		s.at = next
	}
}

// after returns the boundary after the current batch.
func (s *scanner) after(header batch.Batch) Boundary {
	return Boundary{header.LastOffset() + 1, s.at.Position + int64(header.Size())}
}

// isLoaded reports whether loaded has n bytes from the current position.
func (s *scanner) isLoaded(n int64) bool {
	skip := s.at.Position - s.loadedAt
	return skip >= 0 && skip+n <= int64(len(s.loaded))
}

// peek returns n bytes from the current position, unchecked.
func (s *scanner) peek(n int64) ([]byte, error) {
	if s.isLoaded(n) {
		return s.loaded[s.at.Position-s.loadedAt:][:n], nil
	}
	if skip := s.at.Position - s.windowAt; skip >= 0 && skip+n <= int64(len(s.window)) {
		return s.window[skip : skip+n], nil
	}
	if err := s.maybePin(); err != nil {
		return nil, err
	}

	// The window usually ends with the first part of what is wanted, and moving that is cheaper than reading it again.
	var begun []byte
	if skip := s.at.Position - s.windowAt; skip >= 0 && skip < int64(len(s.window)) {
		begun = s.window[skip:]
	}
	if int64(cap(s.window)) < n {
		s.window = make([]byte, n)
	}
	ahead := min(int64(len(*s.buffer)), s.readAheadTo-s.at.Position)
	want := min(max(n, ahead), s.view.size-s.at.Position)
	kept := copy(s.window[:want], begun)
	got, err := s.file.ReadAt(s.window[kept:want], s.at.Position+int64(kept))
	got += kept
	s.window, s.windowAt = s.window[:got], s.at.Position

	switch {
	case int64(got) >= n:
		return s.window[:n], nil
	case err == nil, errors.Is(err, io.EOF):
		return nil, s.view.dataFault(reasonCutOff)
	}
	return nil, err
}

func (s *scanner) maybePin() error {
	if s.file != nil {
		return nil
	}

	file, err := s.view.file.Pin()
	if errors.Is(err, fs.ErrNotExist) {
		return s.view.dataFault(reasonMissing)
	}
	if err != nil {
		return err
	}
	s.file, s.buffer = file, s.pool.Get().(*[]byte)
	s.window = (*s.buffer)[:0]
	return nil
}

// header returns the current batch's header, having checked its length and offsets, but not its CRC.
func (s *scanner) header() (batch.Batch, error) {
	if s.view.hasGaps && s.at.Position >= s.summedTo {
		if err := s.checkCurrentSum(); err != nil {
			return nil, err
		}
	}
	return s.plausibleHeader()
}

// plausibleHeader returns the current batch's header, if that fits the segment and follows the batch before it.
func (s *scanner) plausibleHeader() (batch.Batch, error) {
	raw, err := s.peek(batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	header, v := batch.Batch(raw), s.view

	size := int64(header.Size())
	sizeFits := batch.HeaderSize <= size && size <= min(v.largestBatch, v.size-s.at.Position)
	if header.Magic() != batch.Magic || !sizeFits {
		return nil, v.dataFault(reasonWrongLength)
	}

	base, last := header.BaseOffset(), header.LastOffset()
	follows := base == s.at.Offset || base > s.at.Offset && v.hasGaps
	if !follows || last < base || last >= v.end {
		return nil, v.dataFault("a batch has a wrong offset")
	}
	return header, nil
}

// whole returns the current batch, whose header is given, having checked its CRC.
func (s *scanner) whole(header batch.Batch) (batch.Batch, error) {
	raw, err := s.peek(int64(header.Size()))
	if err == nil && batch.Batch(raw).CheckCRC() != nil {
		return nil, s.view.dataFault(reasonBadCRC)
	}
	return raw, err
}

// intactHeader returns the current batch's header, having checked the batch's CRC. A batch that does not fit the buffer is
// read in pieces, so that a check allocates nothing.
func (s *scanner) intactHeader() (batch.Batch, error) {
	header, err := s.header()
	if err != nil {
		return nil, err
	}
	if s.isLoaded(int64(header.Size())) {
		return s.whole(header)
	}
	if err := s.maybePin(); err != nil {
		return nil, err
	}
	if header.Size() <= len(*s.buffer) {
		return s.whole(header)
	}

	buffer := s.view.disk.largeBuffers.Get().(*[]byte)
	defer s.view.disk.largeBuffers.Put(buffer)

	var crc uint32
	end := s.after(header).Position
	for position := s.at.Position + batch.ChecksumFrom; position < end; position += largeBufferBytes {
		piece := (*buffer)[:min(largeBufferBytes, end-position)]
		_, err := s.file.ReadAt(piece, position)
		if errors.Is(err, io.EOF) {
			return nil, s.view.dataFault(reasonCutOff)
		}
		if err != nil {
			return nil, err
		}
		crc = frame.Checksum(crc, piece)
	}

	if crc != header.CRC() {
		return nil, s.view.dataFault(reasonBadCRC)
	}
	return header, nil
}

// checkCurrentSum compares the batches between the two index entries around the current one with the second entry's sum. A
// sum cannot say which batch is wrong, so they stand or fall together.
func (s *scanner) checkCurrentSum() error {
	v, sums := s.view, &s.sums
	if sums.view == nil {
		*sums = v.readIndex()
	}

	// A scanner that has not come straight from the last run has to find the one that it is in.
	from := s.at
	if from.Position != s.summedTo {
		from = v.Head()
		s.nextSum = sums.search(v.searchHint, func(r row) bool { return r.entry().Position <= s.at.Position })
		if s.nextSum > 0 {
			from = sums.at(s.nextSum-1, pageRows).entry().Boundary
		}
	}

	var closing IndexEntry
	pastLastEntry := s.nextSum >= sums.len()
	if !pastLastEntry {
		closing = sums.at(s.nextSum, pageRows).entry()
	}
	if err := unlessFault(sums.err); err != nil {
		return err
	}

	// A bad index says nothing about the batches. It is left for the next search of it to report.
	indexIsBad := sums.err != nil || !closing.Sum.FitsGeneration(v.generation)
	if pastLastEntry || indexIsBad {
		s.summedTo = math.MaxInt64
		return nil
	}

	if closing.Sum != UnknownSum {
		if err := s.compareSum(from, closing); err != nil {
			return err
		}
	}
	s.summedTo = closing.Position
	s.nextSum++
	return nil
}

// compareSum sums the headers from a boundary up to an index entry, and fails unless the entry agrees. It leaves the
// scanner where it was.
func (s *scanner) compareSum(from Boundary, closing IndexEntry) error {
	current := s.at
	defer func() { s.at = current }()

	sum := EmptySum(s.view.generation)
	s.at = from
	for s.at.Position < closing.Position {
		header, err := s.plausibleHeader()
		if err != nil {
			return err
		}
		sum = sum.Plus(header)
		s.at = s.after(header)
	}

	if sum != closing.Sum || s.at.Position != closing.Position {
		return s.view.dataFault("a batch is not the one that was indexed")
	}
	return nil
}
