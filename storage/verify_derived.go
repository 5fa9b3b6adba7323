package storage

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/klamm-mq/klamm/protocol/batch"
)

var errRowMismatch = errors.New("it does not describe the log")

// rowFile reads the stored rows of an index in order. Its first error sticks.
type rowFile struct {
	path       string
	file       *os.File
	in         *bufio.Reader
	slot, rows int64
	current    row
	err        error
}

func openRowFile(path string, rows int64) *rowFile {
	f := &rowFile{path: path, slot: -1, rows: rows}
	if rows > 0 {
		f.file, f.err = os.Open(path)
		f.in = bufio.NewReader(f.file)
	}
	f.advance()
	return f
}

func (f *rowFile) more() bool { return f.err == nil && f.slot < f.rows }

func (f *rowFile) advance() {
	f.slot++
	if !f.more() {
		return
	}
	var data [rowSize]byte
	_, err := io.ReadFull(f.in, data[:])
	current, ok := decodeRow(data[:], f.slot)
	f.current = current
	if err != nil || !ok {
		f.err = errMalformed
	}
}

// finish returns what is wrong with the file, once all of its segment's batches have been seen.
func (f *rowFile) finish() error {
	if f.more() {
		f.err = errRowMismatch
	}
	if f.err == nil {
		return nil
	}
	return fmt.Errorf("%s, at row %d: %w; a broker rebuilds this file", f.path, f.slot, f.err)
}

// indexVerifier holds a segment's indexes against its batches.
type indexVerifier struct {
	segment       *segment
	index, aborts *rowFile
	sum           offsetSum
}

func newIndexVerifier(dir string, g *segment) *indexVerifier {
	return &indexVerifier{
		segment: g, sum: emptyOffsetSum(g.generation),
		index:  openRowFile(currentPath(dir, g, indexSuffix), g.index.stored),
		aborts: openRowFile(currentPath(dir, g, abortSuffix), g.aborts.stored),
	}
}

func (x *indexVerifier) close() {
	for _, f := range []*rowFile{x.index, x.aborts} {
		if f.file != nil {
			f.file.Close()
		}
	}
}

// add takes the next batch, which ends at position. Its error is about the log: the indexes keep their own.
func (x *indexVerifier) add(b batch.Batch, position int64) error {
	if x.aborts.more() && x.aborts.current.names(b) {
		x.aborts.advance()
	}
	x.sum = x.sum.plus(b)
	r := x.index.current
	if !x.index.more() || r.boundary().position > position {
		return nil
	}
	g := x.segment
	misplaced := r.boundary().position != position || !g.gaps && r.boundary().offset != b.LastOffset()+1
	differs := misplaced || r.offsetSum() != 0 && r.offsetSum() != x.sum
	// Without gaps a batch vouches for itself, so a difference is the index's fault.
	vouches := g.gaps && r.offsetSum() != 0 && r.offsetSum().suits(g.generation)
	switch {
	case differs && vouches:
		return errors.New("this batch, or one shortly before it, is not the one that was indexed")
	case differs:
		x.index.err = errRowMismatch
		return nil
	}
	x.sum = emptyOffsetSum(x.segment.generation)
	x.index.advance()
	return nil
}

// verifySnapshot passes a file that is missing, since a broker whose disk is full does without it.
func verifySnapshot(path string, epoch int32) error {
	data, err := os.ReadFile(path)
	if err == nil {
		_, err = decodeSnapshot(data, epoch)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("%s: %w; a broker rebuilds this file", path, err)
}
