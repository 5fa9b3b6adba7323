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

// maxLookupBytes bounds the groups whose lag a scrape looks up in full, by their memory. It is about 60,000 offsets.
const maxLookupBytes = 8 << 20

// shortlist is the groups whose lag a scrape reports, and counts of the others.
type shortlist struct {
	groups []inspect.Group // To be looked up in full, with ages.
	summed []inspect.Lag   // Of the further groups, one for each topic, and without ages.
	total  int
	// Of the groups left out: their pairs of group and topic with a known lag, and the groups with some that is not.
	omitted, unknown int
}

// shortlist returns all groups if they are few and small. Asking for the lag of each takes seconds otherwise, so then
// those furthest behind are picked in the coordinator's memory.
func (s scrape) shortlist(ctx context.Context, view *inspect.View) shortlist {
	count, err := s.Groups.Count(ctx)
	if err == nil && (count.Used > maxLagSeries || s.Groups.Memory().Used > maxLookupBytes) {
		if list, err := s.furthestBehind(ctx, view); err == nil {
			return list
		}
	}
	groups := view.Groups(ctx, s.NodeID) // This also reports a shard that is loading.
	return shortlist{groups: groups, total: len(groups)}
}

func (s scrape) furthestBehind(ctx context.Context, view *inspect.View) (shortlist, error) {
	distinct := make(map[protocol.TopicPartition]bool)
	err := s.Groups.EachGroup(ctx, func(g group.Progress) {
		for _, p := range g.Positions {
			distinct[p.TopicPartition] = true
		}
	})
	if err != nil {
		return shortlist{}, err
	}
	partitions := slices.Collect(maps.Keys(distinct))
	r := &ranking{
		limit: maxLagSeries, lookupBytes: maxLookupBytes, coordinator: s.NodeID, byTopic: make(map[string]int64),
		starts: view.Offsets(ctx, partitions, inspect.LogStart), ends: view.Offsets(ctx, partitions, inspect.HighWatermark),
	}
	err = s.Groups.EachGroup(ctx, r.add)
	return r.finish(), err
}

// ranking keeps the groups with the largest lag on any one topic. They hold the largest pairs of group and topic.
type ranking struct {
	limit        int
	lookupBytes  int64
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
	bytes   int64
	byTopic map[string]int64 // Set once it is kept.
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
	ranked.byTopic = maps.Clone(r.byTopic)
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
	ranked := rankedGroup{lag: inspect.Unknown, bytes: g.Bytes}
	ranked.Group = inspect.Group{ID: g.ID, Type: g.Type, State: g.State, Coordinator: r.coordinator}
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
	slices.SortFunc(r.kept, compareRanks)
	if len(r.kept) <= r.limit {
		return
	}
	for _, g := range r.kept[r.limit:] {
		r.leaveOut(g)
	}
	r.kept = r.kept[:r.limit]
	r.last = new(r.kept[r.limit-1])
}

// finish spends the lookups on the groups that are furthest behind. A share group always gets one, since only its
// coordinator's answer leaves out what needs no delivery.
func (r *ranking) finish() shortlist {
	r.cutToLimit()
	for i, g := range r.kept {
		affordable := i == 0 || g.bytes <= r.lookupBytes
		if g.Type == "share" || g.lag > 0 && affordable {
			r.lookupBytes -= g.bytes
			r.list.groups = append(r.list.groups, g.Group)
			continue
		}
		for topic, records := range g.byTopic {
			r.list.summed = append(r.list.summed, inspect.Lag{Group: g.ID, TopicPartition: protocol.TopicPartition{Topic: topic}, Records: records})
		}
	}
	return r.list
}
