package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxGrownFactor is where a marked topic stops growing. Three replicas survive the loss of a broker, and going further would
// copy every existing topic again whenever someone raised the default.
const maxGrownFactor = 3

// maybeMarkGrowing has a new topic gain replicas as the cluster gains brokers. It is for a topic whose creator left the
// replication factor to the default, which on a lone broker is one.
func (a admin) maybeMarkGrowing(t *image.Topic) {
	hasRoom := len(t.Partitions[0].Replicas) < maxGrownFactor
	// System topics grow without the mark.
	if hasRoom && !systopic.Is(t.Name) && a.img.FormatLevel().Allows(format.GrowingTopicRecord) {
		a.add(&image.GrowingTopicRecord{TopicID: t.ID, Growing: true})
	}
}

// stopGrowing is called when an operator asks for fewer replicas, whose choice maybeAddReplicas would otherwise undo.
func (a admin) stopGrowing(t *image.Topic) {
	if t.Growing {
		a.add(&image.GrowingTopicRecord{TopicID: t.ID})
	}
	if t.Remote.Replicas != 0 {
		a.add(&image.RestoredTopicRecord{TopicID: t.ID, Home: t.Remote.Home})
	}
}

// maybeAddReplicas starts reassignments that bring a system topic or a growing one up to the replication factor that a new
// topic would get. The new replicas copy the log before they count, like those of any reassignment.
func (d *decision) maybeAddReplicas(t *image.Topic, members []int32, settings *config.Broker) {
	if !t.Growing && !systopic.Is(t.Name) && t.Remote.Replicas == 0 {
		return
	}
	factor := int(config.ReplicationFactor(defaultReplicationFactor(t.Name, settings), len(members)))
	firstRotation := 0
	if t.Growing {
		factor = min(factor, maxGrownFactor)
		// The ID is random, so topics of one partition get different leaders.
		firstRotation = int(t.ID[1])
	}
	if restored := min(int(t.Remote.Replicas), len(members)); restored > 0 && !systopic.Is(t.Name) {
		firstRotation = int(t.ID[1])
		if restored > factor || !t.Growing {
			factor = restored
		}
	}

	// A topic stays marked once it has grown, and this runs for every image, so the usual case must not build a placer.
	if !slices.ContainsFunc(t.Partitions, func(p *image.Partition) bool { return len(p.Replicas) < factor }) {
		return
	}

	placer := newPlacer(d.img, d.uncordoned(filter(members, d.active)), t.Partitions)
	for p := range d.partitionsOf(t) {
		if p.Reassigning() {
			continue
		}
		target := placer.addFollowers(p.Replicas, factor)
		if len(target) == len(p.Replicas) {
			continue
		}

		// Without a rotation, the first broker would stay the preferred leader of everything.
		slices.Sort(target)
		target = rotate(target, (firstRotation+int(p.index))%len(target))
		d.update(p, func(c *partitionChange) { c.beginReassignment(target) })
	}
}

// defaultReplicationFactor returns the factor that the settings give a new topic of this name, or config.Unset.
func defaultReplicationFactor(topic string, settings *config.Broker) int16 {
	if spec, ok := systopic.Lookup(topic); ok {
		return spec.ReplicationFactor(settings)
	}
	return settings.DefaultReplicationFactor
}
