package balance

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	nobody = -1
	// lookahead is how many equally cheap items are compared for one step. The bound keeps planning linear.
	lookahead = 128
)

// item is a partition's replicas, or its leader: the brokers that had it, and those that have it in the plan.
type item struct {
	was, now []int
	topic    int
	bytes    int64
}

// cost is the change in the number of moves: -1 if the step undoes one.
func (it *item) cost(from, to int) (cost int) {
	if slices.Contains(it.was, from) {
		cost++
	}
	if slices.Contains(it.was, to) {
		cost--
	}
	return cost
}

type topicOnBroker struct{ topic, broker int }

// leveler solves a minimum-cost flow by successive shortest paths. The graph's nodes are brokers, and an edge
// says that some item can pass from one to the other. Passing items only along cheapest paths keeps the plan
// the cheapest one for its loads, so it is the best of all once no path improves it.
type leveler struct {
	items     []item
	may       func(item, from, to int) bool
	load      []int
	topicLoad map[topicOnBroker]int
	edges     [][][3]int // how many items can pass, by from, to and cost+1
	ring      []int      // the items, mixed so that any stretch is a fair sample of the topics
	cursor    int
}

// level evens out the brokers' loads. The items must start with no move that could be spared.
func level(brokers int, items []item, may func(item, from, to int) bool) {
	l := &leveler{
		items: items, may: may, load: make([]int, brokers), topicLoad: map[topicOnBroker]int{},
		ring: rand.New(rand.NewPCG(1, 1)).Perm(len(items)),
	}
	for range brokers {
		l.edges = append(l.edges, make([][3]int, brokers))
	}
	for i := range items {
		l.tally(i, +1)
	}
	for l.round() {
	}
}

func (l *leveler) passes(i, from, to int) bool {
	return !slices.Contains(l.items[i].now, to) && l.may(i, from, to)
}

func (l *leveler) tally(i, sign int) {
	it := &l.items[i]
	for _, from := range it.now {
		l.load[from] += sign
		l.topicLoad[topicOnBroker{it.topic, from}] += sign
		for to := range l.load {
			if l.passes(i, from, to) {
				l.edges[from][to][it.cost(from, to)+1] += sign
			}
		}
	}
}

// round relieves the fullest broker again and again, until each has had nothing to give.
func (l *leveler) round() (improved bool) {
	var givers []int
	for b := range l.load {
		givers = append(givers, b)
	}
	for len(givers) > 0 {
		fullest := slices.MaxFunc(givers, func(a, b int) int { return l.load[a] - l.load[b] })
		if l.relieve(fullest) {
			improved = true
		} else {
			givers = slices.DeleteFunc(givers, func(b int) bool { return b == fullest })
		}
	}
	return improved
}

// relieve passes one item's load on to the emptiest broker, if that evens the loads or spares a move.
func (l *leveler) relieve(source int) bool {
	routes, sink := l.routesFrom(source), nobody
	for b, r := range routes {
		gap := l.load[source] - l.load[b]
		if r.via != nobody && (gap > 1 || gap == 1 && r.cost < 0) &&
			(sink == nobody || cmp.Or(l.load[b]-l.load[sink], r.compare(routes[sink])) < 0) {
			sink = b
		}
	}
	if sink == nobody {
		return false
	}
	// The path has no shortcut, so its steps do not clash even if two of them choose one item.
	type step struct{ item, from, to int }
	var steps []step
	for to := sink; to != source; to = routes[to].via {
		steps = append(steps, step{l.choose(routes[to].via, to), routes[to].via, to})
	}
	for _, s := range steps {
		l.tally(s.item, -1)
		now := l.items[s.item].now
		now[slices.Index(now, s.from)] = s.to
		l.tally(s.item, +1)
	}
	return true
}

type route struct{ cost, hops, via int }

func (r route) compare(other route) int {
	return cmp.Or(cmp.Compare(r.cost, other.cost), r.hops-other.hops)
}

// cheapest returns an edge's lowest cost, and how many items have it.
func (l *leveler) cheapest(from, to int) (cost, items int) {
	for i, n := range l.edges[from][to] {
		if n > 0 {
			return i - 1, n
		}
	}
	return 0, 0
}

// routesFrom is Bellman and Ford's search.
func (l *leveler) routesFrom(source int) []route {
	routes := slices.Repeat([]route{{cost: math.MaxInt, via: nobody}}, len(l.load))
	routes[source].cost = 0
	for queue := []int{source}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		for to := range routes {
			cost, items := l.cheapest(from, to)
			if next := (route{routes[from].cost + cost, routes[from].hops + 1, from}); items > 0 && next.compare(routes[to]) < 0 {
				if next.hops >= len(routes) {
					panic("balance: the plan holds a move that could be spared")
				}
				routes[to], queue = next, append(queue, to)
			}
		}
	}
	return routes
}

// choose picks one of an edge's cheapest items: that whose topic is the most uneven, and then the smallest.
func (l *leveler) choose(from, to int) int {
	cost, left := l.cheapest(from, to)
	best, bestGap := nobody, math.MinInt
	for left = min(left, lookahead); left > 0; l.cursor = (l.cursor + 1) % len(l.ring) {
		i := l.ring[l.cursor]
		it := &l.items[i]
		if !slices.Contains(it.now, from) || it.cost(from, to) != cost || !l.passes(i, from, to) {
			continue
		}
		left--
		gap := l.topicLoad[topicOnBroker{it.topic, from}] - l.topicLoad[topicOnBroker{it.topic, to}]
		if gap > bestGap || gap == bestGap && it.bytes < l.items[best].bytes {
			best, bestGap = i, gap
		}
	}
	return best
}
