package mirror

import (
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// stallTime is how long an obstacle has to last before the cluster's health shows it. An election on the source takes less.
const stallTime = 30 * time.Second

// Status is one broker's view of one mirror, for its metrics.
type Status struct {
	health.Mirror
	// TopicsByState counts all the mirror's topics. The other fields are about the partitions that this broker leads.
	TopicsByState map[image.MirrorState]int
	Lags          map[string]private.MirrorLag // They are by topic, for those that are not promoted.
	CopiedBytes   int64
	Skipped       int64
}

// Statuses returns one for each mirror, sorted by name.
func (m *Manager) Statuses() (all []Status) {
	img := m.image.Load()
	for _, mirror := range img.Mirrors() {
		topics := img.MirroredTopics(mirror.Name)
		status := Status{
			Mirror:        health.Mirror{Name: mirror.Name, State: stateOf(mirror, topics).String(), Topics: len(topics)},
			TopicsByState: map[image.MirrorState]int{}, Lags: map[string]private.MirrorLag{},
		}
		for _, t := range topics {
			status.TopicsByState[t.Mirror.State]++
			if t.Mirror.State.IsCopy() {
				status.Partitions += len(t.Partitions)
			}
			if t.Mirror.State == image.MirrorFailed {
				status.Failed = append(status.Failed, t.Name)
			}
		}
		if r := m.runner(mirror.Name); r != nil {
			r.fillStatus(&status)
		}
		all = append(all, status)
	}
	return all
}

func (r *runner) fillStatus(status *Status) {
	nowMs, syncInterval := r.m.Clock.NowMs(), r.m.Config().MirrorSyncInterval
	status.CopiedBytes = r.copiedBytes.Load()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sync := range []findings{r.topicSync, r.groupSync} {
		if len(sync.problems) > 0 && time.Since(sync.since) >= stallTime {
			status.Stalled = sync.problems[0]
		}
	}

	byTopic := map[string][]private.MirrorLag{}
	var all []private.MirrorLag
	var longestStalled *partition
	for _, p := range r.partitions {
		status.Skipped += p.stored.Skipped
		if p.state.IsCopy() {
			lag := p.describe(r.m.NodeID, nowMs, syncInterval).MirrorLag
			byTopic[p.topic], all = append(byTopic[p.topic], lag), append(all, lag)
		}
		shouldProgress := p.state == image.Mirroring || p.state == image.Promoting
		stalled := shouldProgress && p.obstacle != "" && time.Since(p.obstacleSince) >= stallTime
		if stalled && (longestStalled == nil || p.obstacleSince.Before(longestStalled.obstacleSince)) {
			longestStalled = p
		}
	}
	if p := longestStalled; p != nil {
		status.Stalled = fmt.Sprintf("partition %d of %s: %s", p.ref.Partition, p.topic, p.obstacle)
	}

	for topic, lags := range byTopic {
		status.Lags[topic] = totalLag(lags)
	}
	total := totalLag(all)
	status.Led, status.LagRecords, status.LagSeconds = len(all), total.Records, total.Seconds
}
