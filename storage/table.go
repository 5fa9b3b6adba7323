package storage

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sort"
)

const (
	rowSize  = 4*8 + 4
	pageRows = seekChunk / rowSize
)

// row is one entry of an index. See indexRow and abortRow.
type row [4]int64

// table is an append-only index of one segment. Its older rows are in a file
// and are read when needed; the newest wait in memory for the next checkpoint.
// A copy of a table stays valid while rows are added to the original.
type table struct {
	file    *cachedFile // nil until rows are stored
	stored  int64
	pending []row
}

func (t *table) len() int64 { return t.stored + int64(len(t.pending)) }

func (t *table) truncate(rows int64) {
	t.pending = slices.Clip(t.pending[:max(0, rows-t.stored)])
	t.stored = min(t.stored, rows)
}

// encodeRows seeds each checksum with the row's slot, so a misplaced row is noticed.
func encodeRows(rows []row, slot int64) []byte {
	out := make([]byte, 0, len(rows)*rowSize)
	for i, r := range rows {
		for _, v := range r {
			out = binary.BigEndian.AppendUint64(out, uint64(v))
		}
		out = binary.BigEndian.AppendUint32(out, checksum(uint32(slot)+uint32(i), out[i*rowSize:]))
	}
	return out
}

func decodeRow(data []byte, slot int64) (r row, ok bool) {
	for i := range r {
		r[i] = int64(binary.BigEndian.Uint64(data[8*i:]))
	}
	return r, checksum(uint32(slot), data[:rowSize-4]) == binary.BigEndian.Uint32(data[rowSize-4:])
}

// tableReader reads a table a page at a time. Its first error sticks.
type tableReader struct {
	table
	view  *view
	buf   *[]byte
	page  []byte
	first int64 // the slot that page starts with
	err   error
}

func (r *tableReader) close() {
	if r.buf != nil {
		r.view.store.seekBuffers.Put(r.buf)
	}
}

func (r *tableReader) load(slot, rows int64) {
	s := r.view.store
	if r.buf == nil {
		r.buf = s.seekBuffers.Get().(*[]byte)
	}
	r.first, r.page = slot, (*r.buf)[:min(rows, r.stored-slot)*rowSize]
	if r.err = s.files.pin(r.file); r.err == nil {
		_, r.err = r.file.ReadAt(r.page, slot*rowSize)
		s.files.unpin(r.file)
	}
	if errors.Is(r.err, io.EOF) || errors.Is(r.err, fs.ErrNotExist) {
		r.err = r.view.indexFault()
	}
}

// at returns a row, reading up to ahead rows if it is not at hand.
func (r *tableReader) at(slot, ahead int64) row {
	if slot >= r.stored {
		return r.pending[slot-r.stored]
	}
	if r.err == nil && (slot < r.first || slot >= r.first+int64(len(r.page)/rowSize)) {
		r.load(slot, ahead)
	}
	if r.err != nil {
		return row{}
	}
	found, ok := decodeRow(r.page[(slot-r.first)*rowSize:], slot)
	if !ok {
		r.err = r.view.indexFault()
	}
	return found
}

// search counts the rows for which before holds, which must be a prefix. It
// looks first at the page from hint on, where a sequential reader's answer is.
func (r *tableReader) search(hint int64, before func(row) bool) int64 {
	low, high := int64(0), r.len()
	probe := func(slot, ahead int64) {
		if slot < low || slot >= high {
			return
		}
		if before(r.at(slot, ahead)) {
			low = slot + 1
		} else {
			high = slot
		}
	}
	probe(r.stored, 1)
	for page := range int64(2) {
		probe(hint+page*pageRows, pageRows)
		probe(hint+(page+1)*pageRows-1, 1)
	}
	for high-low > pageRows {
		probe((low+high)/2, 1)
	}
	probe(low, pageRows)
	return low + int64(sort.Search(int(high-low), func(i int) bool { return !before(r.at(low+int64(i), 1)) }))
}
