package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// placer chooses brokers for one topic's new replicas. It spreads each partition across racks first, then the topic evenly
// over the brokers, and then prefers the brokers that hold the least of the whole cluster.
type placer struct {
	brokers   []*candidate
	active    int // how many of the brokers could lead now
	healthy   int // how many are active and not sick
	followers int // how many followers have been placed so far
}

// candidate is a broker that may be given replicas. Its loads include the replicas placed so far.
type candidate struct {
	id          int32
	rack        string
	penalty     int // 0 if it is active and well, and otherwise 1, so that it sorts last
	topicLoad   image.Load
	clusterLoad image.Load
}

// newPlacer returns a placer over the given brokers, for a topic that already has the existing partitions.
func newPlacer(img *image.Image, ids []int32, existing []*image.Partition) *placer {
	pl := &placer{}
	for _, id := range ids {
		c := &candidate{id: id, penalty: 1, clusterLoad: img.Load(id)}
		broker := img.Broker(id)
		if broker != nil {
			c.rack = broker.Rack
		}
		if broker.Active() {
			pl.active++
		}
		if broker.Active() && broker.Sickness == image.Well {
			c.penalty = 0
			pl.healthy++
		}

		for _, p := range existing {
			if i := slices.Index(p.Replicas, id); i >= 0 {
				addReplica(&c.topicLoad, i == 0)
			}
		}
		pl.brokers = append(pl.brokers, c)
	}
	return pl
}

func addReplica(load *image.Load, preferred bool) {
	load.Replicas++
	if preferred {
		load.Preferred++
	}
}

func (c *candidate) assign(preferred bool) {
	addReplica(&c.topicLoad, preferred)
	addReplica(&c.clusterLoad, preferred)
}

// placeAll returns the replicas of count new partitions. There must be at least factor brokers, and one of them must be active.
func (pl *placer) placeAll(count, factor int) [][]int32 {
	assignment := make([][]int32, count)
	for i := range assignment {
		assignment[i] = pl.place(factor)
	}

	// A follower is chosen before the leaders of later partitions are, so its broker may turn out to have had enough.
	byID := map[int32]*candidate{}
	for _, c := range pl.brokers {
		byID[c.id] = c
	}
	for _, replicas := range slices.Backward(assignment) {
		for slot := 1; slot < len(replicas); slot++ {
			pl.reconsiderFollower(replicas, slot, byID)
		}
	}
	return assignment
}

// reconsiderFollower passes one replica to the least loaded broker that makes the loads more even, and is no worse for health or racks.
func (pl *placer) reconsiderFollower(replicas []int32, slot int, byID map[int32]*candidate) {
	from := byID[replicas[slot]]
	othersInRack := func(rack string) (n int) {
		for _, id := range replicas {
			if id != from.id && byID[id].rack == rack {
				n++
			}
		}
		return n
	}

	best := from
	for _, c := range pl.brokers {
		topicGap, clusterGap := from.topicLoad.Replicas-c.topicLoad.Replicas, from.clusterLoad.Replicas-c.clusterLoad.Replicas
		evens := topicGap > 1 || topicGap == 1 && clusterGap > 1
		if !evens || c.penalty > from.penalty || slices.Contains(replicas, c.id) || othersInRack(c.rack) > othersInRack(from.rack) {
			continue
		}
		if cmp.Or(c.topicLoad.Replicas-best.topicLoad.Replicas, c.clusterLoad.Replicas-best.clusterLoad.Replicas) < 0 {
			best = c
		}
	}
	from.topicLoad.Replicas--
	from.clusterLoad.Replicas--
	best.assign(false)
	replicas[slot] = best.id
}

// place returns the replicas of one new partition.
func (pl *placer) place(factor int) []int32 {
	// If inactive brokers must hold replicas anyway, they get their share of preferred leaderships for when they return.
	penaltyWeight := 0
	if pl.healthy >= factor {
		penaltyWeight = 1
	}

	leader := slices.MinFunc(pl.brokers, func(a, b *candidate) int {
		return cmp.Or(
			penaltyWeight*(a.penalty-b.penalty),
			a.topicLoad.Preferred-b.topicLoad.Preferred,
			a.clusterLoad.Preferred-b.clusterLoad.Preferred,
			a.topicLoad.Replicas-b.topicLoad.Replicas,
			a.clusterLoad.Replicas-b.clusterLoad.Replicas,
		)
	})
	leader.assign(true)
	replicas := pl.addFollowers([]int32{leader.id}, factor)

	// The first follower takes over when the leader fails. Varying it spreads that leader's partitions over the others.
	if factor > 2 {
		next := 1 + leader.clusterLoad.Preferred%(factor-1)
		replicas[1], replicas[next] = replicas[next], replicas[1]
	}
	return replicas
}

// addFollowers returns replicas with followers added, until there are factor in all or no broker is left.
func (pl *placer) addFollowers(replicas []int32, factor int) []int32 {
	for len(replicas) < factor {
		var free []*candidate
		replicasInRack := map[string]int{}
		for _, c := range pl.brokers {
			if slices.Contains(replicas, c.id) {
				replicasInRack[c.rack]++
			} else {
				free = append(free, c)
			}
		}
		if len(free) == 0 {
			break
		}

		// A tie goes to the first in the list, so rotating the list keeps the same brokers from always being paired.
		pl.followers++
		free = rotate(free, pl.followers/len(pl.brokers)%len(free))
		best := slices.MinFunc(free, func(a, b *candidate) int {
			return cmp.Or(
				a.penalty-b.penalty,
				replicasInRack[a.rack]-replicasInRack[b.rack],
				a.topicLoad.Replicas-b.topicLoad.Replicas,
				a.clusterLoad.Replicas-b.clusterLoad.Replicas,
			)
		})
		best.assign(false)
		replicas = union(replicas, best.id)
	}
	return replicas
}

// rotate returns a copy of items that begins at the index first.
func rotate[T any](items []T, first int) []T { return slices.Concat(items[first:], items[:first]) }
