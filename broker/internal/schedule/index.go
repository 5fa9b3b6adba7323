package schedule

import (
	"container/heap"
	"encoding/binary"
	"sort"
)

const pageEntries = 4096

// index finds entries by offset, time and ID. A map and a heap of pointers would
// take three times the memory. Finished entries stay in all three until sweep.
type index struct {
	pages  [][]entry // by rising offset; pages spare a large index the copying when it grows
	n      int32
	byTime []int32 // a heap
	// byID is an open-addressed table of the newest decided entry with each ID, plus one.
	byID []int32
	ids  int
}

func (x *index) at(i int32) *entry { return &x.pages[i/pageEntries][i%pageEntries] }

func (x *index) add(e entry) int32 {
	if x.n%pageEntries == 0 {
		x.pages = append(x.pages, make([]entry, 0, min(x.n, pageEntries)))
	}
	last := &x.pages[len(x.pages)-1]
	*last = append(*last, e)
	x.n++
	return x.n - 1
}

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

// claimID enters i under its ID, and returns the older of it and the entry that
// was there, or nil.
func (x *index) claimID(i int32) (replaced *entry) {
	id := x.at(i).id
	if id == (idHash{}) {
		return nil
	}
	if 2*x.ids >= len(x.byID) {
		old := x.byID
		x.byID = make([]int32, max(16, 2*len(old)))
		for _, held := range old {
			if held != 0 {
				*x.slot(x.at(held - 1).id) = held
			}
		}
	}
	slot := x.slot(id)
	other := *slot - 1
	if *slot = max(i, other) + 1; other < 0 {
		x.ids++
		return nil
	}
	return x.at(min(i, other))
}

func (x *index) slot(id idHash) *int32 {
	for n := binary.LittleEndian.Uint32(id[:]); ; n++ {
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

// sweep drops the finished entries, but not those after an undecided one: they
// may yet have to replace it.
func (x *index) sweep() {
	var kept int32
	waiting, ids, keepAll := 0, 0, false
	for i := range x.n {
		e := x.at(i)
		if keepAll = keepAll || e.is(undecided); !keepAll && !e.is(pending) {
			continue
		}
		if e.is(pending) {
			waiting++
		}
		if e.id != (idHash{}) {
			ids++
		}
		*x.at(kept) = *e
		kept++
	}
	pages := int(kept+pageEntries-1) / pageEntries
	clear(x.pages[pages:])
	if x.pages, x.n = x.pages[:pages], kept; pages > 0 {
		x.pages[pages-1] = x.pages[pages-1][:int(kept)-(pages-1)*pageEntries]
	}
	size := 16
	for size <= 2*ids {
		size *= 2
	}
	x.byTime, x.byID, x.ids = make([]int32, 0, waiting), make([]int32, size), 0
	for i := range x.n {
		if !x.at(i).is(undecided) {
			x.claimID(i)
		}
		if x.at(i).is(pending) {
			x.byTime = append(x.byTime, i)
		}
	}
	heap.Init((*queue)(x))
}
