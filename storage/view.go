package storage

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"sync"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	seekChunk = 8 << 10
	scanChunk = 128 << 10
)

// view is a copy of a segment's description, for reading with no lock held.
// Its tail and cursors are not to be touched.
type view struct {
	segment
	origin *segment
	store  *Store
	slot   int64 // where the last index search ended
}

func (l *Log) viewLocked(s *segment) view {
	v := view{segment: *s, origin: s, store: l.store}
	if s.cursors != nil {
		v.slot = s.cursors.slot
	}
	return v
}

// fault is a reader's finding that a segment or its index is not as described.
type fault struct {
	segment  *segment
	index    bool
	rebuilds int
	reason   string
}

func (f *fault) Error() string { return f.segment.file.path + ": " + f.reason }

func (v *view) dataFault(reason string) error {
	return &fault{segment: v.origin, rebuilds: v.rebuilds, reason: reason}
}

func (v *view) indexFault() error {
	return &fault{segment: v.origin, index: true, rebuilds: v.rebuilds, reason: "an index is damaged"}
}

func asFault(err error) *fault {
	f, _ := errors.AsType[*fault](err)
	return f
}

// scanner steps through a segment's batches. What it returns is valid until its next call.
type scanner struct {
	view   *view
	at     boundary // before the current batch
	pool   *sync.Pool
	buf    *[]byte
	pinned bool
	window []byte
	start  int64 // the position of window
	summed offsetCheck
}

func (v *view) scan(from boundary, pool *sync.Pool) scanner {
	return scanner{view: v, at: from, pool: pool}
}

func (s *scanner) close() {
	s.summed.rows.close()
	if s.pinned {
		s.view.store.files.unpin(s.view.file)
		s.pool.Put(s.buf)
	}
}

// peek returns n bytes from the current position.
func (s *scanner) peek(n int64) ([]byte, error) {
	if skip := s.at.position - s.start; skip >= 0 && skip+n <= int64(len(s.window)) {
		return s.window[skip : skip+n], nil
	}
	if !s.pinned {
		if err := s.view.store.files.pin(s.view.file); errors.Is(err, fs.ErrNotExist) {
			return nil, s.view.dataFault("the file is missing")
		} else if err != nil {
			return nil, err
		}
		s.pinned, s.buf = true, s.pool.Get().(*[]byte)
		s.window = *s.buf
	}
	if int64(cap(s.window)) < n {
		s.window = make([]byte, n)
	}
	want := min(max(n, int64(len(*s.buf))), s.view.size-s.at.position)
	got, err := s.view.file.ReadAt(s.window[:want], s.at.position)
	s.window, s.start = s.window[:got], s.at.position
	if int64(got) >= n {
		return s.window[:n], nil
	}
	if err == nil || errors.Is(err, io.EOF) {
		err = s.view.dataFault("the file ends inside a batch")
	}
	return nil, err
}

// header returns the current batch's header, having checked what no CRC covers.
func (s *scanner) header() (batch.Batch, error) {
	if s.view.gaps && s.at.position >= s.summed.position {
		if err := s.checkOffsets(); err != nil {
			return nil, err
		}
	}
	return s.plausibleHeader()
}

func (s *scanner) plausibleHeader() (batch.Batch, error) {
	raw, err := s.peek(batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	b, v := batch.Batch(raw), s.view
	switch size := int64(b.Size()); {
	case b.Magic() != batch.Magic || size < batch.HeaderSize || size > v.largestBatch || size > v.size-s.at.position:
		return nil, v.dataFault("a batch has a wrong length or format")
	case b.BaseOffset() < s.at.offset || b.BaseOffset() > s.at.offset && !v.gaps || b.LastOffset() < b.BaseOffset() || b.LastOffset() >= v.end:
		return nil, v.dataFault("a batch has a wrong offset")
	}
	return b, nil
}

// whole returns the batch whose header is given, having checked its CRC.
func (s *scanner) whole(header batch.Batch) (batch.Batch, error) {
	raw, err := s.peek(int64(header.Size()))
	if err == nil && batch.Batch(raw).CheckCRC() != nil {
		return nil, s.view.dataFault("a batch fails its CRC")
	}
	return raw, err
}

// intactHeader returns the current batch's header, having checked the batch's CRC. A large batch is read in pieces.
func (s *scanner) intactHeader() (batch.Batch, error) {
	header, err := s.header()
	if err != nil {
		return nil, err
	}
	if header.Size() <= len(*s.buf) {
		return s.whole(header)
	}
	buf := s.view.store.scanBuffers.Get().(*[]byte)
	defer s.view.store.scanBuffers.Put(buf)
	var sum uint32
	for at, end := s.at.position+batch.ChecksumFrom, s.after(header).position; at < end; at += scanChunk {
		piece := (*buf)[:min(scanChunk, end-at)]
		if _, err := s.view.file.ReadAt(piece, at); errors.Is(err, io.EOF) {
			return nil, s.view.dataFault("the file ends inside a batch")
		} else if err != nil {
			return nil, err
		}
		sum = checksum(sum, piece)
	}
	if sum != header.CRC() {
		return nil, s.view.dataFault("a batch fails its CRC")
	}
	return header, nil
}

func (s *scanner) after(header batch.Batch) boundary {
	return boundary{header.LastOffset() + 1, s.at.position + int64(header.Size())}
}

// errStop ends a walk early and without error.
var errStop = errors.New("stop")

// each calls f with the header of every batch left, once it has passed its CRC. It passes over known damage.
func (s *scanner) each(f func(header batch.Batch) error) error {
	for {
		for _, d := range s.view.damage {
			if d.from.position <= s.at.position && s.at.position < d.to.position {
				s.at = d.to
			}
		}
		if s.at.position >= s.view.size {
			return nil
		}
		header, err := s.intactHeader()
		if err != nil {
			return err
		}
		next := s.after(header)
		if err := f(header); errors.Is(err, errStop) {
			return nil
		} else if err != nil {
			return err
		}
		s.at = next
	}
}

// floor returns the last index row for which before holds, or one for the
// segment's head, and how many rows that makes.
func (v *view) floor(before func(row) bool) (row, int64, error) {
	r := tableReader{table: v.index, view: v}
	defer r.close()
	n := r.search(v.slot, before)
	if n == 0 {
		return indexRow(v.head(), noTimestamp, 0), 0, r.err
	}
	v.slot = n - 1
	found := r.at(n-1, 1)
	if !found.offsetSum().suits(v.generation) {
		return found, n, v.indexFault()
	}
	return found, n, r.err
}

func upTo(offset int64) boundary { return boundary{offset, math.MaxInt64} }

// seek returns the last boundary within most, and the one after it if there is
// one. A damaged stretch counts as one batch. from is a known boundary that is
// taken to be within most.
func (v *view) seek(from, most boundary) (at, next boundary, err error) {
	found, _, err := v.floor(func(r row) bool { return r.boundary().within(most) })
	if err != nil {
		return at, next, err
	}
	if found.boundary().position > from.position {
		from = found.boundary()
	}
	end := v.limit()
	for _, d := range v.damage {
		if !d.from.within(most) {
			end = d.from
			break
		}
		if !d.to.within(most) {
			return d.from, d.to, nil
		}
		if d.to.position > from.position {
			from = d.to
		}
	}
	s := v.scan(from, &v.store.seekBuffers)
	defer s.close()
	for s.at.position < end.position {
		header, err := s.header()
		if err != nil {
			return at, next, err
		}
		if next = s.after(header); !next.within(most) {
			return s.at, next, nil
		}
		s.at = next
	}
	// No batch follows the last, to show that its offsets are wrong.
	if end == v.limit() && (s.at.position != end.position || s.at.offset != end.offset && !v.gaps) {
		return at, next, v.dataFault("the last batch has a wrong offset")
	}
	return s.at, s.at, nil
}

// maxTimestampBelow returns the highest timestamp of the batches wholly below offset.
func (v *view) maxTimestampBelow(offset int64) (int64, error) {
	if offset >= v.end {
		return v.maxTimestamp, nil
	}
	found, _, err := v.floor(func(r row) bool { return r.boundary().offset <= offset })
	if err != nil {
		return 0, err
	}
	highest := found.maxTimestamp()
	s := v.scan(found.boundary(), &v.store.seekBuffers)
	defer s.close()
	err = s.each(func(header batch.Batch) error {
		if header.LastOffset() >= offset {
			return errStop
		}
		highest = max(highest, timestampOf(header))
		return nil
	})
	return highest, err
}
