package segment

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"sort"

	"github.com/klamm-mq/klamm/storage/filecache"
)

// pageRows is how many rows one read brings in.
const pageRows = smallBufferBytes / RowSize

// table is an append-only index of one segment. Its older rows are in a file, and are read when needed. The newest wait in
// memory for the next checkpoint, so an append writes to the .log file only. A row's number is called its slot.
//
// A copy of a table stays valid while rows are added to the original.
type table struct {
	file    *filecache.File // It is nil until rows are stored.
	stored  int64
	pending []row
}

func (t *table) len() int64 { return t.stored + int64(len(t.pending)) }

// truncate keeps the first rows. It clips the slice, so that later rows do not overwrite those that a copy still has.
func (t *table) truncate(rows int64) {
	t.pending = slices.Clip(t.pending[:max(0, rows-t.stored)])
	t.stored = min(t.stored, rows)
}

// tableReader reads a table of a view, a page at a time. After its first error, every stored row reads as zero, so a caller
// needs to check err only once it has an answer. It must be closed.
type tableReader struct {
	table
	view *View
	err  error

	buffer    *[]byte // It is taken from the pool by the first read.
	page      []byte
	firstSlot int64 // It is the slot with which page begins.
}

func (v *View) readIndex() tableReader  { return tableReader{table: v.index, view: v} }
func (v *View) readAborts() tableReader { return tableReader{table: v.aborts, view: v} }

func (r *tableReader) close() {
	if r.buffer != nil {
		r.view.disk.smallBuffers.Put(r.buffer)
	}
}

// at returns a row. If that is not in the current page, it reads a new page of up to readAhead rows, from that one on.
func (r *tableReader) at(slot, readAhead int64) row {
	if slot >= r.stored {
		return r.pending[slot-r.stored]
	}

	inPage := r.firstSlot <= slot && slot < r.firstSlot+int64(len(r.page)/RowSize)
	if r.err == nil && !inPage {
		r.loadPage(slot, readAhead)
	}
	if r.err != nil {
		return row{}
	}

	found, ok := decodeRow(r.page[(slot-r.firstSlot)*RowSize:], slot)
	if !ok {
		r.err = r.view.indexFault()
	}
	return found
}

func (r *tableReader) loadPage(slot, rows int64) {
	if r.buffer == nil {
		r.buffer = r.view.disk.smallBuffers.Get().(*[]byte)
	}
	r.firstSlot = slot
	r.page = (*r.buffer)[:min(rows, r.stored-slot)*RowSize]

	_, r.err = r.file.ReadAt(r.page, slot*RowSize)
	if errors.Is(r.err, io.EOF) || errors.Is(r.err, fs.ErrNotExist) {
		r.err = r.view.indexFault()
	}
}

// search counts the rows for which before holds, which must be a prefix of the table. It is a binary search that spends few
// reads on the usual cases. Hint is a slot at or shortly before the likely answer.
func (r *tableReader) search(hint int64, before func(row) bool) int64 {
	low, high := int64(0), r.len() // The answer is between these, both included.
	probe := func(slot, readAhead int64) {
		if slot < low || slot >= high {
			return
		}
		if before(r.at(slot, readAhead)) {
			low = slot + 1
		} else {
			high = slot
		}
	}

	// A reader near the log's end finds its answer among the rows in memory.
	probe(r.stored, 1)

	// A reader that works through the segment finds it in the two pages after its last one.
	for page := range int64(2) {
		probe(hint+page*pageRows, pageRows)
		probe(hint+(page+1)*pageRows-1, 1)
	}

	// Any other narrows it down to one page, and then reads that whole.
	for high-low > pageRows {
		probe((low+high)/2, 1)
	}
	probe(low, pageRows)
	return low + int64(sort.Search(int(high-low), func(i int) bool { return !before(r.at(low+int64(i), 1)) }))
}
