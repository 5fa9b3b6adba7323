package schedule

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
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
	copied  // it is stored as a recordCopy
	rebased // its time is not the one that the log gives it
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

// idHash stands for a schedule-id, and is zero for none. It is the first 88 bits of the ID's SHA-256, so it is the same
// on every broker, and no client can aim at another's ID.
type idHash [11]byte

func hashID(id []byte) idHash {
	if id == nil {
		return idHash{}
	}
	sum := sha256.Sum256(id)
	return idHash(sum[:])
}

// homeFactor is secret, so that no client can choose IDs that crowd one part of a table.
var homeFactor = rand.Uint64() | 1

// home is where a table's search for id begins.
func (id idHash) home() uint32 { return uint32(binary.LittleEndian.Uint64(id[:]) * homeFactor >> 32) }
