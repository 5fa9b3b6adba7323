package assignor

import (
	"cmp"
	"fmt"
	"slices"
)

// Simple assigns for a share group, where a partition may have several members. Topics with the same subscribers
// form a pool, in which every partition gets the same number of members: the fewest that leave no member idle.
// Members keep their previous partitions as far as balance allows.
func Simple(topics []Topic, previous [][]Partition) [][]Partition {
	type pool struct {
		subscribers []int
		partitions  []Partition
	}
	var pools []*pool
	bySubscribers := map[string]*pool{}
	for _, t := range topics {
		key := fmt.Sprint(t.Subscribers)
		if bySubscribers[key] == nil {
			bySubscribers[key] = &pool{subscribers: t.Subscribers}
			pools = append(pools, bySubscribers[key])
		}
		for index := range t.Partitions {
			bySubscribers[key].partitions = append(bySubscribers[key].partitions, Partition{t.ID, index})
		}
	}
	result := make([][]Partition, len(previous))
	for _, p := range pools {
		sharePool(p.partitions, p.subscribers, previous, result)
	}
	return sorted(result)
}

func sharePool(partitions []Partition, members []int, previous, result [][]Partition) {
	sharing := (len(members) + len(partitions) - 1) / len(partitions)
	places := sharing * len(partitions)
	quota, remainder := places/len(members), places%len(members)
	holders := make(map[Partition][]int, len(partitions))
	for _, p := range partitions {
		holders[p] = nil
	}
	load := make([]int, len(result))
	give := func(p Partition, member int) {
		holders[p], result[member] = append(holders[p], member), append(result[member], p)
		load[member]++
	}
	keep := func(member, limit int) {
		for _, p := range previous[member] {
			if held, ok := holders[p]; ok && load[member] < limit && len(held) < sharing && !slices.Contains(held, member) {
				give(p, member)
			}
		}
	}
	for _, m := range members {
		keep(m, quota)
	}
	// Some members end up with one partition more, so those that already have one more keep it.
	for _, m := range members {
		if remainder == 0 {
			break
		}
		keep(m, quota+1)
		if load[m] > quota {
			remainder--
		}
	}
	for _, p := range partitions {
		for len(holders[p]) < sharing {
			best := -1
			for _, m := range members {
				lighter := best < 0 || cmp.Or(load[m]-load[best], len(result[m])-len(result[best])) < 0
				if lighter && !slices.Contains(holders[p], m) {
					best = m
				}
			}
			give(p, best)
		}
	}
}
