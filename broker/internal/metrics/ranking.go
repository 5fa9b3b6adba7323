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

// maxLookupBytes bounds the groups whose lag a scrape looks up by request, by their memory in the coordinator. It is about 60,000
// offsets.
const maxLookupBytes = 8 << 20

// groupSelection is the groups whose lag a scrape reports, and counts of the others.
type groupSelection struct {
	// toLookUp has the groups whose lag is asked for by request, partition by partition and with ages.
	toLookUp []inspect.Group
	// summed has the lags of further groups, one for each topic and without ages.
	summed []inspect.Lag
	// total counts all this broker's groups.
	total int
	// Of the groups that are left out, omitted counts the topics with a known lag, and unknown the groups with some that is not.
	omitted, unknown int
}

// selectGroups takes all groups if they are few and small. Otherwise, to ask for the lag of each would take seconds and copy all their
// offsets, so those furthest behind are picked in the coordinator's memory.
func (s scrape) selectGroups(ctx context.Context) groupSelection {
	count, err := s.Groups.Count(ctx)
	tooMany := err == nil && (count.Used > maxLagSeries || s.Groups.Memory().Used > maxLookupBytes)
	if tooMany {
		selection, err := s.selectFurthestBehind(ctx)
		if err == nil {
			return selection
		}
	}

	// An error above means that the coordinator is loading. ListGroups then fails too, which marks the lags as incomplete.
	groups := s.view.Groups(ctx, s.NodeID)
	selection := groupSelection{toLookUp: groups, total: len(groups)}
	if s.view.Failures()[s.NodeID] != nil {
		// Nobody knows how many groups are missing from the list. They count as one, so that the alert fires if this lasts.
		selection.unknown = 1
	}
	return selection
}

// selectFurthestBehind goes through the groups twice: to learn which partitions' offsets it needs, and to rank the groups by those.
// It cannot ask for the offsets meanwhile, because the coordinator waits while a group is visited.
func (s scrape) selectFurthestBehind(ctx context.Context) (groupSelection, error) {
	partitions, err := partitionsInUse(ctx, s.Groups)
	if err != nil {
		return groupSelection{}, err
	}

	r := &ranking{
		limit: maxLagSeries, lookupBytes: maxLookupBytes, coordinator: s.NodeID,
		starts:  s.view.Offsets(ctx, partitions, inspect.LogStart),
		ends:    s.view.Offsets(ctx, partitions, inspect.HighWatermark),
		byTopic: make(map[string]int64),
	}
	err = s.Groups.EachGroup(ctx, r.add)
	return r.finish(), err
}

// partitionsInUse returns those on which any of this broker's groups has a position.
func partitionsInUse(ctx context.Context, groups *group.Coordinator) ([]protocol.TopicPartition, error) {
	distinct := make(map[protocol.TopicPartition]bool)
	err := groups.EachGroup(ctx, func(g group.Progress) {
		for _, position := range g.Positions {
			distinct[position.TopicPartition] = true
		}
	})
	return slices.Collect(maps.Keys(distinct)), err
}

// ranking keeps the limit groups with the largest lag on any one topic. The limit largest series must be among theirs. It holds at
// most twice that many groups at a time, however many it is shown.
type ranking struct {
	limit       int
	lookupBytes int64 // It is what is left of maxLookupBytes.
	coordinator int32
	// A partition whose leader gave no answer is missing from these.
	starts, ends map[protocol.TopicPartition]int64

	// byTopic has the lags of the group that was measured last. It is reused, so that a group that is left out allocates nothing.
	byTopic map[string]int64
	kept    []rankedGroup
	// lowestKept is the last of kept when that was last cut to the limit, or nil. No group below it has a chance.
	lowestKept *rankedGroup
	selection  groupSelection
}

type rankedGroup struct {
	inspect.Group
	lag        int64 // It is the largest known lag on one topic, or inspect.Unknown if there is none.
	series     int   // It counts the topics with a known lag.
	hasUnknown bool
	bytes      int64
	byTopic    map[string]int64 // It is set once the group is kept.
}

// compareRanks puts the largest lag first. It settles ties by ID, so that each scrape reports the same groups.
func compareRanks(a, b rankedGroup) int {
	return cmp.Or(cmp.Compare(b.lag, a.lag), cmp.Compare(a.ID, b.ID))
}

func (r *ranking) add(g group.Progress) {
	r.selection.total++
	ranked := r.measure(g)
	if r.lowestKept != nil && compareRanks(ranked, *r.lowestKept) > 0 {
		r.leaveOut(ranked)
		return
	}

	ranked.byTopic = maps.Clone(r.byTopic)
	r.kept = append(r.kept, ranked)
	if len(r.kept) >= 2*r.limit {
		r.cutToLimit()
	}
}

// measure leaves the group's lag on each topic in byTopic.
func (r *ranking) measure(g group.Progress) rankedGroup {
	clear(r.byTopic)
	for _, position := range g.Positions {
		r.byTopic[position.Topic] = inspect.AddRecords(r.byTopic[position.Topic], r.recordsAfter(position))
	}

	ranked := rankedGroup{
		Group: inspect.Group{ID: g.ID, Type: g.Type, State: g.State, Coordinator: r.coordinator},
		lag:   inspect.Unknown, bytes: g.Bytes,
	}
	for _, records := range r.byTopic {
		if records == inspect.Unknown {
			ranked.hasUnknown = true
			continue
		}
		ranked.lag = max(ranked.lag, records)
		ranked.series++
	}
	return ranked
}

// recordsAfter counts as inspect.View.Lags does: from the log's start if the position is below it.
func (r *ranking) recordsAfter(position group.Position) int64 {
	start, hasStart := r.starts[position.TopicPartition]
	end, hasEnd := r.ends[position.TopicPartition]
	if !hasStart || !hasEnd {
		return inspect.Unknown
	}
	return max(0, end-max(position.Offset, start))
}

func (r *ranking) leaveOut(g rankedGroup) {
	r.selection.omitted += g.series
	if g.hasUnknown {
		r.selection.unknown++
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
	r.lowestKept = new(r.kept[r.limit-1])
}

// finish spends the lookups on the groups that are furthest behind, and on no more than can get an age. The first gets one however
// large it is. So does every share group, since only its coordinator's answer leaves out the records that need no delivery.
func (r *ranking) finish() groupSelection {
	r.cutToLimit()
	for i, g := range r.kept {
		affordable := i == 0 || g.bytes <= r.lookupBytes && i < inspect.MaxAges
		if g.Type == inspect.ShareGroup || g.lag > 0 && affordable {
			r.lookupBytes -= g.bytes
			r.selection.toLookUp = append(r.selection.toLookUp, g.Group)
			continue
		}

		for topic, records := range g.byTopic {
			lag := inspect.Lag{Group: g.ID, TopicPartition: protocol.TopicPartition{Topic: topic}, Records: records}
			r.selection.summed = append(r.selection.summed, lag)
		}
	}
	return r.selection
}
