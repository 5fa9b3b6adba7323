package schedule

import (
	"container/heap"
	"sort"
)

// index finds entries by offset, time and ID. The entries lie in one sequence, and the heap and the table hold positions in it. A Go
// map and a heap of pointers would take three times the memory.
//
// To finish an entry only changes its flags. It stays in all three until the next sweep. A pointer to an entry is good until the
// next add, sweep or free, and a position until the next sweep or free.
type index struct {
	// pages holds the count entries by rising offset. All pages but the last are full.
	pages []page[entry]
	count int32

	// byTime is a min-heap, by entry.before, of the entries that have been pending. It is empty until something first asks for
	// it, because to build it once after a replay is far quicker than to keep it in order throughout.
	byTime    []int32
	heapBuilt bool

	// byID is a hash table with linear probing, whose size is a power of two. For each ID it has the newest entry that has taken
	// effect.
	byID page[idSlot]
	ids  int // It counts the slots in use.
	// nextTable is nil unless memory for a table of twice the size is being mapped, and then yields it.
	nextTable chan page[idSlot]
	// expectedIDs is set while a log is loaded, so that the table need not grow step by step.
	expectedIDs int
	// prefetched is never read. It keeps the compiler from dropping the loads of prefetchSlots.
	prefetched int32
}

func (x *index) at(i int32) *entry {
	return &x.pages[uint32(i)/pageEntries].items[uint32(i)%pageEntries]
}

// add returns the position of the new entry, whose offset must be the highest.
func (x *index) add(e *entry) int32 {
	switch {
	case x.count == 0:
		x.pages = append(x.pages, page[entry]{}) // The first page grows as needed, so that a small index stays small.
	case x.count%pageEntries == 0:
		next := newPage[entry](pageEntries)
		next.items = next.items[:0]
		x.pages = append(x.pages, next)
	}

	last := &x.pages[len(x.pages)-1]
	last.items = append(last.items, *e)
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
		last.items = last.items[:int(count)-(pageCount-1)*pageEntries]
	}
}

// free empties the index. It must be called before an index is dropped, because the garbage collector does not free pages.
func (x *index) free() {
	x.truncate(0)
	x.byID.free()
	x.takeNextTable().free()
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

// enqueue is for an entry that has become pending.
func (x *index) enqueue(i int32) {
	if x.heapBuilt {
		// heap.Push would allocate for each position.
		x.byTime = append(x.byTime, i)
		heap.Fix((*timeHeap)(x), len(x.byTime)-1)
	}
}

func (x *index) maybeBuildHeap() {
	if x.heapBuilt {
		return
	}
	x.heapBuilt = true
	x.byTime = make([]int32, 0, x.count+x.count/8)
	for i := range x.count {
		if x.at(i).is(pending) {
			x.byTime = append(x.byTime, i)
		}
	}
	for node := len(x.byTime)/2 - 1; node >= 0; node-- {
		x.siftDown(node)
	}
}

// siftDown is the step of heap.Init, which through its interface would take a tenth of a new leader's time.
func (x *index) siftDown(node int) {
	nodes, sinking := x.byTime, x.byTime[node]
	e := x.at(sinking)
	for child := 2*node + 1; child < len(nodes); child = 2*node + 1 {
		first := x.at(nodes[child])
		if child+1 < len(nodes) {
			if right := x.at(nodes[child+1]); right.before(first) {
				child, first = child+1, right
			}
		}
		if !first.before(e) {
			break
		}
		nodes[node], node = nodes[child], child
	}
	nodes[node] = sinking
}

// postponement is a later time for a pending entry.
type postponement struct {
	*entry
	untilMs int64
}

// postpone gives entries new times. An entry does not know its node, so the heap is emptied up to the last of them, and filled again.
// That is cheap for entries that have just been due, which are at the top.
func (x *index) postpone(changes []postponement) {
	var taken []int32
	for _, change := range changes {
		for len(x.byTime) > 0 && !change.before(x.at(x.byTime[0])) {
			taken = append(taken, heap.Pop((*timeHeap)(x)).(int32))
		}
	}

	for _, change := range changes {
		change.setDue(change.untilMs)
	}
	for _, i := range taken {
		if x.at(i).is(pending) {
			x.enqueue(i)
		}
	}
}

// firstDue returns the pending entry that is due first, or nil. It drops finished entries from the top of the heap on the way.
func (x *index) firstDue() *entry {
	x.maybeBuildHeap()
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
func (x *index) countDue(byMs int64) (count int) {
	x.walkHeap(func(e *entry) bool {
		if e.dueMs() <= byMs && e.is(pending) {
			count++
		}
		return e.dueMs() <= byMs
	})
	return count
}

// walkHeap shows visit the entries of the heap, finished ones too, in no useful order. If visit returns false for one, it may be
// spared any that come after that one in time.
func (x *index) walkHeap(visit func(*entry) bool) {
	x.maybeBuildHeap()
	x.walkBelow(0, visit)
}

func (x *index) walkBelow(node int, visit func(*entry) bool) {
	if node < len(x.byTime) && visit(x.at(x.byTime[node])) {
		x.walkBelow(2*node+1, visit)
		x.walkBelow(2*node+2, visit)
	}
}
