package balance

import (
	"cmp"
	"fmt"
	"slices"
)

// Broker may be given replicas unless it is Down. A broker that holds some and is not listed counts as down.
type Broker struct {
	ID   int32
	Rack string
	Down bool
}

// Partition is where a partition is now. Its first replica is its preferred leader.
type Partition struct {
	Topic    string
	Index    int32
	Replicas []int32
	Bytes    int64
}

// Move gives a partition other replicas, or only another preferred leader.
type Move struct {
	Partition
	Target []int32
}

// Added returns the brokers that must copy the partition.
func (m Move) Added() []int32 {
	return slices.DeleteFunc(slices.Clone(m.Target), func(id int32) bool { return slices.Contains(m.Replicas, id) })
}

// Rebalance evens out the brokers, and raises partitions with fewer replicas to minReplicas.
func Rebalance(brokers []Broker, partitions []Partition, minReplicas int) ([]Move, error) {
	return newPlanner(brokers, partitions, nil).plan(minReplicas)
}

// Drain empties some brokers, and moves nothing else.
func Drain(brokers []Broker, partitions []Partition, leaving ...int32) ([]Move, error) {
	return newPlanner(brokers, partitions, append([]int32{}, leaving...)).plan(0)
}

// planner knows each broker by its position in ids, so that the solver can index slices by broker.
type planner struct {
	partitions []Partition
	ids        []int32
	positions  map[int32]int // the inverse of ids
	draining   bool

	// These are indexed by a broker's position.
	rack      []int
	available []bool // The broker may be given replicas.
	leaving   []bool // The broker must end up with none.
}

// newPlanner plans a drain if leaving is not nil, even if it is empty.
func newPlanner(brokers []Broker, partitions []Partition, leaving []int32) *planner {
	p := &planner{partitions: partitions, positions: map[int32]int{}, draining: leaving != nil}
	var racks []string
	add := func(b Broker) {
		if _, known := p.positions[b.ID]; known {
			return
		}
		if !slices.Contains(racks, b.Rack) {
			racks = append(racks, b.Rack)
		}
		leaves := slices.Contains(leaving, b.ID)
		p.positions[b.ID] = len(p.ids)
		p.ids = append(p.ids, b.ID)
		p.rack = append(p.rack, slices.Index(racks, b.Rack))
		p.available = append(p.available, !b.Down && !leaves)
		p.leaving = append(p.leaving, leaves)
	}

	for _, b := range slices.SortedFunc(slices.Values(brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) }) {
		add(b)
	}

	for _, partition := range partitions {
		for _, id := range partition.Replicas {
			add(Broker{ID: id, Down: true})
		}
	}
	return p
}

// plan places the replicas first, and then chooses each partition's preferred leader among them.
func (p *planner) plan(minReplicas int) ([]Move, error) {
	replicas := p.items()
	if err := p.meetConstraints(replicas, minReplicas); err != nil {
		return nil, err
	}
	evenOut(len(p.ids), replicas, func(i, from, to int) bool {
		return p.available[to] && p.mayMoveFrom(replicas[i], from) && p.rackGain(replicas[i].planned, from, to) >= 0
	})

	leaders := p.leaderItems(replicas)
	evenOut(len(p.ids), leaders, func(i, from, to int) bool {
		return p.available[to] && p.mayMoveFrom(leaders[i], from) && slices.Contains(replicas[i].planned, to)
	})

	var moves []Move
	for i, partition := range p.partitions {
		target := p.orderedReplicas(replicas[i], leaders[i].planned[0])
		if !slices.Equal(target, partition.Replicas) {
			moves = append(moves, Move{partition, target})
		}
	}
	return moves, nil
}

// leaderItems returns an item for each partition's preferred leader. That is at first the present one, or an available
// replica if the plan has taken the partition from the present one.
func (p *planner) leaderItems(replicas []item) []item {
	leaders := p.items()
	for i := range leaders {
		leader, holders := leaders[i].original[0], replicas[i].planned
		if !slices.Contains(holders, leader) {
			firstAvailable := slices.IndexFunc(holders, func(b int) bool { return p.available[b] })
			leader = holders[max(0, firstAvailable)]
		}
		leaders[i].original = leaders[i].original[:1]
		leaders[i].planned = []int{leader}
	}
	return leaders
}

// items returns an item for each partition's replicas, with nothing planned yet.
func (p *planner) items() []item {
	items, topics := make([]item, len(p.partitions)), map[string]int{}
	for i, partition := range p.partitions {
		if _, known := topics[partition.Topic]; !known {
			topics[partition.Topic] = len(topics)
		}
		items[i] = item{topic: topics[partition.Topic], bytes: partition.Bytes}
		for _, id := range partition.Replicas {
			items[i].original = append(items[i].original, p.positions[id])
		}
	}
	return items
}

// mayMoveFrom keeps a drain to the replicas that it has to move anyway.
func (p *planner) mayMoveFrom(it item, from int) bool {
	return !p.draining || !slices.Contains(it.original, from)
}

// rackGain is the change in the number of racks that the holders span when the broker to replaces the broker from. If from
// is noBroker, it is added without replacing any.
func (p *planner) rackGain(holders []int, from, to int) int {
	otherHolderInRackOf := func(broker int) bool {
		return slices.ContainsFunc(holders, func(b int) bool { return b != from && p.rack[b] == p.rack[broker] })
	}

	gain := 0
	if !otherHolderInRackOf(to) {
		gain++
	}
	if from != noBroker && !otherHolderInRackOf(from) {
		gain--
	}
	return gain
}

// meetConstraints takes every partition off the leaving brokers, gives it enough replicas and spreads it over the racks,
// with the fewest copies. The brokers that it picks are only a first guess, which evenOut improves.
func (p *planner) meetConstraints(items []item, minReplicas int) error {
	load := make([]int, len(p.ids))
	for _, it := range items {
		for _, b := range it.original {
			load[b]++
		}
	}

	for i := range items {
		it := &items[i]
		it.planned = slices.DeleteFunc(slices.Clone(it.original), func(b int) bool { return p.leaving[b] })
		for want := max(len(it.original), minReplicas); len(it.planned) < want; {
			to := p.bestBroker(it.planned, noBroker, load)
			if to == noBroker {
				return fmt.Errorf("%s-%d needs %d brokers for its replicas, and would have only %d",
					p.partitions[i].Topic, p.partitions[i].Index, want, len(it.planned))
			}
			it.planned = append(it.planned, to)
			load[to]++
		}

		// Of the replicas that share a rack, the last ones move, so that the leader stays.
		for slot := len(it.planned) - 1; slot >= 0 && !p.draining; slot-- {
			from := it.planned[slot]
			to := p.bestBroker(it.planned, from, load)
			if to != noBroker && p.rackGain(it.planned, from, to) > 0 {
				it.planned[slot] = to
				load[from]--
				load[to]++
			}
		}
	}
	return nil
}

// bestBroker returns the broker that should take a replica from another, or noBroker if none can. It prefers the one that adds
// the most racks, and then the one with the least load.
func (p *planner) bestBroker(holders []int, from int, load []int) int {
	best, bestGain := noBroker, 0
	for to, available := range p.available {
		if !available || slices.Contains(holders, to) {
			continue
		}
		gain := p.rackGain(holders, from, to)
		if best == noBroker || cmp.Or(bestGain-gain, load[to]-load[best]) < 0 {
			best, bestGain = to, gain
		}
	}
	return best
}

// orderedReplicas puts the leader first, and then the other replicas that stay, in their old order.
func (p *planner) orderedReplicas(it item, leader int) []int32 {
	target := []int32{p.ids[leader]}
	for _, b := range slices.Concat(it.original, it.planned) {
		if slices.Contains(it.planned, b) && !slices.Contains(target, p.ids[b]) {
			target = append(target, p.ids[b])
		}
	}
	return target
}
