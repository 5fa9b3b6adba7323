package schedule

import (
	"encoding/binary"
	"hash/crc32"
	"hash/maphash"
)

// entry is all that memory holds of a record: 40 bytes, and no pointer.
type entry struct {
	offset         int64
	position, size uint32 // within its batch; position is 0 if that is compressed
	rank           uint32 // the low bits of the offset that the client's record got
	dueLow         uint32
	dueHigh        uint16
	checksum       uint16 // since the record is read again without its batch's CRC
	id             idHash
	flags          flags
}

type flags uint8

// An entry that is neither undecided nor pending is finished.
const (
	undecided flags = 1 << iota // its transaction is open
	pending
	cancels
	copied // it is stored as a recordCopy
)

func (e *entry) is(f flags) bool { return e.flags&f != 0 }

func (e *entry) dueMs() int64 { return int64(e.dueHigh)<<32 | int64(e.dueLow) }

func (e *entry) setDue(ms int64) {
	ms = min(max(ms, 0), 1<<48-1)
	e.dueHigh, e.dueLow = uint16(ms>>32), uint32(ms)
}

// before orders records by their times, and those of one time as they were written.
func (e *entry) before(other *entry) bool {
	if a, b := e.dueMs(), other.dueMs(); a != b {
		return a < b
	}
	return int32(e.rank-other.rank) < 0
}

func checksum(encoded []byte) uint16 { return uint16(crc32.ChecksumIEEE(encoded)) }

// idHash stands for a schedule-id, and is zero for none. Its 88 bits come from
// secret seeds, so no client can aim at another's ID.
type idHash [11]byte

// home is where a table's search for id begins.
func (id idHash) home() uint32 { return binary.LittleEndian.Uint32(id[:]) }

type idHasher [2]maphash.Seed

func newIDHasher() idHasher { return idHasher{maphash.MakeSeed(), maphash.MakeSeed()} }

func (h idHasher) hash(id []byte) (sum idHash) {
	if id != nil {
		binary.LittleEndian.PutUint64(sum[:], maphash.Bytes(h[0], id))
		binary.LittleEndian.PutUint32(sum[7:], uint32(maphash.Bytes(h[1], id)))
	}
	return sum
}
