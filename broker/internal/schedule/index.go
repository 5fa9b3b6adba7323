package schedule

import (
	"container/heap"
	"sort"
)

// index finds entries by offset, time and ID. A map and a heap of pointers would
// take three times the memory. Finished entries stay in all three until sweep.
// A pointer to an entry is good until the next add, sweep or free.
type index struct {
	pages  []page // by rising offset
	n      int32
	byTime []int32 // a heap
	// byID is an open-addressed table of the newest decided entry with each ID, plus one.
	byID []int32
	ids  int
}

func (x *index) at(i int32) *entry { return &x.pages[i/pageEntries].entries[i%pageEntries] }

func (x *index) add(e entry) int32 {
	if x.n == 0 {
		x.pages = append(x.pages, page{}) // it grows as needed, so a small index stays small
	} else if x.n%pageEntries == 0 {
		x.pages = append(x.pages, newPage())
	}
	last := &x.pages[len(x.pages)-1]
	last.entries = append(last.entries, e)
	x.n++
	return x.n - 1
}

// shrink keeps the first n entries.
func (x *index) shrink(n int32) {
	pages := int(n+pageEntries-1) / pageEntries
	for _, p := range x.pages[pages:] {
		p.free()
	}
	clear(x.pages[pages:])
	if x.pages, x.n = x.pages[:pages], n; pages > 0 {
		last := &x.pages[pages-1]
		last.entries = last.entries[:int(n)-(pages-1)*pageEntries]
	}
}

// free must come before an index is dropped. It leaves it empty.
func (x *index) free() {
	x.shrink(0)
	*x = index{}
}

// tableSize is the size of byID for that many IDs.
func tableSize(ids int) (size int) {
	for size = 16; crowded(ids, size); {
		size *= 2
	}
	return size
}

func crowded(ids, size int) bool { return 3*ids >= 2*size }

// search returns the first entry at offset or above, or x.n.
func (x *index) search(offset int64) int32 {
	return int32(sort.Search(int(x.n), func(i int) bool { return x.at(int32(i)).offset >= offset }))
}

// pendingAt returns nil unless the record at offset is pending.
func (x *index) pendingAt(offset int64) *entry {
	if i := x.search(offset); i < x.n && x.at(i).offset == offset && x.at(i).is(pending) {
		return x.at(i)
	}
	return nil
}

// pendingWith returns the pending entry with an ID, or nil.
func (x *index) pendingWith(id idHash) *entry {
	if x.ids == 0 {
		return nil
	}
	if held := *x.slot(id); held != 0 && x.at(held-1).is(pending) {
		return x.at(held - 1)
	}
	return nil
}

// claimID enters i under its ID, and returns the older of it and the entry that
// was there, or nil.
func (x *index) claimID(i int32) (replaced *entry) {
	id := x.at(i).id
	if id == (idHash{}) {
		return nil
	}
	if crowded(x.ids, len(x.byID)) {
		x.resizeTable()
	}
	slot := x.slot(id)
	other := *slot - 1
	if *slot = max(i, other) + 1; other < 0 {
		x.ids++
		return nil
	}
	return x.at(min(i, other))
}

func (x *index) resizeTable() {
	old := x.byID
	x.byID = make([]int32, tableSize(x.ids))
	for _, held := range old {
		if held != 0 {
			*x.slot(x.at(held - 1).id) = held
		}
	}
}

func (x *index) slot(id idHash) *int32 {
	for n := id.home(); ; n++ {
		if slot := &x.byID[n&uint32(len(x.byID)-1)]; *slot == 0 || x.at(*slot-1).id == id {
			return slot
		}
	}
}

// queue is the index as container/heap sees it.
type queue index

func (q *queue) Len() int      { return len(q.byTime) }
func (q *queue) Swap(i, j int) { q.byTime[i], q.byTime[j] = q.byTime[j], q.byTime[i] }
func (q *queue) Push(i any)    { q.byTime = append(q.byTime, i.(int32)) }

func (q *queue) Less(i, j int) bool {
	return (*index)(q).at(q.byTime[i]).before((*index)(q).at(q.byTime[j]))
}

func (q *queue) Pop() any {
	last := q.byTime[len(q.byTime)-1]
	q.byTime = q.byTime[:len(q.byTime)-1]
	return last
}

func (x *index) enqueue(i int32) { heap.Push((*queue)(x), i) }

// first returns the pending entry that is due first, or nil.
func (x *index) first() *entry {
	for len(x.byTime) > 0 {
		if e := x.at(x.byTime[0]); e.is(pending) {
			return e
		}
		heap.Pop((*queue)(x))
	}
	return nil
}

// inOrder yields the pending entries by time.
func (x *index) inOrder(yield func(*entry) bool) {
	var taken []int32
	for e := x.first(); e != nil && yield(e); e = x.first() {
		taken = append(taken, heap.Pop((*queue)(x)).(int32))
	}
	for _, i := range taken {
		x.enqueue(i)
	}
}

// countDue counts the pending entries that are due by ms, from one node of the heap down.
func (x *index) countDue(ms int64, node int) (n int) {
	if node >= len(x.byTime) || x.at(x.byTime[node]).dueMs() > ms {
		return 0
	}
	if x.at(x.byTime[node]).is(pending) {
		n = 1
	}
	return n + x.countDue(ms, 2*node+1) + x.countDue(ms, 2*node+2)
}
