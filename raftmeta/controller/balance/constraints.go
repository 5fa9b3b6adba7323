package balance

import (
	"cmp"
	"fmt"
	"slices"
)

// meetConstraints takes every partition off the leaving brokers, gives it enough replicas and spreads it over the racks, with
// the fewest copies. The largest go first, so that the small ones can fill the gaps that they leave.
func (p *planner) meetConstraints() error {
	openRacks := map[int]bool{}
	for _, n := range p.nodes {
		if n.Role == Open {
			openRacks[n.rack] = true
		}
	}
	spreadsRacks := p.Tolerance > 0 && len(openRacks) > 1

	for _, i := range slices.Backward(p.sortedBy(bytes)) {
		it := &p.items[i]
		if it.fixed {
			continue
		}
		if !p.placeMissingReplicas(it) && !p.SkipUnplaceable {
			partition := p.partitions[i]
			return fmt.Errorf("%s-%d needs %d brokers for its replicas, and too few are running, uncordoned and have room for it; "+
				"add or start a broker first", partition.Topic, partition.Index, max(len(it.original), p.MinReplicas))
		}
		if spreadsRacks {
			p.spreadOverRacks(it, len(openRacks))
		}
	}
	return nil
}

// sortedBy returns the items' positions, from the least of a measure to the most.
func (p *planner) sortedBy(m measure) []int32 {
	order, amounts := make([]int32, len(p.items)), make([]float64, len(p.items))
	for i := range order {
		order[i], amounts[i] = int32(i), p.items[i].load[m]
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Or(cmp.Compare(amounts[a], amounts[b]), cmp.Compare(a, b)) })
	return order
}

// placeMissingReplicas replaces the replicas on leaving brokers, and adds those below MinReplicas. It reports whether all found
// a broker.
func (p *planner) placeMissingReplicas(it *item) bool {
	replace := func(from int) bool {
		to := p.bestBroker(it, from)
		if to != noBroker {
			p.place(it, from, to)
		}
		return to != noBroker
	}
	for _, from := range it.original {
		if p.nodes[from].Role == Leaving && !replace(from) {
			return false
		}
	}
	for len(it.holders) < p.MinReplicas {
		if !replace(noBroker) {
			return false
		}
	}
	return true
}

// spreadOverRacks moves the last of the replicas that share a rack, so that the leader stays.
func (p *planner) spreadOverRacks(it *item, racks int) {
	for slot := len(it.holders) - 1; slot >= 0; slot-- {
		from := it.holders[slot]
		if !p.nodes[from].takesPart() || !p.otherHolderInRack(it, from, from) || p.openRacksSpanned(it) == racks {
			continue
		}
		if to := p.bestBroker(it, from); to != noBroker && p.rackGain(it, from, to) > 0 {
			p.place(it, from, to)
		}
	}
}

func (p *planner) openRacksSpanned(it *item) (racks int) {
	for slot, b := range it.holders {
		sameRack := func(other int) bool { return p.nodes[other].Role == Open && p.nodes[other].rack == p.nodes[b].rack }
		if p.nodes[b].Role == Open && !slices.ContainsFunc(it.holders[:slot], sameRack) {
			racks++
		}
	}
	return racks
}

// otherHolderInRack reports whether a broker's rack has a replica of the item, apart from the one on except and those that leave.
func (p *planner) otherHolderInRack(it *item, broker, except int) bool {
	for _, b := range it.holders {
		if b != except && p.nodes[b].rack == p.nodes[broker].rack && p.nodes[b].Role != Leaving {
			return true
		}
	}
	return false
}

// rackGain is the change in the number of racks that the item spans when the broker to replaces the broker from. If from is
// noBroker, it is added without replacing any.
func (p *planner) rackGain(it *item, from, to int) (gain int) {
	if !p.otherHolderInRack(it, to, from) {
		gain++
	}
	if from != noBroker && !p.otherHolderInRack(it, from, from) {
		gain--
	}
	return gain
}

// bestBroker returns the broker that should take a replica from another, or noBroker if none can. It prefers the one that adds
// the most racks, then the one that leaves the loads most even, and then the one with the least of the topic.
func (p *planner) bestBroker(it *item, from int) int {
	best, bestGain, bestGrowth := noBroker, 0, 0.0
	for to := range p.nodes {
		n := &p.nodes[to]
		if n.Role != Open || slices.Contains(it.holders, to) || !n.hasRoom(it.load[bytes]) {
			continue
		}
		gain, growth := p.rackGain(it, from, to), p.growth(n, &it.load, +1)
		if best == noBroker || cmp.Or(bestGain-gain, cmp.Compare(growth, bestGrowth), it.topicGap(to, best)) < 0 {
			best, bestGain, bestGrowth = to, gain, growth
		}
	}
	return best
}

// topicGap is how many more replicas of the item's topic broker a has than broker b.
func (it *item) topicGap(a, b int) int {
	if it.topicReplicas == nil {
		return 0
	}
	return int(it.topicReplicas[a] - it.topicReplicas[b])
}
