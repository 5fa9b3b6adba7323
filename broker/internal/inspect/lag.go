package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// MaxAges is how many partitions one call of Lags reads a batch from.
	MaxAges = 1000
	// groupsPerRequest keeps a request far below its size limit.
	groupsPerRequest = 100
	// ageBytes is room for the markers that may stand before the next records.
	ageBytes = 4 << 10
)

// Lag is how far a group is behind on one partition.
type Lag struct {
	Group string
	protocol.TopicPartition
	Committed, HighWatermark, Records int64
	// Age is how long the oldest unread batch has been readable, if HasAge.
	Age    time.Duration
	HasAge bool
	next   int64 // Committed, or the log's start if retention has passed it.
}

// Lags returns the lag on each partition that the groups have an offset for,
// sorted by group and partition, and without ages.
func (v *View) Lags(ctx context.Context, groups []Group) []Lag {
	var lags []Lag
	byCoordinator := make(map[int32][]kmsg.OffsetFetchRequestGroup)
	for _, g := range groups {
		if g.Type == "share" {
			lags = append(lags, v.shareOffsets(ctx, g)...)
		} else {
			byCoordinator[g.Coordinator] = append(byCoordinator[g.Coordinator], kmsg.OffsetFetchRequestGroup{Group: g.ID})
		}
	}
	for node, asked := range byCoordinator {
		for chunk := range slices.Chunk(asked, groupsPerRequest) {
			lags = append(lags, v.commits(ctx, node, chunk)...)
		}
	}
	distinct := make(map[protocol.TopicPartition]bool)
	for _, l := range lags {
		distinct[l.TopicPartition] = true
	}
	partitions := slices.Collect(maps.Keys(distinct))
	starts, ends := v.Offsets(ctx, partitions, LogStart), v.Offsets(ctx, partitions, HighWatermark)
	known := lags[:0]
	for _, l := range lags {
		end, ok := ends[l.TopicPartition]
		if !ok || l.Committed < 0 {
			continue
		}
		l.HighWatermark, l.next = end, max(l.Committed, starts[l.TopicPartition])
		if l.Records < 0 {
			l.Records = max(0, end-l.next)
		}
		known = append(known, l)
	}
	slices.SortFunc(known, func(a, b Lag) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return known
}

func (v *View) commits(ctx context.Context, node int32, groups []kmsg.OffsetFetchRequestGroup) (lags []Lag) {
	resp, err := ask[*kmsg.OffsetFetchResponse](ctx, v, node, &kmsg.OffsetFetchRequest{Version: 8, Groups: groups})
	if err != nil {
		return nil
	}
	for _, g := range resp.Groups {
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				lags = append(lags, Lag{Group: g.Group, TopicPartition: tp, Committed: p.Offset, Records: -1})
			}
		}
	}
	return lags
}

// shareOffsets takes the coordinator's count, since records past a share group's
// start offset may have been acknowledged.
func (v *View) shareOffsets(ctx context.Context, g Group) (lags []Lag) {
	req := &kmsg.DescribeShareGroupOffsetsRequest{Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: g.ID}}}
	resp, err := ask[*kmsg.DescribeShareGroupOffsetsResponse](ctx, v, g.Coordinator, req)
	if err != nil {
		return nil
	}
	for _, t := range resp.Groups[0].Topics {
		for _, p := range t.Partitions {
			tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			lags = append(lags, Lag{Group: g.ID, TopicPartition: tp, Committed: p.StartOffset, Records: p.Lag})
		}
	}
	return lags
}

// AddAges fills in the ages, for the MaxAges partitions that are most behind.
func (v *View) AddAges(ctx context.Context, lags []Lag) {
	var behind []*Lag
	for i := range lags {
		if l := &lags[i]; l.Records > 0 {
			behind = append(behind, l)
		} else {
			l.HasAge = true
		}
	}
	slices.SortStableFunc(behind, func(a, b *Lag) int { return cmp.Compare(b.Records, a.Records) })
	for _, l := range behind[:min(len(behind), MaxAges)] {
		batches, err := v.Batches(ctx, l.TopicPartition, l.next, ageBytes)
		l.HasAge = err == nil
		for _, b := range batches {
			if !b.Control() && b.Count() > 0 {
				// The setting was checked when it was stored, and is 0 if absent.
				delayMs, _ := strconv.ParseInt(v.Topic(l.Topic).Configs["delivery.delay.ms"], 10, 64)
				l.Age, l.HasAge = max(0, time.Since(time.UnixMilli(b.MaxTimestamp()+delayMs))), b.MaxTimestamp() >= 0
				break
			}
		}
	}
}
