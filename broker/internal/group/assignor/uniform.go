package assignor

import (
	"cmp"
	"container/heap"
	"slices"
)

// Uniform evens out the members' partition counts and otherwise leaves partitions where they were. In the
// result no partition could go to a subscriber that has two fewer than its owner. When all members
// subscribe alike, counts differ by at most one and the fewest possible partitions move.
func Uniform(topics []Topic, previous [][]Partition) [][]Partition {
	u := uniform{topics: topics, held: make([][]slot, len(previous))}
	taken := u.keepPrevious(previous)
	u.assignFree(taken)
	for u.balance() {
		// A move can give a member that was stuck a new chance, so this repeats until nothing moves.
	}

	result := make([][]Partition, len(previous))
	for member, slots := range u.held {
		for _, s := range slots {
			result[member] = append(result[member], Partition{topics[s.topic].ID, s.index})
		}
	}
	return sorted(result)
}

// slot is a partition, whose topic is an index into uniform.topics.
type slot struct {
	topic int
	index int32
}

// uniform is an assignment being worked out.
type uniform struct {
	topics []Topic
	held   [][]slot // By member, the partitions that it has so far.
}

func (u *uniform) subscribes(member, topic int) bool {
	_, ok := slices.BinarySearch(u.topics[topic].Subscribers, member)
	return ok
}

// keepPrevious gives members what they may still have, and returns what is taken, by topic and index.
func (u *uniform) keepPrevious(previous [][]Partition) [][]bool {
	taken := make([][]bool, len(u.topics))
	byID := make(map[[16]byte]int, len(u.topics))
	for i, topic := range u.topics {
		byID[topic.ID], taken[i] = i, make([]bool, topic.Partitions)
	}

	for member, partitions := range previous {
		for _, partition := range partitions {
			topic, ok := byID[partition.Topic]
			exists := ok && partition.Index >= 0 && int(partition.Index) < len(taken[topic])
			if exists && !taken[topic][partition.Index] && u.subscribes(member, topic) {
				taken[topic][partition.Index] = true
				u.held[member] = append(u.held[member], slot{topic, partition.Index})
			}
		}
	}
	return taken
}

// assignFree hands each free partition to its lightest subscriber, starting with the topics that offer the
// least choice.
func (u *uniform) assignFree(taken [][]bool) {
	order := make([]int, len(u.topics))
	for i := range order {
		order[i] = i
	}

	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(len(u.topics[a].Subscribers), len(u.topics[b].Subscribers))
	})
	for _, topic := range order {
		if !slices.Contains(taken[topic], false) {
			continue
		}
		lightest := &byLoad{u, slices.Clone(u.topics[topic].Subscribers)}
		heap.Init(lightest)
		for index, isTaken := range taken[topic] {
			if !isTaken {
				member := lightest.members[0]
				u.held[member] = append(u.held[member], slot{topic, int32(index)})
				heap.Fix(lightest, 0)
			}
		}
	}
}

// balance moves partitions off the heaviest members until each in turn is stuck, and reports whether any
// moved. Every move lowers the sum of the squared counts, so repeating it ends.
func (u *uniform) balance() (moved bool) {
	stuck := make([]bool, len(u.held))
	for {
		donor, least := -1, -1
		for member, slots := range u.held {
			if !stuck[member] && (donor < 0 || len(slots) >= len(u.held[donor])) {
				donor = member
			}
			if least < 0 || len(slots) < least {
				least = len(slots)
			}
		}
		if donor < 0 || len(u.held[donor])-least < 2 {
			return moved
		}
		if u.moveOne(donor) {
			moved = true
		} else {
			stuck[donor] = true
		}
	}
}

// moveOne moves one of the donor's partitions to the lightest member that subscribes to it and has at least two fewer. It reports
// whether there was one.
func (u *uniform) moveOne(donor int) bool {
	slots := u.held[donor]
	taker, at := -1, -1
	below := len(slots) - 1 // A member must have fewer partitions than this to be a better taker.
	for member := range u.held {
		if len(u.held[member]) >= below {
			continue
		}
		// The partitions of a topic tend to lie together, so remembering the last refused topic saves most searches.
		for i, refused := len(slots)-1, -1; i >= 0; i-- {
			if slots[i].topic != refused && u.subscribes(member, slots[i].topic) {
				taker, at, below = member, i, len(u.held[member])
				break
			}
			refused = slots[i].topic
		}
	}

	if taker < 0 {
		return false
	}

	u.held[taker] = append(u.held[taker], slots[at])
	u.held[donor] = slices.Delete(slots, at, at+1)
	return true
}

// byLoad is a heap of fixed size, with the lightest member first.
type byLoad struct {
	*uniform
	members []int
}

func (h *byLoad) Len() int      { return len(h.members) }
func (h *byLoad) Swap(i, j int) { h.members[i], h.members[j] = h.members[j], h.members[i] }
func (h *byLoad) Push(any)      { panic("assignor: push on a heap of fixed size") }
func (h *byLoad) Pop() any      { panic("assignor: pop on a heap of fixed size") }

func (h *byLoad) Less(i, j int) bool {
	a, b := h.members[i], h.members[j]
	return cmp.Or(cmp.Compare(len(h.held[a]), len(h.held[b])), cmp.Compare(a, b)) < 0
}
