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
	// Committed is negative if the partition is assigned and has no commit. For a share group it is the start offset.
	Committed int64
	// Both are Unknown if the partition's leader gave no answer.
	HighWatermark, Records int64
	// Age is how long the oldest unread record has been readable. It means nothing unless HasAge is set.
	Age    time.Duration
	HasAge bool

	// firstUnread is Committed, or the log's start if that is higher: deleted records are no lag.
	firstUnread int64
	// countedByCoordinator is set for a share group. Its members may have acknowledged records past the start offset, so Records is
	// not a difference of offsets.
	countedByCoordinator bool
}

// AddRecords adds up lags. The sum is Unknown if a part of it is.
func AddRecords(sum, records int64) int64 {
	if sum == Unknown || records == Unknown {
		return Unknown
	}
	return sum + records
}

// Lags returns the lag on each partition that the groups have an offset for or are assigned. The lags are sorted by group and
// partition, and have no ages. A group whose coordinator gave no full answer is in unanswered instead.
func (v *View) Lags(ctx context.Context, groups []Group) (lags []Lag, unanswered map[string]bool) {
	unanswered = make(map[string]bool)
	for asked := range perRequest(groups) {
		found, err := v.positions(ctx, asked)
		if err == nil {
			lags = append(lags, found...)
			continue
		}
		for _, g := range asked {
			unanswered[g.ID] = true
		}
	}

	// The offsets of a deleted topic linger for a moment.
	lags = slices.DeleteFunc(lags, func(lag Lag) bool { return v.Topic(lag.Topic).Partition(lag.Partition) == nil })
	// The logs' ends are read after the commits, so that no commit appears to be ahead of its log.
	v.compareWithLogs(ctx, lags)

	slices.SortFunc(lags, func(a, b Lag) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return lags, unanswered
}

// compareWithLogs fills in what the partitions' leaders know.
func (v *View) compareWithLogs(ctx context.Context, lags []Lag) {
	distinct := make(map[protocol.TopicPartition]bool)
	for _, lag := range lags {
		distinct[lag.TopicPartition] = true
	}
	partitions := slices.Collect(maps.Keys(distinct))
	starts := v.Offsets(ctx, partitions, LogStart)
	ends := v.Offsets(ctx, partitions, HighWatermark)

	for i := range lags {
		lag := &lags[i]
		start, hasStart := starts[lag.TopicPartition]
		end, hasEnd := ends[lag.TopicPartition]
		if !hasStart || !hasEnd {
			lag.HighWatermark, lag.Records = Unknown, Unknown
			continue
		}

		lag.HighWatermark = end
		lag.firstUnread = max(lag.Committed, start)
		if !lag.countedByCoordinator {
			lag.Records = max(0, end-lag.firstUnread)
		}
	}
}

// positions returns a Lag for each partition of some groups, with what their coordinator knows. The groups must have one type and one
// coordinator.
func (v *View) positions(ctx context.Context, groups []Group) ([]Lag, error) {
	if groups[0].Type == ShareGroup {
		return v.shareOffsets(ctx, groups)
	}
	lags, err := v.committedOffsets(ctx, groups)
	if err != nil {
		return nil, err
	}

	withMembers := slices.DeleteFunc(slices.Clone(groups), func(g Group) bool { return g.State == "Empty" })
	members, err := v.Members(ctx, withMembers)
	return appendUncommitted(lags, members), err
}

// appendUncommitted adds the assigned partitions that lags lacks. A consumer that is stuck on its first record has no commit, and is
// behind by the whole log.
func appendUncommitted(lags []Lag, members []Member) []Lag {
	if len(members) == 0 {
		return lags
	}
	type groupPartition struct {
		group string
		protocol.TopicPartition
	}
	listed := make(map[groupPartition]bool, len(lags))
	for _, lag := range lags {
		listed[groupPartition{lag.Group, lag.TopicPartition}] = true
	}

	for _, member := range members {
		for _, tp := range member.Assigned {
			key := groupPartition{member.Group, tp}
			if !listed[key] {
				listed[key] = true
				lags = append(lags, Lag{Group: member.Group, TopicPartition: tp, Committed: Unknown})
			}
		}
	}
	return lags
}

func (v *View) committedOffsets(ctx context.Context, groups []Group) (lags []Lag, err error) {
	// Version 8 takes several groups (KIP-709). A group with no list of topics asks for all its offsets.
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
		for _, topic := range g.Topics {
			for _, p := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
				tp := protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}
				lags = append(lags, Lag{Group: g.Group, TopicPartition: tp, Committed: p.Offset})
			}
		}
	}
	return lags, err
}

func (v *View) shareOffsets(ctx context.Context, groups []Group) (lags []Lag, err error) {
	// Version 1 has the lag, which is -1, and so Unknown, where the coordinator cannot tell.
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
		for _, topic := range g.Topics {
			for _, p := range topic.Partitions {
				lags = append(lags, Lag{
					Group: g.GroupID, TopicPartition: protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition},
					Committed: p.StartOffset, Records: p.Lag, countedByCoordinator: true,
				})
			}
		}
	}
	return lags, err
}
