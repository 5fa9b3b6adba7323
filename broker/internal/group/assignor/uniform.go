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
	u.place(u.keep(previous))
	for u.level() {
	}
	result := make([][]Partition, len(previous))
	for member, slots := range u.held {
		for _, s := range slots {
			result[member] = append(result[member], Partition{topics[s.topic].ID, s.index})
		}
	}
	return sorted(result)
}

type slot struct {
	topic int
	index int32
}

type uniform struct {
	topics []Topic
	held   [][]slot // by member
}

func (u *uniform) subscribes(member, topic int) bool {
	_, ok := slices.BinarySearch(u.topics[topic].Subscribers, member)
	return ok
}

// keep gives members what they may still have, and returns what is taken, by topic and index.
func (u *uniform) keep(previous [][]Partition) [][]bool {
	taken := make([][]bool, len(u.topics))
	byID := make(map[[16]byte]int, len(u.topics))
	for i, topic := range u.topics {
		byID[topic.ID], taken[i] = i, make([]bool, topic.Partitions)
	}
	for member, partitions := range previous {
		for _, p := range partitions {
			topic, ok := byID[p.Topic]
			if ok && p.Index >= 0 && int(p.Index) < len(taken[topic]) && !taken[topic][p.Index] && u.subscribes(member, topic) {
				taken[topic][p.Index] = true
				u.held[member] = append(u.held[member], slot{topic, p.Index})
			}
		}
	}
	return taken
}

// place hands each free partition to its lightest subscriber, starting with the topics that offer the
// least choice.
func (u *uniform) place(taken [][]bool) {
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

// level moves partitions off the heaviest members until each in turn is stuck, and reports whether any
// moved. Every move lowers the sum of the squared counts, so repeating it ends.
func (u *uniform) level() (moved bool) {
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
		if u.give(donor) {
			moved = true
		} else {
			stuck[donor] = true
		}
	}
}

// give moves one of the donor's partitions to the lightest member that can take it with gain.
func (u *uniform) give(donor int) bool {
	slots := u.held[donor]
	taker, at, below := -1, -1, len(slots)-1
	for member := range u.held {
		if len(u.held[member]) >= below {
			continue
		}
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
