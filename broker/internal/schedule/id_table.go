package schedule

import "math/bits"

const (
	// minTableSize is the fewest slots of index.byID.
	minTableSize = 16
	// minPreparedTable is the size from which the next table is mapped in the background.
	minPreparedTable = 1 << 17
)

// These bound a step towards index.expectedIDs, since the rest of the log may have few IDs.
const (
	maxGrowth      = 32
	maxExpectedIDs = 1 << 20
)

// idSlot is one slot of index.byID. With a million entries, each look at one misses the CPU's cache. So a slot has enough of its
// ID's hash to pass over other IDs, and to be moved, without that look.
type idSlot struct {
	hash uint32 // It is idHash.short.
	// number is the entry's position plus one, so that 0 is an empty slot.
	number int32
}

// home returns the slot at which the search for a hash begins. It takes the top bits, so slots keep their order in a table of another
// size, and resizing walks through both tables once.
func (x *index) home(hash uint32) uint32 {
	return hash >> bits.LeadingZeros32(uint32(len(x.byID.items)-1))
}

// newestWithID returns the newest entry with an ID that has taken effect, or nil.
func (x *index) newestWithID(id idHash) *entry {
	if x.ids == 0 {
		return nil
	}
	slot := x.slotFor(&id)
	if slot.number == 0 {
		return nil
	}
	return x.at(slot.number - 1)
}

// pendingWithID returns the pending entry with an ID, or nil. There is never more than one.
func (x *index) pendingWithID(id idHash) *entry {
	if e := x.newestWithID(id); e != nil && e.is(pending) {
		return e
	}
	return nil
}

// claimID enters the entry at position i under its ID. If the table has another with that ID, the later of the two stays, and the
// earlier is returned.
func (x *index) claimID(i int32) (loser *entry) {
	id := &x.at(i).id
	if !id.isSet() {
		return nil
	}
	if tooFull(x.ids, len(x.byID.items)) {
		x.resizeTable(max(x.ids, min(x.expectedIDs, maxGrowth*x.ids, maxExpectedIDs)))
	}

	x.maybePrepareNextTable()

	slot := x.slotFor(id)
	if slot.number == 0 {
		*slot = idSlot{hash: id.short(), number: i + 1}
		x.ids++
		return nil
	}
	other := slot.number - 1
	slot.number = max(i, other) + 1
	return x.at(min(i, other))
}

// slotFor returns the slot that has an ID, or else the empty one where it belongs.
func (x *index) slotFor(id *idHash) *idSlot {
	hash, mask := id.short(), uint32(len(x.byID.items)-1)
	for probe := x.home(hash); ; probe++ {
		slot := &x.byID.items[probe&mask]
		if slot.number == 0 || slot.hash == hash && x.at(slot.number-1).id == *id {
			return slot
		}
	}
}

// prefetchSlots reads the slots that some records are about to claim. The CPU overlaps the cache misses of so tight a loop, and cannot
// overlap those of the claims themselves.
func (x *index) prefetchSlots(records []decodedRecord) {
	if x.ids == 0 {
		return
	}
	var sum int32
	for i := range records {
		sum += x.byID.items[x.home(records[i].id.short())].number
	}
	x.prefetched = sum
}

// maybePrepareNextTable maps the memory for a large table that is about to grow. That is most of the time that growing takes, during
// which deliveries would wait.
func (x *index) maybePrepareNextTable() {
	size := len(x.byID.items)
	nearlyFull := tooFull(x.ids+x.ids/16, size)
	if size < minPreparedTable || !nearlyFull || x.nextTable != nil {
		return
	}
	next := make(chan page[idSlot], 1)
	x.nextTable = next
	go func() { next <- newPage[idSlot](2 * size) }()
}

// takeNextTable returns the prepared table, or an empty page if there is none.
func (x *index) takeNextTable() (table page[idSlot]) {
	if x.nextTable != nil {
		table = <-x.nextTable
		x.nextTable = nil
	}
	return table
}

// resizeTable makes room for so many IDs.
func (x *index) resizeTable(ids int) {
	old := x.byID
	defer old.free()
	x.byID = x.takeNextTable()
	if len(x.byID.items) != tableSize(ids) {
		x.byID.free()
		x.byID = newPage[idSlot](tableSize(ids))
	}

	slots, mask := x.byID.items, uint32(len(x.byID.items)-1)
	for _, slot := range old.items {
		if slot.number == 0 {
			continue
		}
		probe := x.home(slot.hash)
		for slots[probe].number != 0 {
			probe = (probe + 1) & mask
		}
		slots[probe] = slot
	}
}

// vacateSlot empties a slot. A search stops at an empty slot, so the entries that were probed past this one are moved back (Knuth, The
// Art of Computer Programming, section 6.4, algorithm R).
func (x *index) vacateSlot(hole uint32) {
	slots, mask := x.byID.items, uint32(len(x.byID.items)-1)
	for next := (hole + 1) & mask; slots[next].number != 0; next = (next + 1) & mask {
		probedPastHole := (next-x.home(slots[next].hash))&mask >= (next-hole)&mask
		if probedPastHole {
			slots[hole] = slots[next]
			hole = next
		}
	}
	slots[hole] = idSlot{}
	x.ids--
}

// tableSize returns the size of byID for that many IDs.
func tableSize(ids int) int {
	size := minTableSize
	for tooFull(ids, size) {
		size *= 2
	}
	return size
}

// tooFull keeps a table less than two thirds full, beyond which probing gets slow.
func tooFull(ids, size int) bool { return 3*ids >= 2*size }
