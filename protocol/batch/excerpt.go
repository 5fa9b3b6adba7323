package batch

import (
	"bytes"
	"cmp"
	"errors"
	"iter"
	"slices"
)

// ErrTooLargeToIndex means that an Index of a batch would take more memory than it was allowed.
var ErrTooLargeToIndex = errors.New("record batch is too large to index")

// Index knows where each record of a batch lies, so that an excerpt of a few records costs no more than their size.
type Index struct {
	// Header has the first HeaderSize bytes of the batch.
	Header  Batch
	plain   []byte          // The encoded records, decompressed.
	records []indexedRecord // One for each record, in the order of their offsets.
	largest int             // The size of the largest record.
}

type indexedRecord struct{ offsetDelta, position int32 }

const indexedRecordSize = 8

// NewIndex copies what it needs of b, which may be up to maxBytes. It checks the CRC, since an excerpt gets a new one, which would
// hide any damage.
func NewIndex(b Batch, maxBytes int) (*Index, error) {
	if err := b.CheckCRC(); err != nil {
		return nil, err
	}
	plain, err := b.openRecords(false)
	if err != nil {
		return nil, err
	}
	defer plain.close()
	count := int(max(b.Count(), 0))
	if len(plain.bytes)+count*indexedRecordSize > maxBytes {
		return nil, ErrTooLargeToIndex
	}

	x := &Index{Header: bytes.Clone(b[:HeaderSize]), plain: bytes.Clone(plain.bytes), records: make([]indexedRecord, 0, count)}
	position := 0
	err = b.walkRecords(x.plain, func(r Record) error {
		x.records = append(x.records, indexedRecord{int32(r.Offset - b.BaseOffset()), int32(position)})
		length, body := varint(x.plain, position)
		end := body + int(length)
		x.largest, position = max(x.largest, end-position), end
		return nil
	})
	if err != nil {
		return nil, err
	}
	return x, nil
}

// Size is the memory that the Index holds.
func (x *Index) Size() int { return len(x.plain) + len(x.records)*indexedRecordSize }

// MaxExcerptSize bounds the size of an excerpt of any count records.
func (x *Index) MaxExcerptSize(count int64) int {
	return HeaderSize + min(int(min(count, int64(len(x.records))))*x.largest, len(x.plain))
}

// AppendExcerpt appends the batch, uncompressed, with only the records in some ranges of offsets. Those are ascending, with both
// ends included. The rest of the header stays, so to a client the batch looks as if compaction had removed the other records.
func (x *Index) AppendExcerpt(dst []byte, ranges iter.Seq2[int64, int64]) []byte {
	start, count := len(dst), 0
	dst = append(dst, x.Header...)
	for first, last := range ranges {
		from, to := x.search(first), x.search(last+1)
		dst = append(dst, x.plain[x.position(from):x.position(to)]...)
		count += to - from
	}

	b := Batch(dst[start:])
	b.setFlags(b.flags() &^ codecMask)
	b.putInt32(countAt, int32(count))
	b.putInt32(lengthAt, int32(len(b)-LogOverhead))
	b.updateCRC()
	return dst
}

// search returns how many records lie below offset.
func (x *Index) search(offset int64) int {
	i, _ := slices.BinarySearchFunc(x.records, offset-x.Header.BaseOffset(), func(r indexedRecord, delta int64) int {
		return cmp.Compare(int64(r.offsetDelta), delta)
	})
	return i
}

func (x *Index) position(i int) int {
	if i == len(x.records) {
		return len(x.plain)
	}
	return int(x.records[i].position)
}
