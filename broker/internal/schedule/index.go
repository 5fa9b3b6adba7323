package schedule

import (
	"container/heap"
	"sort"
)

// minTableSize is the fewest slots of index.byID.
const minTableSize = 16

// index finds entries by offset, time and ID. The entries lie in one sequence, and the heap and the table hold positions in it. A Go
// map and a heap of pointers would take three times the memory.
//
// To finish an entry only changes its flags. It stays in all three until the next sweep. A pointer to an entry is good until the
// next add, sweep or free, and a position until the next sweep or free.
type index struct {
	// pages holds the count entries by rising offset. All pages but the last are full.
	pages []page
	count int32

	// byTime is a min-heap, by entry.before, of the entries that have been pending.
	byTime []int32

	// byID is a hash table with linear probing, whose size is a power of two. For each ID it has the newest entry that has taken
	// effect. A slot holds that entry's position plus one, so that 0 is an empty slot.
	byID []int32
	ids  int // It counts the slots in use.
}

func (x *index) at(i int32) *entry { return &x.pages[i/pageEntries].entries[i%pageEntries] }

// add returns the position of the new entry, whose offset must be the highest.
func (x *index) add(e entry) int32 {
	switch {
	case x.count == 0:
		x.pages = append(x.pages, page{}) // The first page grows as needed, so that a small index stays small.
	case x.count%pageEntries == 0:
		x.pages = append(x.pages, newPage())
	}

	last := &x.pages[len(x.pages)-1]
	last.entries = append(last.entries, e)
	x.count++
	return x.count - 1
}

// truncate keeps the first count entries. It leaves the heap and the table to its caller.
func (x *index) truncate(count int32) {
	pageCount := int(count+pageEntries-1) / pageEntries
	for _, p := range x.pages[pageCount:] {
		p.free()
	}
	clear(x.pages[pageCount:])
	x.pages = x.pages[:pageCount]
	x.count = count

	if pageCount > 0 {
		last := &x.pages[pageCount-1]
		last.entries = last.entries[:int(count)-(pageCount-1)*pageEntries]
	}
}

// free empties the index. It must be called before an index is dropped, because the garbage collector does not free pages.
func (x *index) free() {
	x.truncate(0)
	*x = index{}
}

// search returns the position of the first entry at offset or above, or count if there is none.
func (x *index) search(offset int64) int32 {
	return int32(sort.Search(int(x.count), func(i int) bool { return x.at(int32(i)).offset >= offset }))
}

// pendingAt returns nil unless the record at offset is pending.
func (x *index) pendingAt(offset int64) *entry {
	i := x.search(offset)
	if i == x.count || x.at(i).offset != offset || !x.at(i).is(pending) {
		return nil
	}
	return x.at(i)
}

// pendingWithID returns the pending entry with an ID, or nil. There is never more than one.
func (x *index) pendingWithID(id idHash) *entry {
	if x.ids == 0 {
		return nil
	}
	slot := *x.slotFor(id)
	if slot == 0 || !x.at(slot-1).is(pending) {
		return nil
	}
	return x.at(slot - 1)
}

// claimID enters the entry at position i under its ID. If the table has another with that ID, the later of the two stays, and the
// earlier is returned.
func (x *index) claimID(i int32) (loser *entry) {
	id := x.at(i).id
	if !id.isSet() {
		return nil
	}
	if tooFull(x.ids, len(x.byID)) {
		x.resizeTable()
	}

	slot := x.slotFor(id)
	if *slot == 0 {
		*slot = i + 1
		x.ids++
		return nil
	}
	other := *slot - 1
	*slot = max(i, other) + 1
	return x.at(min(i, other))
}

// slotFor returns the slot that has an ID, or else the empty one where it belongs.
func (x *index) slotFor(id idHash) *int32 {
	mask := uint32(len(x.byID) - 1)
	for probe := id.home(); ; probe++ {
		slot := &x.byID[probe&mask]
		if *slot == 0 || x.at(*slot-1).id == id {
			return slot
		}
	}
}

func (x *index) resizeTable() {
	old := x.byID
	x.byID = make([]int32, tableSize(x.ids))
	for _, slot := range old {
		if slot != 0 {
			*x.slotFor(x.at(slot - 1).id) = slot
		}
	}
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

// timeHeap is the index as container/heap sees it.
type timeHeap index

func (h *timeHeap) Len() int      { return len(h.byTime) }
func (h *timeHeap) Swap(i, j int) { h.byTime[i], h.byTime[j] = h.byTime[j], h.byTime[i] }
func (h *timeHeap) Push(i any)    { h.byTime = append(h.byTime, i.(int32)) }

func (h *timeHeap) Less(i, j int) bool {
	x := (*index)(h)
	return x.at(x.byTime[i]).before(x.at(x.byTime[j]))
}

func (h *timeHeap) Pop() any {
	last := h.byTime[len(h.byTime)-1]
	h.byTime = h.byTime[:len(h.byTime)-1]
	return last
}

func (x *index) enqueue(i int32) { heap.Push((*timeHeap)(x), i) }

// firstDue returns the pending entry that is due first, or nil. It drops finished entries from the top of the heap on the way.
func (x *index) firstDue() *entry {
	for len(x.byTime) > 0 {
		if e := x.at(x.byTime[0]); e.is(pending) {
			return e
		}
		heap.Pop((*timeHeap)(x))
	}
	return nil
}

// byDueTime yields the pending entries by time. A heap shows only its top, so they are taken out and put back at the end.
func (x *index) byDueTime(yield func(*entry) bool) {
	var taken []int32
	for {
		e := x.firstDue()
		if e == nil || !yield(e) {
			break
		}
		taken = append(taken, heap.Pop((*timeHeap)(x)).(int32))
	}

	for _, i := range taken {
		x.enqueue(i)
	}
}

// countDue counts the pending entries that are due by a time. Its cost grows with those, and not with the whole heap.
func (x *index) countDue(byMs int64) int { return x.countDueBelow(0, byMs) }

// countDueBelow counts in one node of the heap and its descendants.
func (x *index) countDueBelow(node int, byMs int64) int {
	if node >= len(x.byTime) {
		return 0
	}
	e := x.at(x.byTime[node])
	if e.dueMs() > byMs {
		return 0
	}

	count := x.countDueBelow(2*node+1, byMs) + x.countDueBelow(2*node+2, byMs)
	if e.is(pending) {
		count++
	}
	return count
}
