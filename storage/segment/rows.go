package segment

import (
	"encoding/binary"
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/producer"
)

// RowSize is the length of a row in either index file: four int64 fields and their checksum.
const RowSize = checksumAt + 4

const checksumAt = 4 * 8

// row is a row of either index. It holds an IndexEntry or a producer.AbortedTxn.
type row [4]int64

// IndexEntry is a row of the .index file, which does the work of Kafka's offset index and of its time index.
type IndexEntry struct {
	Boundary
	// MaxTimestamp is the highest before the boundary. It never falls, so the index can be searched by time.
	MaxTimestamp int64
	// Sum covers the batches since the entry before.
	Sum OffsetSum
}

func indexRow(e IndexEntry) row { return row{e.Offset, e.Position, e.MaxTimestamp, int64(e.Sum)} }

func (r row) entry() IndexEntry { return IndexEntry{Boundary{r[0], r[1]}, r[2], OffsetSum(r[3])} }

func abortRow(t producer.AbortedTxn) row {
	return row{t.ProducerID, t.FirstOffset, t.MarkerOffset, t.StableOffset}
}

func (r row) abort() producer.AbortedTxn {
	return producer.AbortedTxn{ProducerID: r[0], FirstOffset: r[1], MarkerOffset: r[2], StableOffset: r[3]}
}

// encodeRows returns the bytes of rows that go into a file from firstSlot on. Each checksum is seeded with the row's slot,
// so that a sound row in the wrong place is noticed.
func encodeRows(rows []row, firstSlot int64) []byte {
	out := make([]byte, 0, len(rows)*RowSize)
	for i, r := range rows {
		for _, field := range r {
			out = binary.BigEndian.AppendUint64(out, uint64(field))
		}
		out = binary.BigEndian.AppendUint32(out, frame.Checksum(uint32(firstSlot)+uint32(i), out[i*RowSize:]))
	}
	return out
}

func decodeRow(data []byte, slot int64) (r row, ok bool) {
	for i := range r {
		r[i] = int64(binary.BigEndian.Uint64(data[8*i:]))
	}
	return r, frame.Checksum(uint32(slot), data[:checksumAt]) == binary.BigEndian.Uint32(data[checksumAt:])
}

// DecodeIndexEntry reads the row that was found at a slot of an .index file, and reports whether it is sound.
func DecodeIndexEntry(data []byte, slot int64) (IndexEntry, bool) {
	r, ok := decodeRow(data, slot)
	return r.entry(), ok
}

// DecodeAbort reads the row that was found at a slot of a .txnindex file, and reports whether it is sound.
func DecodeAbort(data []byte, slot int64) (producer.AbortedTxn, bool) {
	r, ok := decodeRow(data, slot)
	return r.abort(), ok
}

// OffsetSum vouches for the base offsets of the batches between two index entries.
//
// A batch's CRC leaves out its base offset. That is normally known from the batch before, but not where compaction has left
// gaps. So the low 48 bits sum the batches' last offsets. They sum the CRCs too, which tells a batch from its copy before
// compaction. The top 16 bits come from the segment's generation, which tells the index of an earlier generation apart.
type OffsetSum int64

// UnknownSum vouches for nothing. The first release wrote it in every entry.
const UnknownSum OffsetSum = 0

const (
	sumBits = 48
	sumMask = 1<<sumBits - 1
)

// EmptySum returns the sum of no batches, which is never UnknownSum.
func EmptySum(generation int64) OffsetSum { return OffsetSum(generation%math.MaxInt16+1) << sumBits }

// Plus adds a batch, of which it needs only the header.
func (sum OffsetSum) Plus(header batch.Batch) OffsetSum {
	if sum == UnknownSum {
		return UnknownSum
	}
	added := sum + OffsetSum(header.LastOffset()) + OffsetSum(header.CRC())
	return sum&^sumMask | added&sumMask
}

// FitsGeneration reports whether an entry with this sum may belong to a segment of that generation.
func (sum OffsetSum) FitsGeneration(generation int64) bool {
	return sum == UnknownSum || sum&^sumMask == EmptySum(generation)
}
