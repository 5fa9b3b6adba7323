package balance

import (
	"math"
	"slices"
)

// leaderEvener chooses preferred leaders among the replicas that the plan has placed.
type leaderEvener struct {
	*planner
	// led and sent are each broker's number of partitions led, and the bytes a second that it sends for them.
	led, sent []float64
	// passable lists, for each pair of brokers, the items that the first leads and the second could. An item that has since
	// got another leader is dropped when it is next seen.
	passable [][]int32
}

// chooseLeaders replaces the leaders that the plan has taken their replicas from, and then evens out all that it may change.
func (p *planner) chooseLeaders() {
	size := len(p.nodes)
	e := &leaderEvener{planner: p, led: make([]float64, size), sent: make([]float64, size), passable: make([][]int32, size*size)}
	var orphans []int32
	for i := range int32(len(p.items)) {
		if it := &p.items[i]; slices.Contains(it.holders, it.leader) {
			e.lead(i, it.leader)
		} else {
			orphans = append(orphans, i)
		}
	}
	for _, i := range orphans {
		best := p.items[i].holders[0]
		for _, b := range p.items[i].holders {
			if p.nodes[b].Role == Open && (p.nodes[best].Role != Open || e.led[b] < e.led[best]) {
				best = b
			}
		}
		e.lead(i, best)
	}

	e.evenCounts()
	if p.Tolerance > 0 {
		e.evenTraffic()
	}
}

// sendRate is what leading the item costs: its consumers' reads, and a copy of its writes for each follower.
func (e *leaderEvener) sendRate(i int32) float64 {
	return e.partitions[i].ReadRate + e.partitions[i].WriteRate*float64(len(e.items[i].holders)-1)
}

// lead makes a broker the leader of an item that has none.
func (e *leaderEvener) lead(i int32, leader int) {
	it := &e.items[i]
	it.leader = leader
	e.led[leader]++
	e.sent[leader] += e.sendRate(i)

	// A plan that only empties brokers changes no leader that could have stayed.
	if it.fixed || e.Tolerance == 0 && slices.Contains(it.holders, it.original[0]) {
		return
	}
	for _, b := range it.holders {
		if b != leader && e.nodes[b].Role == Open {
			pair := &e.passable[leader*len(e.nodes)+b]
			*pair = append(*pair, i)
		}
	}
}

func (e *leaderEvener) pass(i int32, to int) {
	from := e.items[i].leader
	e.led[from]--
	e.sent[from] -= e.sendRate(i)
	e.lead(i, to)
}

// nextPassable returns an item whose leadership can pass between two brokers, or -1. It is the one that was listed last, so that
// a leader which the plan has changed already changes again before another does.
func (e *leaderEvener) nextPassable(from, to int) int32 {
	pair := &e.passable[from*len(e.nodes)+to]
	for ; len(*pair) > 0; *pair = (*pair)[:len(*pair)-1] {
		if i := (*pair)[len(*pair)-1]; e.items[i].leader == from {
			return i
		}
	}
	return -1
}

// highest returns the broker with the highest amount among those that take part and are not finished, or noBroker.
func (e *leaderEvener) highest(amounts []float64, finished []bool) int {
	best := noBroker
	for b := range e.nodes {
		if e.nodes[b].takesPart() && !finished[b] && (best == noBroker || amounts[b] > amounts[best]) {
			best = b
		}
	}
	return best
}

// meanOf is the mean amount of the brokers that take part.
func (e *leaderEvener) meanOf(amounts []float64) float64 {
	var sum, count float64
	for b := range e.nodes {
		if e.nodes[b].takesPart() {
			sum += amounts[b]
			count++
		}
	}
	return sum / max(1, count)
}

// evenCounts passes leaderships from the broker with the most to one with fewer. If it shares no partition with such a broker,
// they go along a chain of others, each of which gains one and loses one.
func (e *leaderEvener) evenCounts() {
	allowed := e.allowedCountGap(e.meanOf(e.led))
	finished, previous := make([]bool, len(e.nodes)), make([]int, len(e.nodes))
	for from := e.highest(e.led, finished); from != noBroker; from = e.highest(e.led, finished) {
		to := e.findChain(from, e.led[from]-allowed, previous)
		if to == noBroker {
			finished[from] = true
			continue
		}
		for ; to != from; to = previous[to] {
			e.pass(e.nextPassable(previous[to], to), to)
		}
	}
}

// findChain searches breadth first for a broker that leads fewer than below, and returns it or noBroker. It notes in previous
// how each broker was reached.
func (e *leaderEvener) findChain(from int, below float64, previous []int) int {
	for b := range previous {
		previous[b] = noBroker
	}
	previous[from] = from
	best := noBroker
	for queue := []int{from}; len(queue) > 0 && best == noBroker; queue = queue[1:] {
		for to := range e.nodes {
			if previous[to] != noBroker || e.nextPassable(queue[0], to) < 0 {
				continue
			}
			previous[to] = queue[0]
			queue = append(queue, to)
			if e.led[to] < below && (best == noBroker || e.led[to] < e.led[best]) {
				best = to
			}
		}
	}
	return best
}

// evenTraffic has busy brokers exchange leaderships with quiet ones, which leaves the counts as they are.
func (e *leaderEvener) evenTraffic() {
	allowed := 2 * e.Tolerance * max(e.meanOf(e.sent), minScale)
	finished := make([]bool, len(e.nodes))
	for from := e.highest(e.sent, finished); from != noBroker; from = e.highest(e.sent, finished) {
		// An exchange must narrow a gap by a fair part of what is allowed, which also bounds their number.
		out, in, bestGain := int32(-1), int32(-1), allowed*allowed/16
		for to := range e.nodes {
			gap := e.sent[from] - e.sent[to]
			if gap <= allowed {
				continue
			}
			i, j, rate := e.bestExchange(from, to, gap/2)
			if gain := rate * (gap - rate); gain > bestGain {
				out, in, bestGain = i, j, gain
			}
		}
		if out < 0 {
			finished[from] = true
			continue
		}
		e.pass(out, e.items[in].leader)
		e.pass(in, from)
	}
}

// bestExchange returns an item that each of two brokers could pass to the other, such that the traffic which changes hands is
// nearest to ideal. That traffic is 0 if there is no such pair.
func (e *leaderEvener) bestExchange(from, to int, ideal float64) (out, in int32, rate float64) {
	candidates := func(from, to int) (items []int32, rates []float64) {
		pair := e.passable[from*len(e.nodes)+to]
		for _, i := range pair[max(0, len(pair)-maxCompared):] {
			if e.items[i].leader == from {
				items, rates = append(items, i), append(rates, e.sendRate(i))
			}
		}
		return items, rates
	}
	outgoing, outRates := candidates(from, to)
	incoming, inRates := candidates(to, from)
	for i := range outgoing {
		for j := range incoming {
			if difference := outRates[i] - inRates[j]; math.Abs(difference-ideal) < math.Abs(rate-ideal) {
				out, in, rate = outgoing[i], incoming[j], difference
			}
		}
	}
	return out, in, rate
}
