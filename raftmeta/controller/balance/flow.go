package balance

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	noBroker = -1
	// lookahead is how many equally cheap items are compared for one step. The bound keeps planning linear.
	maxCompared = 128
)

// item is a load that can move between brokers: a partition's replicas, or its leadership. Brokers are numbered from 0.
type item struct {
	original []int // the brokers that have it today
	planned  []int // the brokers that have it in the plan so far
	topic    int
	bytes    int64
}

// cost is the change in the plan's number of copies if the item passes from one broker to another. It is -1 if the step
// undoes a planned copy, and 0 if it only sends one elsewhere.
func (it *item) cost(from, to int) (cost int) {
	if slices.Contains(it.original, from) {
		cost++
	}
	if slices.Contains(it.original, to) {
		cost--
	}
	return cost
}

type topicOnBroker struct{ topic, broker int }

// flowSolver solves a minimum-cost flow by successive shortest paths. The graph's nodes are brokers, and an edge
// says that some item can pass from one to the other. Passing items only along cheapest paths keeps the plan
// the cheapest one for its loads, so it is the best of all once no path improves it. A path may have several
// steps, which relieves a broker whose own items cannot go to the emptiest one.
type flowSolver struct {
	items     []item
	mayMove   func(item, from, to int) bool
	load      []int
	topicLoad map[topicOnBroker]int
	edges     [][][3]int // how many items can pass, by from, to and cost+1
	shuffled  []int      // the items' indexes, mixed so that any stretch is a fair sample of the topics
	cursor    int        // the position in shuffled at which chooseItem goes on
}

// evenOut changes the items' planned brokers until the brokers' loads are as even as mayMove allows. The items must start
// with no planned copy that could be saved at the same loads.
func evenOut(brokers int, items []item, mayMove func(item, from, to int) bool) {
	s := &flowSolver{
		items: items, mayMove: mayMove, load: make([]int, brokers), topicLoad: map[topicOnBroker]int{},
		shuffled: rand.New(rand.NewPCG(1, 1)).Perm(len(items)),
	}

	for range brokers {
		s.edges = append(s.edges, make([][3]int, brokers))
	}

	for i := range items {
		s.count(i, +1)
	}

	for improved := true; improved; {
		improved = s.improve()
	}
}

func (s *flowSolver) canMove(i, from, to int) bool {
	return !slices.Contains(s.items[i].planned, to) && s.mayMove(i, from, to)
}

// count adds an item to the loads and the edges, or takes it out if sign is -1.
func (s *flowSolver) count(i, sign int) {
	it := &s.items[i]
	for _, from := range it.planned {
		s.load[from] += sign
		s.topicLoad[topicOnBroker{it.topic, from}] += sign
		for to := range s.load {
			if s.canMove(i, from, to) {
				s.edges[from][to][it.cost(from, to)+1] += sign
			}
		}
	}
}

// improve moves load off the fullest broker again and again, until each has had nothing to give. It reports whether anything
// moved.
func (s *flowSolver) improve() (improved bool) {
	var sources []int
	for b := range s.load {
		sources = append(sources, b)
	}

	for len(sources) > 0 {
		fullest := slices.MaxFunc(sources, func(a, b int) int { return s.load[a] - s.load[b] })
		if s.moveLoadFrom(fullest) {
			improved = true
		} else {
			sources = slices.DeleteFunc(sources, func(b int) bool { return b == fullest })
		}
	}
	return improved
}

// moveLoadFrom passes one item's load on to the emptiest broker that it can reach, if that evens the loads or saves a copy.
// It reports whether it did.
func (s *flowSolver) moveLoadFrom(source int) bool {
	routes, sink := s.routesFrom(source), noBroker
	for b, r := range routes {
		gap := s.load[source] - s.load[b]
		evensLoads := gap > 1
		savesCopy := gap == 1 && r.cost < 0
		if r.previous == noBroker || !evensLoads && !savesCopy {
			continue
		}
		if sink == noBroker || cmp.Or(s.load[b]-s.load[sink], r.compare(routes[sink])) < 0 {
			sink = b
		}
	}

	if sink == noBroker {
		return false
	}

	// Two steps may choose the same item. They cannot clash, because the path has the fewest hops of those with its cost.
	type step struct{ item, from, to int }
	var steps []step
	for to := sink; to != source; to = routes[to].previous {
		steps = append(steps, step{s.chooseItem(routes[to].previous, to), routes[to].previous, to})
	}

	for _, step := range steps {
		s.count(step.item, -1)
		planned := s.items[step.item].planned
		planned[slices.Index(planned, step.from)] = step.to
		s.count(step.item, +1)
	}
	return true
}

// route is the best known way from the source to one broker. Previous is the broker before it, or noBroker if there is no
// way.
type route struct{ cost, hops, previous int }

func (r route) compare(other route) int {
	return cmp.Or(cmp.Compare(r.cost, other.cost), r.hops-other.hops)
}

// cheapest returns an edge's lowest cost, and how many items have it.
func (s *flowSolver) cheapest(from, to int) (cost, items int) {
	for i, n := range s.edges[from][to] {
		if n > 0 {
			return i - 1, n
		}
	}
	return 0, 0
}

// routesFrom finds the cheapest route to every broker. It uses the Bellman-Ford algorithm, because edges can have negative
// costs.
func (s *flowSolver) routesFrom(source int) []route {
	routes := slices.Repeat([]route{{cost: math.MaxInt, previous: noBroker}}, len(s.load))
	routes[source].cost = 0
	for queue := []int{source}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		for to := range routes {
			cost, items := s.cheapest(from, to)
			next := route{routes[from].cost + cost, routes[from].hops + 1, from}
			if items == 0 || next.compare(routes[to]) >= 0 {
				continue
			}
			// A route this long has gone round a cycle of negative cost, which the solver's invariant rules out.
			if next.hops >= len(routes) {
				panic("balance: the plan holds a move that could be spared")
			}
			routes[to] = next
			queue = append(queue, to)
		}
	}
	return routes
}

// chooseItem picks one of an edge's cheapest items: that whose topic is the most uneven, and then the smallest.
func (s *flowSolver) chooseItem(from, to int) int {
	cost, left := s.cheapest(from, to)
	best, bestGap := noBroker, math.MinInt
	for left = min(left, maxCompared); left > 0; s.cursor = (s.cursor + 1) % len(s.shuffled) {
		i := s.shuffled[s.cursor]
		it := &s.items[i]
		if !slices.Contains(it.planned, from) || it.cost(from, to) != cost || !s.canMove(i, from, to) {
			continue
		}
		left--
		gap := s.topicLoad[topicOnBroker{it.topic, from}] - s.topicLoad[topicOnBroker{it.topic, to}]
		if gap > bestGap || gap == bestGap && it.bytes < s.items[best].bytes {
			best, bestGap = i, gap
		}
	}
	return best
}
