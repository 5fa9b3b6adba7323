package balance

import (
	"cmp"
	"slices"
)

// Role is what a plan may do with a broker.
type Role int8

// A broker that holds replicas and is not listed is Untouched.
const (
	Open      Role = iota // It may gain and lose replicas.
	Closed                // It may only lose some, for instance because its disk is full.
	Untouched             // It keeps what it has, and gains nothing.
	Leaving               // It must end up with none.
)

// Broker is a place for replicas.
type Broker struct {
	ID   int32
	Rack string
	Role Role
	// Capacity is how many bytes of logs its disk could hold in all, or 0 if that is not known.
	Capacity int64
}

// Partition is where a partition is now, and what it costs.
type Partition struct {
	Topic    string
	Index    int32
	Replicas []int32 // The first is the preferred leader.
	Fixed    bool    // It counts as load, and must not be changed.

	Bytes int64
	// WriteRate and ReadRate are bytes a second from producers and to consumers.
	WriteRate, ReadRate float64
}

// Options say what a plan is to achieve, beside emptying the brokers that are Leaving.
type Options struct {
	// Tolerance is how far apart two brokers' bytes may be, as a fraction of the mean. Traffic varies more, and may be twice as
	// far apart, and counts half as far. With 0, the plan moves only what has to leave.
	Tolerance float64
	// MinReplicas adds replicas to the partitions that have fewer.
	MinReplicas int
	// SkipUnplaceable leaves a replica where it is if no broker can take it. Otherwise that fails the plan.
	SkipUnplaceable bool
}

// Move gives a partition other replicas, or only another preferred leader.
type Move struct {
	Partition int // its position among the partitions that Plan was given
	Target    []int32
}

// Plan returns the moves, in the order of their partitions.
func Plan(brokers []Broker, partitions []Partition, opts Options) ([]Move, error) {
	p := newPlanner(brokers, partitions, opts)
	if err := p.meetConstraints(); err != nil {
		return nil, err
	}
	if opts.Tolerance > 0 {
		p.evenOut()
	}
	p.chooseLeaders()

	var moves []Move
	for i := range p.items {
		it := &p.items[i]
		if !slices.Equal(it.original, it.holders) || it.leader != it.original[0] {
			moves = append(moves, Move{i, p.target(it)})
		}
	}
	return moves, nil
}

const noBroker = -1

// minTopicToSpread is the number of partitions from which a topic's spread over the brokers is tracked. That takes memory for
// each broker, which a cluster of many small topics could not spare.
const minTopicToSpread = 4

// planner knows each broker by its position in nodes, and each partition by its position in items.
type planner struct {
	Options
	partitions []Partition
	nodes      []node
	items      []item
	// mean is the load of a broker with a share of 1. scale is the same, or a floor below which differences do not matter.
	mean, scale load
}

// node is a broker as the plan leaves it so far.
type node struct {
	Broker
	rack int
	load load
	// share is the part of each measure that the broker should have, where the mean is 1.
	share load
	// held lists the items that may move from it, by their ranks in size and in write rate.
	held [rankedMeasures][]int32
}

// item is a partition as the plan leaves it so far.
type item struct {
	original, holders []int
	leader            int
	fixed             bool
	load              load
	// topicReplicas counts the topic's replicas on each broker. It is nil for a small topic.
	topicReplicas []int32
}

func newPlanner(brokers []Broker, partitions []Partition, opts Options) *planner {
	p := &planner{Options: opts, partitions: partitions, items: make([]item, len(partitions))}
	positions, racks := map[int32]int{}, map[string]int{}
	add := func(b Broker) {
		if _, known := positions[b.ID]; known {
			return
		}
		if _, known := racks[b.Rack]; !known {
			racks[b.Rack] = len(racks)
		}
		positions[b.ID] = len(p.nodes)
		p.nodes = append(p.nodes, node{Broker: b, rack: racks[b.Rack]})
	}
	for _, b := range slices.SortedFunc(slices.Values(brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) }) {
		add(b)
	}
	topicSizes := map[string]int{}
	for _, partition := range partitions {
		topicSizes[partition.Topic]++
		for _, id := range partition.Replicas {
			add(Broker{ID: id, Role: Untouched})
		}
	}

	topicReplicas := map[string][]int32{}
	for i, partition := range partitions {
		if topicSizes[partition.Topic] >= minTopicToSpread && topicReplicas[partition.Topic] == nil {
			topicReplicas[partition.Topic] = make([]int32, len(p.nodes))
		}
		it := &p.items[i]
		*it = item{
			original: make([]int, len(partition.Replicas)), fixed: partition.Fixed, topicReplicas: topicReplicas[partition.Topic],
			load: load{bytes: float64(partition.Bytes), writes: partition.WriteRate, replicas: 1},
		}
		for slot, id := range partition.Replicas {
			it.original[slot] = positions[id]
			p.count(it, positions[id], +1)
		}
		it.holders, it.leader = slices.Clone(it.original), it.original[0]
	}
	p.setShares()
	return p
}

// count adds one replica of an item to a broker's load, or takes it away if sign is -1.
func (p *planner) count(it *item, broker int, sign int32) {
	for m := range it.load {
		p.nodes[broker].load[m] += float64(sign) * it.load[m]
	}
	if it.topicReplicas != nil {
		it.topicReplicas[broker] += sign
	}
}

// place gives a broker the replica that another has, or a further one if from is noBroker.
func (p *planner) place(it *item, from, to int) {
	p.count(it, to, +1)
	if from == noBroker {
		it.holders = append(it.holders, to)
		return
	}
	p.count(it, from, -1)
	it.holders[slices.Index(it.holders, from)] = to

	// A replica that comes back takes its old slot, so that a plan which has undone all its steps shows no change.
	if slot := slices.Index(it.original, to); slot >= 0 {
		now := slices.Index(it.holders, to)
		it.holders[slot], it.holders[now] = it.holders[now], it.holders[slot]
	}
}

// target puts the leader first, and then the other replicas that stay, in their old order.
func (p *planner) target(it *item) []int32 {
	target := []int32{p.nodes[it.leader].ID}
	for _, b := range slices.Concat(it.original, it.holders) {
		if slices.Contains(it.holders, b) && !slices.Contains(target, p.nodes[b].ID) {
			target = append(target, p.nodes[b].ID)
		}
	}
	return target
}
