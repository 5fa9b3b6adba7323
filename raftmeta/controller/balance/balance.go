// Package balance plans where replicas and leaders go. It does no I/O, and equal inputs give equal plans.
//
// A plan meets these aims, each as far as the ones before it allow:
//  1. Each partition spans as many racks as it can.
//  2. Brokers hold equal numbers of replicas: the sum of their squares is the least possible.
//  3. The fewest replicas are copied.
//  4. Brokers lead equal numbers of partitions, with the fewest changes of leader.
//
// Among equal choices it prefers those that spread each topic, and then small partitions.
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

// planner numbers the brokers from 0.
type planner struct {
	partitions []Partition
	ids        []int32
	number     map[int32]int
	rack       []int
	open       []bool // may be given replicas
	leaving    []bool
	draining   bool
}

func newPlanner(brokers []Broker, partitions []Partition, leaving []int32) *planner {
	p := &planner{partitions: partitions, number: map[int32]int{}, draining: leaving != nil}
	var racks []string
	add := func(b Broker) {
		if _, known := p.number[b.ID]; known {
			return
		}
		if !slices.Contains(racks, b.Rack) {
			racks = append(racks, b.Rack)
		}
		leaves := slices.Contains(leaving, b.ID)
		p.number[b.ID] = len(p.ids)
		p.ids, p.rack = append(p.ids, b.ID), append(p.rack, slices.Index(racks, b.Rack))
		p.open, p.leaving = append(p.open, !b.Down && !leaves), append(p.leaving, leaves)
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

func (p *planner) plan(minReplicas int) ([]Move, error) {
	replicas := p.items()
	if err := p.repair(replicas, minReplicas); err != nil {
		return nil, err
	}
	level(len(p.ids), replicas, func(i, from, to int) bool {
		return p.open[to] && p.movable(replicas[i], from) && p.rackGain(replicas[i].now, from, to) >= 0
	})
	leaders := p.items()
	for i := range leaders {
		first, holders := leaders[i].was[0], replicas[i].now
		if !slices.Contains(holders, first) {
			first = holders[max(0, slices.IndexFunc(holders, func(b int) bool { return p.open[b] }))]
		}
		leaders[i].was, leaders[i].now = leaders[i].was[:1], []int{first}
	}
	level(len(p.ids), leaders, func(i, from, to int) bool {
		return p.open[to] && p.movable(leaders[i], from) && slices.Contains(replicas[i].now, to)
	})
	var moves []Move
	for i, partition := range p.partitions {
		if target := p.ordered(replicas[i], leaders[i].now[0]); !slices.Equal(target, partition.Replicas) {
			moves = append(moves, Move{partition, target})
		}
	}
	return moves, nil
}

func (p *planner) items() []item {
	items, topics := make([]item, len(p.partitions)), map[string]int{}
	for i, partition := range p.partitions {
		if _, known := topics[partition.Topic]; !known {
			topics[partition.Topic] = len(topics)
		}
		items[i] = item{topic: topics[partition.Topic], bytes: partition.Bytes}
		for _, id := range partition.Replicas {
			items[i].was = append(items[i].was, p.number[id])
		}
	}
	return items
}

// movable keeps a drain to the replicas that it has to move anyway.
func (p *planner) movable(it item, from int) bool {
	return !p.draining || !slices.Contains(it.was, from)
}

// rackGain is the change in the number of racks that holders span when to replaces from, which may be nobody.
func (p *planner) rackGain(holders []int, from, to int) int {
	opens, closes := 1, min(from+1, 1)
	for _, b := range holders {
		if b != from && p.rack[b] == p.rack[to] {
			opens = 0
		}
		if b != from && from != nobody && p.rack[b] == p.rack[from] {
			closes = 0
		}
	}
	return opens - closes
}

// repair makes every partition acceptable with the fewest copies. Which brokers they go to is only a first guess.
func (p *planner) repair(items []item, minReplicas int) error {
	load := make([]int, len(p.ids))
	for _, it := range items {
		for _, b := range it.was {
			load[b]++
		}
	}
	for i := range items {
		it := &items[i]
		it.now = slices.DeleteFunc(slices.Clone(it.was), func(b int) bool { return p.leaving[b] })
		for want := max(len(it.was), minReplicas); len(it.now) < want; {
			to := p.bestHome(it.now, nobody, load)
			if to == nobody {
				return fmt.Errorf("%s-%d needs %d brokers for its replicas, and would have only %d", p.partitions[i].Topic, p.partitions[i].Index, want, len(it.now))
			}
			it.now = append(it.now, to)
			load[to]++
		}
		// From the back, so that the leader stays.
		for slot := len(it.now) - 1; slot >= 0 && !p.draining; slot-- {
			from := it.now[slot]
			if to := p.bestHome(it.now, from, load); to != nobody && p.rackGain(it.now, from, to) > 0 {
				it.now[slot] = to
				load[from]--
				load[to]++
			}
		}
	}
	return nil
}

func (p *planner) bestHome(holders []int, from int, load []int) int {
	best := nobody
	for to, open := range p.open {
		if open && !slices.Contains(holders, to) &&
			(best == nobody || cmp.Or(p.rackGain(holders, from, best)-p.rackGain(holders, from, to), load[to]-load[best]) < 0) {
			best = to
		}
	}
	return best
}

// ordered puts the leader first, and then the other replicas that stay, in their old order.
func (p *planner) ordered(it item, leader int) []int32 {
	target := []int32{p.ids[leader]}
	for _, b := range slices.Concat(it.was, it.now) {
		if slices.Contains(it.now, b) && !slices.Contains(target, p.ids[b]) {
			target = append(target, p.ids[b])
		}
	}
	return target
}
