package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxGrownFactor keeps a higher default from copying every existing topic again. Three replicas survive a loss.
const maxGrownFactor = 3

// markGrowing has a new topic gain replicas with the cluster, if its creator left their number to the default.
func (a admin) markGrowing(t *image.Topic) {
	few := len(t.Partitions[0].Replicas) < maxGrownFactor
	if few && !systopic.Is(t.Name) && a.img.FormatLevel().Allows(format.GrowingTopicRecord) {
		a.add(&image.GrowingTopicRecord{TopicID: t.ID, Growing: true})
	}
}

// stopGrowing leaves a topic's replicas to an operator who has asked for fewer.
func (a admin) stopGrowing(t *image.Topic) {
	if t.Growing {
		a.add(&image.GrowingTopicRecord{TopicID: t.ID})
	}
}

// grow adds replicas to the internal topics and to the growing ones, up to what a new topic would get.
func (d *decision) grow(t *image.Topic, members []int32, settings *config.Broker) {
	if !t.Growing && !systopic.Is(t.Name) {
		return
	}
	want, firstTurn := int(config.ReplicationFactor(defaultReplicationFactor(t.Name, settings), len(members))), 0
	if t.Growing {
		want = min(want, maxGrownFactor)
		firstTurn = int(t.ID[1]) // the ID is random, so topics of one partition get different leaders
	}
	// A topic stays marked once it has grown, and this runs for every image, so the usual case must not build a placer.
	if !slices.ContainsFunc(t.Partitions, func(p *image.Partition) bool { return len(p.Replicas) < want }) {
		return
	}
	pl := newPlacer(d.img, filter(members, d.active), t.Partitions)
	for p := range d.partitionsOf(t) {
		if p.Reassigning() {
			continue
		}
		target := pl.extend(p.Replicas, want)
		if len(target) == len(p.Replicas) {
			continue
		}
		// Otherwise the first broker would stay the leader of everything.
		slices.Sort(target)
		turn := (firstTurn + int(p.index)) % len(target)
		d.update(p, func(c *change) { c.reassign(slices.Concat(target[turn:], target[:turn])) })
	}
}

// defaultReplicationFactor returns the factor that the settings give a new topic of this name, or config.Unset.
func defaultReplicationFactor(topic string, settings *config.Broker) int16 {
	if spec, ok := systopic.Lookup(topic); ok {
		return spec.ReplicationFactor(settings)
	}
	return settings.DefaultReplicationFactor
}
