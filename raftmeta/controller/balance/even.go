package balance

import (
	"math"
	"slices"
	"sort"
)

const (
	// A step compares all of a broker's items if it has no more than maxCompared. Otherwise it compares half as many: some whose
	// size is nearly right, and some from across the whole range. The bound keeps planning linear.
	maxCompared = 64
	// maxPasses ends a search whose passes keep finding a little more.
	maxPasses = 12
	// minGain keeps rounding errors from passing for improvements.
	minGain = 1e-12
)

// evener is a local search. Each step takes two brokers that are too far apart in some measure, and passes a replica from the
// fuller to the emptier, or has them exchange two.
type evener struct {
	*planner
	// order lists the items from the least of a measure to the most, and rank is its inverse.
	order, rank [rankedMeasures][]int32
	// steps varies the samples, so that one which was of no use is not drawn again and again.
	steps int
	// These are buffers for the candidates of one step.
	outgoing, incoming []int32
}

func (p *planner) evenOut() {
	e := &evener{planner: p}
	for m := range rankedMeasures {
		e.order[m], e.rank[m] = p.sortedBy(m), make([]int32, len(p.items))
		for rank, i := range e.order[m] {
			e.rank[m][i] = int32(rank)
			for _, b := range p.items[i].holders {
				if !p.items[i].fixed {
					p.nodes[b].held[m] = append(p.nodes[b].held[m], int32(rank))
				}
			}
		}
	}

	for range maxPasses {
		improved := false
		for m := range measures {
			improved = e.narrow(m) || improved
		}
		if !improved {
			return
		}
	}
}

// narrow works on the widest gap in one measure until no gap is both too wide and possible to narrow. It reports whether
// anything moved.
func (e *evener) narrow(m measure) (improved bool) {
	// A source is finished once it has failed with every sink that is far enough below it.
	finished, failed := make([]bool, len(e.nodes)), make([]bool, len(e.nodes)*len(e.nodes))
	for {
		from := e.extreme(m, +1, func(b int) bool { return e.nodes[b].takesPart() && !finished[b] })
		if from == noBroker {
			return improved
		}
		failedWith := failed[from*len(e.nodes):]
		to := e.extreme(m, -1, func(b int) bool { return e.nodes[b].Role == Open && !failedWith[b] })
		switch {
		case to == noBroker || e.nodes[from].level(m)-e.nodes[to].level(m) <= e.allowedGap(m):
			finished[from] = true
		case e.step(m, from, to):
			improved = true
		default:
			failedWith[to] = true
		}
	}
}

// extreme returns the eligible broker with the highest level, or with the lowest if sign is -1.
func (e *evener) extreme(m measure, sign float64, eligible func(int) bool) int {
	best, bestLevel := noBroker, math.Inf(-1)
	for b := range e.nodes {
		if level := sign * e.nodes[b].level(m); level > bestLevel && eligible(b) {
			best, bestLevel = b, level
		}
	}
	return best
}

// step narrows the gap between two brokers if it can. An exchange copies twice as much as a move, so it comes second.
func (e *evener) step(m measure, from, to int) bool {
	e.steps++
	ranked := m
	if m == replicas {
		ranked = bytes
	}
	ideal := e.idealLoad(from, to)
	e.outgoing = e.sample(e.outgoing[:0], ranked, ideal[ranked], from, to)
	if best := e.bestMove(m, &ideal, from, to); best >= 0 {
		e.move(best, from, to)
		return true
	}
	if m == replicas || len(e.outgoing) == 0 || e.nodes[from].Role != Open {
		return false
	}

	e.incoming = e.sample(e.incoming[:0], ranked, 0, to, from)
	out, in := e.bestExchange(m, from, to)
	if out >= 0 {
		e.move(out, from, to)
		e.move(in, to, from)
	}
	return out >= 0
}

// idealLoad is what the next replica to pass between two brokers should weigh. If the receiver lacks many replicas, each should
// bring an equal part of what else it lacks, so that the same moves even out every measure.
func (e *evener) idealLoad(from, to int) (ideal load) {
	source, sink := &e.nodes[from], &e.nodes[to]
	lacking := max(1, e.mean[replicas]-sink.load[replicas])
	for m := range rankedMeasures {
		surplus, deficit := source.load[m]-e.mean[m]*source.share[m], e.mean[m]*sink.share[m]-sink.load[m]
		if surplus > 0 && deficit > 0 {
			ideal[m] = min(surplus, deficit/lacking)
		} else {
			ideal[m] = max(0, source.level(m)-sink.level(m)) / 2 / lacking
		}
	}
	return ideal
}

// sample appends some of the items that may pass from one broker to another, among them those whose measure is nearest to ideal.
func (e *evener) sample(items []int32, m measure, ideal float64, from, to int) []int32 {
	held := e.nodes[from].held[m]
	consider := func(rank int32) {
		i := e.order[m][rank]
		if it := &e.items[i]; !slices.Contains(it.holders, to) && e.rackGain(it, from, to) >= 0 {
			items = append(items, i)
		}
	}
	if len(held) <= maxCompared {
		for _, rank := range held {
			consider(rank)
		}
		return items
	}

	const each = maxCompared / 4
	nearest := sort.Search(len(held), func(at int) bool { return e.items[e.order[m][held[at]]].load[m] >= ideal })
	for _, rank := range held[min(max(nearest-each/2, 0), len(held)-each):][:each] {
		consider(rank)
	}
	stride := len(held) / each
	for at := e.steps % stride; at < len(held); at += stride {
		consider(held[at])
	}
	return items
}

// improves reports whether passing the load x from one broker to another narrows the measure, and lowers the weighted sum.
func (e *evener) improves(m measure, x *load, from, to int) (gain float64, ok bool) {
	source, sink := &e.nodes[from], &e.nodes[to]
	if x[m] <= 0 || !sink.hasRoom(x[bytes]) || !source.hasRoom(-x[bytes]) {
		return 0, false
	}
	gain = -e.growth(source, x, -1) - e.growth(sink, x, +1)
	return gain, gain > minGain
}

// bestMove returns the outgoing item that is most like the ideal among those that would help, or -1. It leans towards those
// that spread their topic, and those that add no copy to the plan.
func (e *evener) bestMove(m measure, ideal *load, from, to int) int32 {
	best, bestCost := int32(-1), math.Inf(1)
	for _, i := range e.outgoing {
		it := &e.items[i]
		cost := 0.5*float64(it.copies(from, to)) - 0.1*float64(min(max(it.topicGap(from, to), -4), 4))
		for other := range rankedMeasures {
			// The last term makes all amounts alike that are too small to matter.
			unlike := math.Abs(it.load[other]-ideal[other]) / (it.load[other] + ideal[other] + e.scale[other]/e.scale[replicas]/16)
			if other != m && other != bytes {
				unlike /= 2
			}
			cost += unlike
		}
		if cost >= bestCost {
			continue
		}
		if _, ok := e.improves(m, &it.load, from, to); ok {
			best, bestCost = i, cost
		}
	}
	return best
}

// bestExchange returns the outgoing and the incoming item whose exchange helps most, or -1 twice.
func (e *evener) bestExchange(m measure, from, to int) (out, in int32) {
	out, in = -1, -1
	bestGain := 0.0
	for _, i := range e.outgoing {
		for _, j := range e.incoming {
			a, b := &e.items[i].load, &e.items[j].load
			difference := load{bytes: a[bytes] - b[bytes], writes: a[writes] - b[writes]}
			// Two copies are too high a price for a small part of the gap.
			if difference[m] < e.allowedGap(m)/8 {
				continue
			}
			if gain, ok := e.improves(m, &difference, from, to); ok && gain > bestGain {
				out, in, bestGain = i, j, gain
			}
		}
	}
	return out, in
}

// copies is the change in the plan's number of copies if the item passes from one broker to another. It is -1 if that undoes a
// planned copy, and 0 if it only sends one elsewhere.
func (it *item) copies(from, to int) (n int) {
	if slices.Contains(it.original, from) {
		n++
	}
	if slices.Contains(it.original, to) {
		n--
	}
	return n
}

func (e *evener) move(i int32, from, to int) {
	e.place(&e.items[i], from, to)
	for m := range rankedMeasures {
		source, sink, rank := &e.nodes[from].held[m], &e.nodes[to].held[m], e.rank[m][i]
		at, _ := slices.BinarySearch(*source, rank)
		*source = slices.Delete(*source, at, at+1)
		at, _ = slices.BinarySearch(*sink, rank)
		*sink = slices.Insert(*sink, at, rank)
	}
}
