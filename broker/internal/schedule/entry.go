package schedule

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
)

// entry is all that memory holds of a record. A broker may have millions, so it is packed into 40 bytes and has no pointer.
type entry struct {
	offset int64
	// position and size locate the record's bytes within its batch. position is 0 if the batch is compressed.
	position, size uint32
	// rank is the low bits of the offset that the client's record got. Copies keep it, so it breaks ties between equal times.
	rank uint32
	// The due time, in Unix milliseconds, has 48 bits.
	dueLow  uint32
	dueHigh uint16
	// checksum guards the record's bytes, which are read again later without the rest of the batch and so without its CRC.
	checksum uint16
	id       idHash
	flags    flags
}

type flags uint8

// An entry starts undecided, may become pending, and ends finished, with neither of those flags.
const (
	undecided flags = 1 << iota // It has not taken effect, usually because its transaction is open.
	pending                     // It waits for its time.
	cancels                     // It is a cancellation, and so never becomes pending.
	copied                      // It is stored as a recordCopy.
	corrected                   // Its time comes from a stampCorrection, and is not the one that the log gives it.
	repeats                     // It has a deliver-every or deliver-cron, so a firing may give it a new time in place of finishing it.
)

const maxDueMs = 1<<48 - 1

// is reports whether the entry has any of the flags.
func (e *entry) is(anyOf flags) bool { return e.flags&anyOf != 0 }

func (e *entry) finished() bool { return !e.is(pending | undecided) }

func (e *entry) dueMs() int64 { return int64(e.dueHigh)<<32 | int64(e.dueLow) }

func (e *entry) setDue(ms int64) {
	ms = min(max(ms, 0), maxDueMs)
	e.dueHigh = uint16(ms >> 32)
	e.dueLow = uint32(ms)
}

// originalOffset returns the offset that the client's record got, which for a copy is below its own.
func (e *entry) originalOffset() int64 { return e.offset - int64(uint32(e.offset)-e.rank) }

// before orders records by their times, and those of one time as they were written.
func (e *entry) before(other *entry) bool {
	if e.dueMs() != other.dueMs() {
		return e.dueMs() < other.dueMs()
	}
	// Ranks wrap around, so they are compared as serial numbers (RFC 1982).
	return int32(e.rank-other.rank) < 0
}

// castagnoli has an instruction of its own, so it is quick on a record of any size.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(encoded []byte) uint16 { return uint16(crc32.Checksum(encoded, castagnoli)) }

// idHash stands for a schedule-id, and is zero for none. It is the first 88 bits of the ID's SHA-256, so it is the same on every
// broker, and no client can make up an ID that collides with another's.
type idHash [11]byte

func hashID(id []byte) idHash {
	if id == nil {
		return idHash{}
	}
	sum := sha256.Sum256(id)
	return idHash(sum[:])
}

func (id idHash) isSet() bool { return id != idHash{} }

// homeFactor is the odd multiplier of a multiply-shift hash. It is random, so that no client can choose IDs that crowd one part of a
// table. It never changes.
var homeFactor = rand.Uint64() | 1

// short returns the 32 bits that decide an ID's place in a table.
func (id *idHash) short() uint32 { return uint32(binary.LittleEndian.Uint64(id[:]) * homeFactor >> 32) }
