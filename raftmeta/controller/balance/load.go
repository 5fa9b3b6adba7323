package balance

import (
	"cmp"
	"slices"
)

// measure is one kind of load. Those that differ between partitions come first.
type measure int

const (
	bytes measure = iota
	writes
	replicas
	measures
	rankedMeasures = replicas
)

// load has an amount of each measure.
type load [measures]float64

const (
	// minScale is the least mean, in bytes or bytes a second, of which tolerances are taken. It keeps a nearly empty or idle
	// cluster from being arranged by its noise.
	minScale = 1 << 20
	// equalBytesUpTo is how full a small disk gets before it is given fewer bytes than the others.
	equalBytesUpTo = 0.5
	// maxFill is how full a move may make a disk.
	maxFill = 0.9
)

// weight is how much a measure counts. A full disk stops a broker, whereas uneven counts cost little.
func (m measure) weight() float64 { return load{bytes: 32, writes: 4, replicas: 1}[m] }

// takesPart reports whether the broker is among those that are compared with each other.
func (n *node) takesPart() bool { return n.Role == Open || n.Role == Closed }

// level is the broker's load as if its share were 1.
func (n *node) level(m measure) float64 { return n.load[m] / n.share[m] }

// hasRoom reports whether the broker can take that many bytes more.
func (n *node) hasRoom(more float64) bool {
	return more <= 0 || n.Capacity == 0 || n.load[bytes]+more <= maxFill*float64(n.Capacity)
}

// setShares works out the load that each broker would have if all were even.
func (p *planner) setShares() {
	var total load
	var members []*node
	for b := range p.nodes {
		n := &p.nodes[b]
		n.share = load{1, 1, 1}
		if n.takesPart() {
			members = append(members, n)
		}
		if n.Role != Untouched {
			for m := range total {
				total[m] += n.load[m]
			}
		}
	}
	for m := range total {
		p.mean[m] = total[m] / float64(max(1, len(members)))
	}
	p.scale = load{bytes: max(p.mean[bytes], minScale), writes: max(p.mean[writes], minScale), replicas: max(p.mean[replicas], 1)}

	if total[bytes] > 0 && !slices.ContainsFunc(members, func(n *node) bool { return n.Capacity == 0 }) {
		shareBytes(members, total[bytes])
	}
}

// shareBytes gives every broker the same bytes, except that no disk is to be fuller than equalBytesUpTo, or than the
// cluster as a whole if that is more. So disks of different sizes end up equally full once room is scarce.
func shareBytes(members []*node, total float64) {
	var capacity float64
	for _, n := range members {
		capacity += float64(n.Capacity)
	}
	fill, mean := max(equalBytesUpTo, total/capacity), total/float64(len(members))

	slices.SortStableFunc(members, func(a, b *node) int { return cmp.Compare(a.Capacity, b.Capacity) })
	for i, n := range members {
		part := min(total/float64(len(members)-i), fill*float64(n.Capacity))
		n.share[bytes] = part / mean
		total -= part
	}
}

// growth is how much the weighted sum of squares grows if the broker's load changes by sign times x.
func (p *planner) growth(n *node, x *load, sign float64) (sum float64) {
	for m := range measures {
		change := sign * x[m]
		sum += m.weight() * change * (2*n.load[m] + change) / (n.share[m] * p.scale[m] * p.scale[m])
	}
	return sum
}

// allowedGap is how far apart two brokers' levels may be without being reason for a move.
func (p *planner) allowedGap(m measure) float64 {
	switch m {
	case writes:
		return 2 * p.Tolerance * p.scale[m]
	case replicas:
		return p.allowedCountGap(p.scale[m])
	default:
		return p.Tolerance * p.scale[m]
	}
}

// allowedCountGap is at least 1, since things that are counted cannot be split.
func (p *planner) allowedCountGap(mean float64) float64 { return max(1, p.Tolerance/2*mean) }
