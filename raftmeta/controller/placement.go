package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// placer spreads one topic's replicas: first across racks, then evenly within the topic, then toward the
// brokers that carry the least of the whole cluster.
type placer struct {
	nodes  []*node
	active int
	well   int // active and not sick
	placed int
}

type node struct {
	id             int32
	rack           string
	inactive       int // 1 if it cannot lead now, so that it sorts last
	topic, cluster image.Load
}

func newPlacer(img *image.Image, ids []int32, existing []*image.Partition) *placer {
	pl := &placer{}
	for _, id := range ids {
		n := &node{id: id, inactive: 1, cluster: img.Load(id)}
		b := img.Broker(id)
		if b != nil {
			n.rack = b.Rack
		}
		if b.Active() {
			pl.active++
		}
		if b.Active() && b.Sickness == image.Well {
			n.inactive = 0
			pl.well++
		}
		for _, p := range existing {
			if i := slices.Index(p.Replicas, id); i >= 0 {
				n.topic = counted(n.topic, i == 0)
			}
		}
		pl.nodes = append(pl.nodes, n)
	}
	return pl
}

func counted(load image.Load, preferred bool) image.Load {
	load.Replicas++
	if preferred {
		load.Preferred++
	}
	return load
}

func (n *node) take(preferred bool) {
	n.topic, n.cluster = counted(n.topic, preferred), counted(n.cluster, preferred)
}

// place returns the replicas of a new partition. There must be at least count nodes, one of them active.
func (pl *placer) place(count int) []int32 {
	// If inactive nodes must hold replicas anyway, they get their share of leaderships for when they return.
	shun := 0
	if pl.well >= count {
		shun = 1
	}
	leader := slices.MinFunc(pl.nodes, func(a, b *node) int {
		return cmp.Or(shun*(a.inactive-b.inactive), a.topic.Preferred-b.topic.Preferred,
			a.cluster.Preferred-b.cluster.Preferred, a.topic.Replicas-b.topic.Replicas, a.cluster.Replicas-b.cluster.Replicas)
	})
	leader.take(true)
	replicas := pl.extend([]int32{leader.id}, count)
	// Varying the first follower spreads a failed leader's partitions over the others.
	if count > 2 {
		next := 1 + leader.cluster.Preferred%(count-1)
		replicas[1], replicas[next] = replicas[next], replicas[1]
	}
	return replicas
}

// extend adds followers until there are count replicas or no node is left.
func (pl *placer) extend(replicas []int32, count int) []int32 {
	for len(replicas) < count {
		var free []*node
		racks := map[string]int{}
		for _, n := range pl.nodes {
			if slices.Contains(replicas, n.id) {
				racks[n.rack]++
			} else {
				free = append(free, n)
			}
		}
		if len(free) == 0 {
			break
		}
		// Ties go to the first, so turning the list keeps the same brokers from always being paired.
		pl.placed++
		turn := pl.placed / len(pl.nodes) % len(free)
		best := slices.MinFunc(slices.Concat(free[turn:], free[:turn]), func(a, b *node) int {
			return cmp.Or(a.inactive-b.inactive, racks[a.rack]-racks[b.rack],
				a.topic.Replicas-b.topic.Replicas, a.cluster.Replicas-b.cluster.Replicas)
		})
		best.take(false)
		replicas = with(replicas, best.id)
	}
	return replicas
}
