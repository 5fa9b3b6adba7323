package schedule

import (
	"hash/maphash"
	"math/bits"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// maxMarkBits is the most bits of a horizon's set of IDs. It has 32 for each record of a shorter log.
const maxMarkBits = 1 << 23

// horizon limits a state to the near timers: those that are due by a time, and those that repeat. Such a state agrees with a whole one
// on which of them are pending, because the only other records that can finish one are later ones with its ID, and those are kept.
type horizon struct {
	untilMs int64
	// marks has a bit for the ID of each near timer so far. IDs may share a bit, which only keeps a record that was not needed.
	marks []uint64
	seed  maphash.Seed
}

func newHorizon(untilMs, records int64) *horizon {
	size := min(maxMarkBits, 64<<bits.Len64(uint64(records/2)))
	return &horizon{untilMs: untilMs, marks: make([]uint64, size/64), seed: maphash.MakeSeed()}
}

// isNear and markOf read nothing that changes, so the goroutines that decode may call them.
func (h *horizon) isNear(e *entry) bool {
	return !e.is(cancels) && (e.dueMs() <= h.untilMs || e.is(repeats))
}

// markOf is far cheaper than hashID. It returns 0 only for no ID.
func (h *horizon) markOf(id []byte) uint32 {
	if id == nil {
		return 0
	}
	return uint32(maphash.Bytes(h.seed, id)) | 1<<31
}

// keeps must be called for each record in the log's order. It turns a far record that has to be kept into a cancellation, which has
// the same effect on earlier records.
func (h *horizon) keeps(e *entry, mark uint32) bool {
	if mark == 0 {
		return h.isNear(e)
	}
	word, bit := &h.marks[int(mark/64)&(len(h.marks)-1)], uint64(1)<<(mark%64)
	if h.isNear(e) {
		*word |= bit
		return true
	}
	e.flags |= cancels
	return *word&bit != 0
}

// keepsRecord is keeps for a client's record of a batch. It hashes the ID of a far one, which decoding has left out.
func (h *horizon) keepsRecord(r *decodedRecord, b batch.Batch) bool {
	if !h.keeps(&r.entry, r.mark) {
		return false
	}
	if r.mark != 0 && !r.id.isSet() {
		record, _ := batch.ParseRecord(b[r.position:][:r.size]) // These bytes have been parsed once already.
		r.id = hashID(headersOf(record).id.value)
	}
	return true
}
