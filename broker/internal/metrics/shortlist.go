package metrics

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/protocol"
)

// shortlist is the groups whose lag a scrape looks up in full, and counts of the others.
type shortlist struct {
	groups []inspect.Group
	total  int
	// Of the groups left out: their pairs of group and topic with a known lag, and the groups with some that is not.
	omitted, unknown int
}

// shortlist returns all groups if they are few. Asking for the lag of each takes seconds once there are many, so then
// those furthest behind are picked in the coordinator's memory.
func (s scrape) shortlist(ctx context.Context, view *inspect.View) shortlist {
	if count, err := s.Groups.Count(ctx); err == nil && count.Used > maxLagSeries {
		if list, err := s.furthestBehind(ctx, view); err == nil {
			return list
		}
	}
	groups := view.Groups(ctx, s.NodeID) // This also reports a shard that is loading.
	return shortlist{groups: groups, total: len(groups)}
}

func (s scrape) furthestBehind(ctx context.Context, view *inspect.View) (shortlist, error) {
	distinct := make(map[protocol.TopicPartition]bool)
	err := s.Groups.Survey(ctx, func(g group.Progress) {
		for _, p := range g.Positions {
			distinct[p.TopicPartition] = true
		}
	})
	if err != nil {
		return shortlist{}, err
	}
	partitions := slices.Collect(maps.Keys(distinct))
	r := &ranking{
		limit: maxLagSeries, coordinator: s.NodeID, byTopic: make(map[string]int64),
		starts: view.Offsets(ctx, partitions, inspect.LogStart), ends: view.Offsets(ctx, partitions, inspect.HighWatermark),
	}
	err = s.Groups.Survey(ctx, r.add)
	return r.finish(), err
}

// ranking keeps the groups with the largest lag on any one topic. They hold the largest pairs of group and topic.
type ranking struct {
	limit        int
	coordinator  int32
	starts, ends map[protocol.TopicPartition]int64

	byTopic map[string]int64 // Scratch for one group.
	kept    []rankedGroup
	last    *rankedGroup // Of kept, when it was last cut to the limit.
	list    shortlist
}

type rankedGroup struct {
	inspect.Group
	lag     int64
	series  int
	unknown bool
}

// compareRanks settles ties by ID, so that each scrape reports the same groups.
func compareRanks(a, b rankedGroup) int {
	return cmp.Or(cmp.Compare(b.lag, a.lag), cmp.Compare(a.ID, b.ID))
}

func (r *ranking) add(g group.Progress) {
	r.list.total++
	ranked := r.measure(g)
	if r.last != nil && compareRanks(ranked, *r.last) > 0 {
		r.leaveOut(ranked)
		return
	}
	r.kept = append(r.kept, ranked)
	if len(r.kept) >= 2*r.limit {
		r.cutToLimit()
	}
}

func (r *ranking) measure(g group.Progress) rankedGroup {
	clear(r.byTopic)
	for _, p := range g.Positions {
		start, hasStart := r.starts[p.TopicPartition]
		end, hasEnd := r.ends[p.TopicPartition]
		records := int64(inspect.Unknown)
		if hasStart && hasEnd {
			records = max(0, end-max(p.Offset, start))
		}
		r.byTopic[p.Topic] = inspect.AddRecords(r.byTopic[p.Topic], records)
	}
	ranked := rankedGroup{Group: inspect.Group{ID: g.ID, Type: g.Type, State: g.State, Coordinator: r.coordinator}, lag: inspect.Unknown}
	for _, records := range r.byTopic {
		if records == inspect.Unknown {
			ranked.unknown = true
		} else {
			ranked.lag = max(ranked.lag, records)
			ranked.series++
		}
	}
	return ranked
}

func (r *ranking) leaveOut(g rankedGroup) {
	r.list.omitted += g.series
	if g.unknown {
		r.list.unknown++
	}
}

func (r *ranking) cutToLimit() {
	if len(r.kept) <= r.limit {
		return
	}
	slices.SortFunc(r.kept, compareRanks)
	for _, g := range r.kept[r.limit:] {
		r.leaveOut(g)
	}
	r.kept = r.kept[:r.limit]
	r.last = new(r.kept[r.limit-1])
}

func (r *ranking) finish() shortlist {
	r.cutToLimit()
	for _, g := range r.kept {
		r.list.groups = append(r.list.groups, g.Group)
	}
	return r.list
}
