package metrics

import (
	"context"
	"maps"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// LagSampler measures the lags of the groups that a broker coordinates, for the console's charts. It is for one goroutine.
type LagSampler struct {
	*api.Handlers
	// Dial connects to any broker, this one included.
	Dial link.Dialer
	// Enabled is false for a broker without an HTTP port, which then knows its lags only while it has no groups.
	Enabled bool

	// last is the last sample that was whole. While nothing moves it is returned again, so idle groups cost next to nothing.
	last *lagSample
}

// lagSample is some lags, and all that they follow from.
type lagSample struct {
	groups       groupsVersion
	partitions   []protocol.TopicPartition
	starts, ends map[protocol.TopicPartition]int64
	lags         []traffic.GroupLag
}

// groupsVersion changes with any group's positions, since each change of those is a write to __consumer_offsets, or a new leader of it.
type groupsVersion struct {
	image        *image.Image
	bytesWritten int64
}

// Sample returns each group's lag on each topic. The caller must not change the list.
func (s *LagSampler) Sample(ctx context.Context) ([]traffic.GroupLag, private.Coverage) {
	last := s.last
	s.last = nil
	view := inspect.Open(s.Images.Current(), s.Dial).WithReplicas(s.Replicas)
	defer view.Close()
	coverage := private.Whole
	if view.GroupsOffline() {
		coverage = private.Partial
	}

	count, err := s.Groups.Count(ctx)
	switch {
	case err == nil && count.Used == 0:
		return nil, coverage
	case err != nil || !s.Enabled:
		return nil, private.Unknown
	}

	next := &lagSample{groups: s.groupsVersion(view.Image)}
	sameGroups := last != nil && last.groups == next.groups
	if sameGroups {
		next.partitions = last.partitions
	} else {
		next.partitions, err = partitionsInUse(ctx, s.Groups)
	}
	if err != nil {
		return nil, private.Unknown
	}
	next.starts = view.Offsets(ctx, next.partitions, inspect.LogStart)
	next.ends = view.Offsets(ctx, next.partitions, inspect.HighWatermark)

	if sameGroups && maps.Equal(last.starts, next.starts) && maps.Equal(last.ends, next.ends) {
		s.last = last
		return last.lags, coverage
	}
	if !s.measure(ctx, view, next) {
		return next.lags, private.Partial
	}
	s.last = next
	return next.lags, coverage
}

func (s *LagSampler) groupsVersion(img *image.Image) groupsVersion {
	version := groupsVersion{image: img}
	offsets := img.Topic(systopic.Offsets)
	for index := 0; offsets != nil && index < len(offsets.Partitions); index++ {
		if partition, err := s.Replicas.Lookup(replica.Ref{Topic: systopic.Offsets, Partition: int32(index)}); err == nil {
			version.bytesWritten += partition.Traffic().BytesIn
		}
	}
	return version
}

// measure fills in the sample's lags, and reports whether every group is among them.
func (s *LagSampler) measure(ctx context.Context, view *inspect.View, sample *lagSample) (complete bool) {
	var shareGroups []inspect.Group
	r := &ranking{coordinator: s.NodeID, starts: sample.starts, ends: sample.ends, byTopic: map[string]int64{}}
	err := s.Groups.EachGroup(ctx, func(g group.Progress) {
		measured := r.measure(g)
		if g.Type == inspect.ShareGroup {
			shareGroups = append(shareGroups, measured.Group)
			return
		}
		for topic, records := range r.byTopic {
			// The offsets of a deleted topic linger for a moment.
			if known := view.Topic(topic); known != nil {
				sample.lags = append(sample.lags, traffic.GroupLag{Group: g.ID, Topic: known.Name, Records: records})
			}
		}
	})

	// Only its coordinator's answer leaves out the records that a share group has finished ahead of its start offset.
	lags, unanswered := view.Lags(ctx, shareGroups)
	sums := map[lagLabels]int64{}
	for _, lag := range lags {
		labels := lagLabels{lag.Group, lag.Topic}
		sums[labels] = inspect.AddRecords(sums[labels], lag.Records)
	}
	for labels, records := range sums {
		sample.lags = append(sample.lags, traffic.GroupLag{Group: labels.group, Topic: labels.topic, Records: records})
	}
	return err == nil && len(unanswered) == 0
}
