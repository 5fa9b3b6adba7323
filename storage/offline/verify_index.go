package offline

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
)

var errRowMismatch = errors.New("it does not describe the log")

// rowReader steps through the rows of an index file that the checkpoint counts. It stops at its first error.
type rowReader[Row any] struct {
	path   string
	file   *os.File // It is nil if there are no rows to read.
	in     *bufio.Reader
	decode func(data []byte, slot int64) (Row, bool)

	rows    int64
	slot    int64
	current Row // It is the row at slot, while hasRow is true.
	err     error
}

func openRows[Row any](path string, rows int64, decode func([]byte, int64) (Row, bool)) *rowReader[Row] {
	r := &rowReader[Row]{path: path, decode: decode, rows: rows, slot: -1}
	if rows > 0 {
		r.file, r.err = os.Open(path)
		r.in = bufio.NewReader(r.file)
	}
	r.advance()
	return r
}

func (r *rowReader[Row]) close() {
	if r.file != nil {
		r.file.Close()
	}
}

func (r *rowReader[Row]) hasRow() bool { return r.err == nil && r.slot < r.rows }

func (r *rowReader[Row]) advance() {
	r.slot++
	if !r.hasRow() {
		return
	}

	var data [segment.RowSize]byte
	_, err := io.ReadFull(r.in, data[:])
	row, sound := r.decode(data[:], r.slot)
	if err != nil || !sound {
		r.err = frame.ErrMalformed
	}
	r.current = row
}

// finish returns what is wrong with the file, once all of its segment's batches have been seen. A row that is left over
// has matched none of them.
func (r *rowReader[Row]) finish() error {
	if r.hasRow() {
		r.err = errRowMismatch
	}
	if r.err == nil {
		return nil
	}
	return fmt.Errorf("%s, at row %d: %w; a broker rebuilds this file", r.path, r.slot, r.err)
}

// indexVerifier compares both indexes of a segment with its batches, in one pass over all three files.
type indexVerifier struct {
	info   segment.Info
	index  *rowReader[segment.IndexEntry]
	aborts *rowReader[producer.AbortedTxn]
	sum    segment.OffsetSum // It covers the batches since the last entry.
}

func openIndexes(dir string, info segment.Info) *indexVerifier {
	return &indexVerifier{
		info:   info,
		index:  openRows(currentPath(dir, info, segment.IndexSuffix), info.IndexRows, segment.DecodeIndexEntry),
		aborts: openRows(currentPath(dir, info, segment.AbortSuffix), info.AbortRows, segment.DecodeAbort),
		sum:    segment.EmptySum(info.Generation),
	}
}

func (v *indexVerifier) close() {
	v.index.close()
	v.aborts.close()
}

// finish returns what is wrong with each index, or nil for it.
func (v *indexVerifier) finish() []error { return []error{v.index.finish(), v.aborts.finish()} }

// compare takes the next batch, which ends at endPosition. Its error is about the batch. Faults of the indexes wait for finish.
func (v *indexVerifier) compare(b batch.Batch, endPosition int64) error {
	if v.aborts.hasRow() && v.aborts.current.IsEndedBy(b) {
		v.aborts.advance()
	}

	v.sum = v.sum.Plus(b)
	entry := v.index.current
	if !v.index.hasRow() || entry.Position > endPosition {
		return nil
	}

	hasSum := entry.Sum != segment.UnknownSum
	wrongOffset := !v.info.HasGaps && entry.Offset != b.LastOffset()+1
	wrongSum := hasSum && entry.Sum != v.sum
	if entry.Position == endPosition && !wrongOffset && !wrongSum {
		v.sum = segment.EmptySum(v.info.Generation)
		v.index.advance()
		return nil
	}

	// Without gaps, each batch is confirmed by the one before it, so the index is at fault. With gaps, the sum is all that
	// vouches for the batches.
	if v.info.HasGaps && hasSum && entry.Sum.FitsGeneration(v.info.Generation) {
		return errors.New("this batch, or one shortly before it, is not the one that was indexed")
	}
	v.index.err = errRowMismatch
	return nil
}
