package assignor

import (
	"cmp"
	"fmt"
	"slices"
)

// Simple assigns for a share group, where a partition may have several members (KIP-932). Topics with the same subscribers
// form a pool, in which every partition gets the same number of members: the fewest that leave no member idle.
// Members keep their previous partitions as far as balance allows.
func Simple(topics []Topic, previous [][]Partition) [][]Partition {
	result := make([][]Partition, len(previous))
	var pools []*pool
	bySubscribers := map[string]*pool{}
	for _, topic := range topics {
		key := fmt.Sprint(topic.Subscribers)
		if bySubscribers[key] == nil {
			bySubscribers[key] = &pool{members: topic.Subscribers, result: result}
			pools = append(pools, bySubscribers[key])
		}
		for index := range topic.Partitions {
			bySubscribers[key].partitions = append(bySubscribers[key].partitions, Partition{topic.ID, index})
		}
	}

	for _, p := range pools {
		p.assign(previous)
	}
	return sorted(result)
}

// pool is the partitions of all topics that have the same subscribers.
type pool struct {
	partitions []Partition
	members    []int
	result     [][]Partition // By member. All pools append to the same one.

	membersPerPartition int
	holders             map[Partition][]int // The members that each of the partitions has so far.
	load                []int               // By member, how many of the partitions it has so far.
}

func (p *pool) assign(previous [][]Partition) {
	p.membersPerPartition = (len(p.members) + len(p.partitions) - 1) / len(p.partitions)
	p.load = make([]int, len(p.result))
	p.holders = make(map[Partition][]int, len(p.partitions))
	for _, partition := range p.partitions {
		p.holders[partition] = nil
	}

	places := p.membersPerPartition * len(p.partitions)
	quota, remainder := places/len(p.members), places%len(p.members)
	for _, member := range p.members {
		p.keep(member, previous[member], quota)
	}

	// Some members end up with one partition more, so those that already have one more keep it.
	for _, member := range p.members {
		if remainder == 0 {
			break
		}
		p.keep(member, previous[member], quota+1)
		if p.load[member] > quota {
			remainder--
		}
	}

	for _, partition := range p.partitions {
		for len(p.holders[partition]) < p.membersPerPartition {
			p.give(partition, p.lightestWithout(partition))
		}
	}
}

// keep gives a member those of its previous partitions that still have a place, until it has limit.
func (p *pool) keep(member int, previous []Partition, limit int) {
	for _, partition := range previous {
		holders, inPool := p.holders[partition]
		hasPlace := inPool && len(holders) < p.membersPerPartition && !slices.Contains(holders, member)
		if hasPlace && p.load[member] < limit {
			p.give(partition, member)
		}
	}
}

// lightestWithout returns the member with the least load that does not have the partition. Other pools' partitions break a tie.
func (p *pool) lightestWithout(partition Partition) int {
	best := -1
	for _, member := range p.members {
		lighter := best < 0 || cmp.Or(p.load[member]-p.load[best], len(p.result[member])-len(p.result[best])) < 0
		if lighter && !slices.Contains(p.holders[partition], member) {
			best = member
		}
	}
	return best
}

func (p *pool) give(partition Partition, member int) {
	p.holders[partition] = append(p.holders[partition], member)
	p.result[member] = append(p.result[member], partition)
	p.load[member]++
}
