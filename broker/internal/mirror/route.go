package mirror

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// minRouteSpacing bounds the Metadata requests that failing fetches can cause.
const minRouteSpacing = 100 * time.Millisecond

// runRoutes keeps each partition with the fetcher for its leader on the source. It looks whenever a fetch fails, and at each sync
// interval, since a broker that hangs fails no fetch for a long time.
func (r *runner) runRoutes() {
	backoff := retry.Backoff{Min: minRouteSpacing, Max: 2 * time.Second}
	for {
		pause := minRouteSpacing
		if r.route() {
			backoff.Reset()
		} else {
			pause = backoff.Next()
			signal(r.routeNow)
		}
		if !retry.Sleep(r.ctx, nil, pause) || !retry.Sleep(r.ctx, r.routeNow, r.m.Config().MirrorSyncInterval) {
			return
		}
	}
}

// route reports whether every partition has found its leader.
func (r *runner) route() (settled bool) {
	byTopic := r.watchersByTopic()
	mirror := r.m.image.Load().Mirror(r.name)
	if len(byTopic) == 0 || mirror == nil {
		return true
	}
	view, err := r.source.look(r.ctx, mirror, slices.Sorted(maps.Keys(byTopic)))
	if err != nil {
		r.hinderIdle(byTopic, err)
		return false
	}

	r.failReplaced(view, byTopic)
	paused, settled := r.assignAll(view, byTopic)
	return r.watchPaused(view, paused) && settled
}

func (r *runner) watchersByTopic() map[string][]*partition {
	r.mu.Lock()
	defer r.mu.Unlock()
	byTopic := map[string][]*partition{}
	for _, p := range r.partitions {
		if p.watchesSource() {
			byTopic[p.topic] = append(byTopic[p.topic], p)
		}
	}
	return byTopic
}

// hinderIdle gives the obstacle to those partitions that are not being fetched in spite of it.
func (r *runner) hinderIdle(byTopic map[string][]*partition, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partitions := range byTopic {
		for _, p := range partitions {
			if !p.inSession {
				p.hinder(err.Error())
			}
		}
	}
}

// failReplaced fails the topics that are gone from the source. One broker's metadata may merely be behind, so all must agree.
func (r *runner) failReplaced(view *sourceView, byTopic map[string][]*partition) {
	replacementIn := func(v *sourceView, name string) string {
		p := byTopic[name][0]
		return v.replacement(name, p.sourceCluster, p.key.topicID)
	}
	keepReplaced := func(v *sourceView, names []string) []string {
		return slices.DeleteFunc(names, func(name string) bool { return replacementIn(v, name) == "" })
	}

	replaced := keepReplaced(view, slices.Collect(maps.Keys(byTopic)))
	for _, broker := range view.brokers {
		if len(replaced) == 0 {
			return
		}
		other, err := r.source.lookThrough(r.ctx, view.client, view.client.Broker(int(broker)), slices.Clone(replaced))
		if err != nil {
			return
		}
		replaced = keepReplaced(other, replaced)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range replaced {
		for _, p := range byTopic[name] {
			r.failLocked(p, private.SourceReplaced, replacementIn(view, name))
		}
	}
}

// failLocked stops copying a partition for good, and has the controller told.
func (r *runner) failLocked(p *partition, failure, detail string) {
	if p.failure == "" {
		p.failure, p.detail = failure, detail
		r.assignLocked(p, nil)
		signal(r.reportNow)
	}
}

// assignAll gives each partition its fetcher. For a paused one it returns the query for the source's end instead.
func (r *runner) assignAll(view *sourceView, byTopic map[string][]*partition) (paused map[*partition]*offsetQuery, settled bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	paused, settled = map[*partition]*offsetQuery{}, true
	for name, partitions := range byTopic {
		topic, topicErr := view.topic(name, partitions[0].sourceCluster, partitions[0].key.topicID)
		var onSource []*kmsg.MetadataResponseTopicPartition
		if topicErr == nil {
			onSource = partitionsOf(topic)
		}

		for _, p := range partitions {
			if r.partitions[p.ref] != p || !p.watchesSource() {
				continue
			}
			leader, err := p.findLeader(onSource, topicErr)
			switch {
			case err != nil && p.inSession:
				// The metadata may be behind. The fetcher finds out by itself if it is not.
			case err != nil:
				p.hinder(err.Error())
				settled = false
			case p.state == image.MirrorPaused:
				paused[p] = &offsetQuery{topic: name, partition: p.key.partition, leader: leader.Leader, leaderEpoch: leader.LeaderEpoch}
			default:
				r.routeLocked(p, leader)
			}
		}
	}
	return paused, settled
}

// findLeader picks the partition from those of its topic on the source, unless that is known to be out of date.
func (p *partition) findLeader(all []*kmsg.MetadataResponseTopicPartition, topicErr error) (*kmsg.MetadataResponseTopicPartition, error) {
	if topicErr != nil {
		return nil, topicErr
	}
	index := p.key.partition
	if int(index) >= len(all) || all[index] == nil || all[index].Leader < 0 {
		return nil, fmt.Errorf("partition %d has no leader on the source", index)
	}
	if epoch := all[index].LeaderEpoch; epoch > controller.MaxSourceEpoch {
		return nil, fmt.Errorf("the source's leader epoch %d is above the limit of %d", epoch, controller.MaxSourceEpoch)
	}
	return all[index], nil
}

func (r *runner) routeLocked(p *partition, leader *kmsg.MetadataResponseTopicPartition) {
	if p.inSession && leader.LeaderEpoch <= p.sourceEpoch {
		return
	}
	p.sourceEpoch, p.needsRoute = leader.LeaderEpoch, false
	if r.fetchers[leader.Leader] == nil {
		f := newFetcher(r, leader.Leader)
		r.fetchers[f.broker] = f
		r.tasks.Go(f.run)
	}
	r.assignLocked(p, r.fetchers[leader.Leader])
	p.touch()

	if p.awaitsEpoch() {
		p.hinder("the controller has yet to raise the leader epoch above the source's")
		signal(r.reportNow)
	}
}

// watchPaused learns how far the source has got, so that paused partitions show their lag.
func (r *runner) watchPaused(view *sourceView, paused map[*partition]*offsetQuery) (settled bool) {
	askedAt := time.Now()
	listOffsets(r.source.offsetsFrom(r.ctx, view.client), highWatermark(), slices.Collect(maps.Values(paused)))

	r.mu.Lock()
	defer r.mu.Unlock()
	settled = true
	for p, q := range paused {
		switch {
		case p.state != image.MirrorPaused:
		case q.err != nil:
			p.hinder(q.err.Error())
			settled = false
		default:
			p.hear(q.offset, p.leader.Offsets().End, askedAt)
			p.obstacle = ""
		}
	}
	return settled
}
