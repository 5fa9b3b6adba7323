package schedule

import (
	"container/heap"
	"math/bits"
	"slices"
)

// sweep drops the finished entries, but not those after an undecided one: they
// may yet have to replace it. Deliveries wait meanwhile, so the heap and the table
// are patched. Building them anew would miss the CPU's cache for every entry.
func (x *index) sweep() {
	kept := x.survivors()
	for node := len(x.byTime) - 1; node >= 0; node-- {
		for node < len(x.byTime) && !kept.has(x.byTime[node]) {
			heap.Remove((*queue)(x), node)
		}
	}
	for slot := range x.byID {
		for x.byID[slot] != 0 && !kept.has(x.byID[slot]-1) {
			x.vacate(uint32(slot))
		}
	}

	for node, i := range x.byTime {
		x.byTime[node] = kept.below(i)
	}
	for slot, held := range x.byID {
		if held != 0 {
			x.byID[slot] = kept.below(held-1) + 1
		}
	}
	var n int32
	for i := range x.n {
		if kept.has(i) {
			*x.at(n) = *x.at(i)
			n++
		}
	}

	if x.shrink(n); cap(x.byTime) > 2*len(x.byTime) {
		x.byTime = slices.Clone(x.byTime)
	}
	if len(x.byID) > 2*tableSize(x.ids) {
		x.resizeTable()
	}
}

// entrySet has a bit for each entry, in words that count the bits before them.
type entrySet []struct {
	bits   uint32
	before int32
}

func (s entrySet) has(i int32) bool { return s[i/32].bits>>(i%32)&1 != 0 }

func (s entrySet) below(i int32) int32 {
	return s[i/32].before + int32(bits.OnesCount32(s[i/32].bits&(1<<(i%32)-1)))
}

func (x *index) survivors() entrySet {
	set, keepAll := make(entrySet, (x.n+31)/32), false
	var count int32
	for i := range x.n {
		if i%32 == 0 {
			set[i/32].before = count
		}
		e := x.at(i)
		if keepAll = keepAll || e.is(undecided); keepAll || e.is(pending) {
			set[i/32].bits |= 1 << (i % 32)
			count++
		}
	}
	return set
}

// vacate empties a slot of byID, and moves back the entries that were probed past it.
func (x *index) vacate(hole uint32) {
	mask := uint32(len(x.byID) - 1)
	for next := (hole + 1) & mask; x.byID[next] != 0; next = (next + 1) & mask {
		if home := x.at(x.byID[next] - 1).id.home(); (next-home)&mask >= (next-hole)&mask {
			x.byID[hole], hole = x.byID[next], next
		}
	}
	x.byID[hole] = 0
	x.ids--
}
