package schedule

import (
	"container/heap"
	"math/bits"
	"slices"
)

// sweep drops finished entries, and moves the others together.
//
// Deliveries wait meanwhile, so the heap and the table are patched in place. To build them anew would miss the CPU's cache for every
// entry. BenchmarkSweepOfAMillion measures the pause.
func (x *index) sweep() {
	kept := x.entriesToKeep()

	// The heap and the table compare entries as they remove one, so this comes before the entries move.
	x.removeFromHeap(kept)
	x.removeFromTable(kept)
	x.moveTogether(kept)

	if cap(x.byTime) > 2*len(x.byTime) {
		x.byTime = slices.Clone(x.byTime)
	}
	if len(x.byID.items) > 2*tableSize(x.ids) {
		x.resizeTable(x.ids)
	}
}

// entriesToKeep returns the pending entries, and all from the first undecided one on. A finished entry among those may have the
// undecided one's ID, and must still win over it when the transaction commits.
func (x *index) entriesToKeep() entrySet {
	set := make(entrySet, (x.count+31)/32)
	var count int32
	afterUndecided := false
	for i := range x.count {
		word := &set[i/32]
		if i%32 == 0 {
			word.before = count
		}

		e := x.at(i)
		afterUndecided = afterUndecided || e.is(undecided)
		if afterUndecided || e.is(pending) {
			word.bits |= 1 << (i % 32)
			count++
		}
	}
	return set
}

// removeFromHeap looks at a node again after a removal, since that puts another entry there.
func (x *index) removeFromHeap(kept entrySet) {
	for node := len(x.byTime) - 1; node >= 0; node-- {
		for node < len(x.byTime) && !kept.has(x.byTime[node]) {
			heap.Remove((*timeHeap)(x), node)
		}
	}
}

// removeFromTable looks at a slot again after a removal, since that may put another entry there.
func (x *index) removeFromTable(kept entrySet) {
	slots := x.byID.items
	for slot := range slots {
		for slots[slot].number != 0 && !kept.has(slots[slot].number-1) {
			x.vacateSlot(uint32(slot))
		}
	}
}

// moveTogether closes the gaps between the kept entries, and gives the heap and the table their new positions.
func (x *index) moveTogether(kept entrySet) {
	for node, i := range x.byTime {
		x.byTime[node] = kept.countBelow(i)
	}
	for n, slot := range x.byID.items {
		if slot.number != 0 {
			x.byID.items[n].number = kept.countBelow(slot.number-1) + 1
		}
	}

	var count int32
	for i := range x.count {
		if kept.has(i) {
			*x.at(count) = *x.at(i)
			count++
		}
	}
	x.truncate(count)
}

// entrySet is a set of positions in an index, with a bit for each. Every word also counts the bits that are set in the words before
// it, so countBelow takes constant time.
type entrySet []struct {
	bits   uint32
	before int32
}

func (s entrySet) has(i int32) bool { return s[i/32].bits>>(i%32)&1 != 0 }

// countBelow returns how many members are below i. For a kept entry, that is its position after the sweep.
func (s entrySet) countBelow(i int32) int32 {
	word := s[i/32]
	lowerBits := word.bits & (1<<(i%32) - 1)
	return word.before + int32(bits.OnesCount32(lowerBits))
}
