package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// Unknown stands for an offset or a count that no broker could tell.
const Unknown = -1

// Lag is how far a group is behind on one partition.
type Lag struct {
	Group string
	protocol.TopicPartition
	// Committed is negative if the partition is assigned and has no commit. The other two may be Unknown.
	Committed, HighWatermark, Records int64
	// Age is how long the oldest unread record has been readable, if HasAge.
	Age    time.Duration
	HasAge bool
	next   int64 // Committed, or the log's start if that is higher.
	share  bool  // Records is the coordinator's count, since records past the start offset may have been acknowledged.
}

// AddRecords adds up lags. The sum is Unknown if a part of it is.
func AddRecords(sum, records int64) int64 {
	if sum == Unknown || records == Unknown {
		return Unknown
	}
	return sum + records
}

// Lags returns the lag on each partition that the groups have an offset for or are assigned, sorted by group and
// partition, and without ages. A group whose coordinator gave no full answer is in unanswered instead.
func (v *View) Lags(ctx context.Context, groups []Group) (lags []Lag, unanswered map[string]bool) {
	unanswered = make(map[string]bool)
	for chunk := range perRequest(groups) {
		found, err := v.groupPartitions(ctx, chunk)
		if err == nil {
			lags = append(lags, found...)
			continue
		}
		for _, g := range chunk {
			unanswered[g.ID] = true
		}
	}
	// The offsets of a deleted topic linger for a moment.
	lags = slices.DeleteFunc(lags, func(l Lag) bool { return v.Topic(l.Topic).Partition(l.Partition) == nil })
	v.measure(ctx, lags)
	slices.SortFunc(lags, func(a, b Lag) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return lags, unanswered
}

// measure fills in what the partitions' leaders know.
func (v *View) measure(ctx context.Context, lags []Lag) {
	distinct := make(map[protocol.TopicPartition]bool)
	for _, l := range lags {
		distinct[l.TopicPartition] = true
	}
	partitions := slices.Collect(maps.Keys(distinct))
	starts, ends := v.Offsets(ctx, partitions, LogStart), v.Offsets(ctx, partitions, HighWatermark)
	for i := range lags {
		l := &lags[i]
		start, hasStart := starts[l.TopicPartition]
		end, hasEnd := ends[l.TopicPartition]
		if !hasStart || !hasEnd {
			l.HighWatermark, l.Records = Unknown, Unknown
			continue
		}
		l.HighWatermark, l.next = end, max(l.Committed, start)
		if !l.share {
			l.Records = max(0, end-l.next)
		}
	}
}

// groupPartitions lists the partitions of groups that have one type and coordinator.
func (v *View) groupPartitions(ctx context.Context, groups []Group) ([]Lag, error) {
	if groups[0].Type == "share" {
		return v.shareOffsets(ctx, groups)
	}
	lags, err := v.commits(ctx, groups)
	if err != nil {
		return nil, err
	}
	members, err := v.Members(ctx, slices.DeleteFunc(slices.Clone(groups), func(g Group) bool { return g.State == "Empty" }))
	if len(members) == 0 {
		return lags, err
	}
	type key struct {
		group string
		protocol.TopicPartition
	}
	listed := make(map[key]bool, len(lags))
	for _, l := range lags {
		listed[key{l.Group, l.TopicPartition}] = true
	}
	// A consumer that is stuck on its first record has no commit, and is behind by the whole log.
	for _, m := range members {
		for _, tp := range m.Assigned {
			if !listed[key{m.Group, tp}] {
				listed[key{m.Group, tp}] = true
				lags = append(lags, Lag{Group: m.Group, TopicPartition: tp, Committed: Unknown})
			}
		}
	}
	return lags, err
}

func (v *View) commits(ctx context.Context, groups []Group) (lags []Lag, err error) {
	req := &kmsg.OffsetFetchRequest{Version: 8}
	for _, g := range groups {
		req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: g.ID})
	}
	resp, err := ask[*kmsg.OffsetFetchResponse](ctx, v, groups[0].Coordinator, req)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
				tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				lags = append(lags, Lag{Group: g.Group, TopicPartition: tp, Committed: p.Offset})
			}
		}
	}
	return lags, err
}

func (v *View) shareOffsets(ctx context.Context, groups []Group) (lags []Lag, err error) {
	req := &kmsg.DescribeShareGroupOffsetsRequest{Version: 1}
	for _, g := range groups {
		req.Groups = append(req.Groups, kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: g.ID})
	}
	resp, err := ask[*kmsg.DescribeShareGroupOffsetsResponse](ctx, v, groups[0].Coordinator, req)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		err = cmp.Or(err, groupError(g.ErrorCode))
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				lags = append(lags, Lag{Group: g.GroupID, TopicPartition: tp, Committed: p.StartOffset, Records: p.Lag, share: true})
			}
		}
	}
	return lags, err
}
