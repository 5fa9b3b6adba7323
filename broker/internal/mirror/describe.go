package mirror

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// describeTimeout is all that silent brokers add to a description.
	describeTimeout = 3 * time.Second
	// freshFor is how long a partition that was at the source's end counts as having no lag. An idle one is confirmed by each fetch.
	freshFor = 4 * maxFetchWait
)

// Describe serves a client's DescribeMirrors. It takes the states from the metadata, and the rest from the partitions' leaders.
func (m *Manager) Describe(ctx context.Context, args private.DescribeMirrorsArgs) (result private.Mirrors, err error) {
	img := m.Images.Current()
	mirrors := img.Mirrors()
	if args.Mirror != "" {
		mirror, err := controller.FindMirror(img, args.Mirror)
		if err != nil {
			return result, err
		}
		mirrors = []*image.Mirror{mirror}
	}
	if len(mirrors) == 0 {
		return result, nil
	}

	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	answers, missing := askBrokers(ctx, m, args, func() (private.Mirrors, error) { return m.DescribeOwn(args), nil })
	result.Missing = missing
	for _, mirror := range mirrors {
		result.Mirrors = append(result.Mirrors, merge(img, mirror, answers))
	}
	return result, nil
}

// DescribeOwn returns what only this broker knows: the partitions that it leads, and the outcome of its syncs.
func (m *Manager) DescribeOwn(args private.DescribeMirrorsArgs) (own private.Mirrors) {
	for _, mirror := range m.image.Load().Mirrors() {
		if r := m.runner(mirror.Name); r != nil && (args.Mirror == "" || args.Mirror == mirror.Name) {
			own.Mirrors = append(own.Mirrors, r.describe())
		}
	}
	return own
}

func (r *runner) describe() private.Mirror {
	nowMs, syncInterval := r.m.Clock.NowMs(), r.m.Config().MirrorSyncInterval
	r.mu.Lock()
	defer r.mu.Unlock()
	byTopic := map[string][]private.MirrorPartition{}
	for _, p := range r.partitions {
		byTopic[p.topic] = append(byTopic[p.topic], p.describe(r.m.NodeID, nowMs, syncInterval))
	}

	described := private.Mirror{
		Name:     r.name,
		Problems: slices.Concat(r.topicSync.problems, r.groupSync.problems), Notes: slices.Concat(r.topicSync.notes, r.groupSync.notes),
	}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		described.Topics = append(described.Topics, private.MirrorTopic{Name: name, Partitions: byTopic[name]})
	}
	return described
}

func (p *partition) describe(self int32, nowMs int64, syncInterval time.Duration) private.MirrorPartition {
	p.refresh()
	offsets := p.leader.Offsets()
	d := private.MirrorPartition{
		Partition: p.ref.Partition, Leader: self, End: new(offsets.HighWatermark),
		OpenTransactions: offsets.LastStable < offsets.HighWatermark,
	}
	if p.state != image.MirrorFailed {
		d.Obstacle = p.obstacle
	}
	if p.sourceEnd == unknown || !p.state.IsCopy() {
		return d
	}

	d.SourceEnd, d.StillMs = new(p.sourceEnd), time.Since(p.stillSince).Milliseconds()
	if p.watchesSource() && p.obstacle == "" {
		d.Records = new(max(0, p.sourceEnd-offsets.HighWatermark))
	}
	fresh := freshFor
	if p.state == image.MirrorPaused {
		fresh += syncInterval
	}
	switch {
	case d.Records != nil && p.atSourceEnd() && time.Since(p.heardAt) < fresh:
		d.Seconds = new(0.0)
	case !p.reached.at.IsZero():
		d.Seconds = new(time.Since(p.reached.at).Round(time.Millisecond).Seconds())
	case p.lastTimestampMs > 0:
		d.Seconds = new(float64(max(0, nowMs-p.lastTimestampMs)) / 1000)
	}
	if p.atSourceEnd() && time.Since(p.heardAt) >= fresh {
		d.Records = nil // The source has gone silent, and may have records of which nothing is known.
	}
	return d
}

// merge describes a mirror from the metadata and the brokers' answers.
func merge(img *image.Image, mirror *image.Mirror, answers map[int32]private.Mirrors) private.Mirror {
	merged := private.Mirror{
		Name: mirror.Name, Source: mirror.Source, ClusterID: mirror.ClusterID,
		TopicPattern: mirror.Topics, GroupPattern: mirror.Groups, ACLs: mirror.ACLs, Topics: []private.MirrorTopic{},
	}
	reported := map[string][]private.MirrorPartition{}
	for _, answer := range answers {
		if i := slices.IndexFunc(answer.Mirrors, func(m private.Mirror) bool { return m.Name == mirror.Name }); i >= 0 {
			own := answer.Mirrors[i]
			merged.Problems, merged.Notes = append(merged.Problems, own.Problems...), append(merged.Notes, own.Notes...)
			for _, t := range own.Topics {
				reported[t.Name] = append(reported[t.Name], t.Partitions...)
			}
		}
	}
	merged.Problems, merged.Notes = sortedSet(merged.Problems), sortedSet(merged.Notes)

	topics := img.MirroredTopics(mirror.Name)
	var lags []private.MirrorLag
	for _, t := range topics {
		described := describeTopic(t, reported[t.Name])
		merged.Topics = append(merged.Topics, described)
		if t.Mirror.State.IsCopy() {
			lags = append(lags, described.MirrorLag)
		}
	}
	merged.State, merged.MirrorLag = stateOf(mirror, topics).String(), totalLag(lags)
	return merged
}

func sortedSet(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func describeTopic(t *image.Topic, reported []private.MirrorPartition) private.MirrorTopic {
	described := private.MirrorTopic{Name: t.Name, State: t.Mirror.State.String(), Failure: t.Mirror.Failure, Detail: t.Mirror.Detail}
	for index := range t.Mirror.Partitions {
		p := private.MirrorPartition{Partition: int32(index), Leader: t.Partitions[index].Leader}
		if state, _ := t.MirrorOf(p.Partition); state.ReadOnly() {
			p.Obstacle = "it has no leader here that answers"
		}
		described.Partitions = append(described.Partitions, p)
	}
	for _, p := range reported {
		if int(p.Partition) < len(described.Partitions) && described.Partitions[p.Partition].Leader == p.Leader {
			described.Partitions[p.Partition] = p
		}
	}

	lags := make([]private.MirrorLag, len(described.Partitions))
	for index, stored := range t.Mirror.Partitions {
		p := &described.Partitions[index]
		p.Skipped, p.SkippedFrom, p.SkippedTo = stored.Skipped, stored.SkippedFrom, stored.SkippedTo
		lags[index] = p.MirrorLag
	}
	described.MirrorLag = totalLag(lags)
	return described
}

// totalLag adds up the records, and takes the most seconds. Each is known only if it is known for every part.
func totalLag(parts []private.MirrorLag) (total private.MirrorLag) {
	if len(parts) == 0 {
		return total
	}
	total = private.MirrorLag{Records: new(int64(0)), Seconds: new(0.0)}
	for _, part := range parts {
		if part.Records == nil {
			total.Records = nil
		} else if total.Records != nil {
			*total.Records += *part.Records
		}
		if part.Seconds == nil {
			total.Seconds = nil
		} else if total.Seconds != nil {
			*total.Seconds = max(*total.Seconds, *part.Seconds)
		}
	}
	return total
}

// stateOf returns the state of those of a mirror's topics that need attention most.
func stateOf(mirror *image.Mirror, topics []*image.Topic) image.MirrorState {
	for _, state := range []image.MirrorState{image.MirrorFailed, image.Promoting, image.MirrorPaused, image.Mirroring} {
		if slices.ContainsFunc(topics, func(t *image.Topic) bool { return t.Mirror.State == state }) {
			return state
		}
	}
	switch {
	case mirror.Ended:
		return image.Promoted
	case mirror.Paused:
		return image.MirrorPaused
	}
	return image.Mirroring
}
