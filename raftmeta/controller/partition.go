package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// partitionChange is a partition's next state while it is being worked out. It plays the part of Kafka's
// PartitionChangeBuilder. Its lists are shared with the current state, so they are replaced and never written to.
type partitionChange struct {
	image.Partition
	mayLoseData        bool // The new leader may lack committed records.
	bumpLeaderEpoch    bool // The leader epoch must rise even if the leader stays.
	bumpPartitionEpoch bool // The partition epoch must rise even if nothing else changes.
}

// update is the one way in which an existing partition changes. The edit does only what its caller is about, such as taking
// a broker out of the ISR. The steps after it restore the package's invariants, and a record is added if anything differs.
func (d *decision) update(p topicPartition, edit func(*partitionChange)) {
	c := partitionChange{Partition: *p.Partition}
	edit(&c)

	// Finishing a reassignment can remove the leader, and electing one from the ELR can complete a reassignment.
	d.maybeFinishReassignment(p.topic, &c)
	if !slices.Contains(c.ISR, c.Leader) {
		d.chooseLeader(&c)
		d.maybeFinishReassignment(p.topic, &c)
	}

	isrGrew := len(c.ISR) > len(p.ISR)
	d.avoidSickBrokers(p.topic, &c, isrGrew)
	d.pruneELR(p.topic, &c)

	// As in Kafka, the removal of a replica starts a new leader epoch, which fences the removed replica's fetches.
	replicaRemoved := len(without(p.Replicas, c.Replicas...)) > 0
	if c.bumpLeaderEpoch || c.Leader != p.Leader || replicaRemoved {
		c.LeaderEpoch++
	}
	if c.mayLoseData {
		c.LossyEpoch = c.LeaderEpoch
	}
	if !c.bumpPartitionEpoch && sameState(p.Partition, &c.Partition) {
		return
	}

	c.PartitionEpoch++
	next := c.Partition
	d.changed[p.ref()] = &next
	d.records = append(d.records, &image.PartitionRecord{TopicID: p.topic.ID, Index: p.index, Partition: &next})
}

// reevaluate updates a partition after something that it depends on has changed, such as the state of a broker.
func (d *decision) reevaluate(p topicPartition) { d.update(p, func(*partitionChange) {}) }

// pruneELR keeps the three sets disjoint. With MinISR replicas in sync the high watermark can move again, so from then on
// no replica outside the ISR is known to be complete.
func (d *decision) pruneELR(t *image.Topic, c *partitionChange) {
	if c.InSyncCount() >= d.img.MinISR(t, &c.Partition) {
		c.ELR, c.LastKnownELR = nil, nil
		return
	}
	c.ELR = without(c.ELR, c.ISR...)
	c.LastKnownELR = without(c.LastKnownELR, c.ISR...)
}

// sameState does not compare the leaders, because a new leader always comes with a new leader epoch.
func sameState(a, b *image.Partition) bool {
	sameAssignment := slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Adding, b.Adding) && slices.Equal(a.Removing, b.Removing)
	sameSets := slices.Equal(a.ISR, b.ISR) && slices.Equal(a.ELR, b.ELR) && slices.Equal(a.LastKnownELR, b.LastKnownELR)
	return a.LeaderEpoch == b.LeaderEpoch && sameAssignment && sameSets
}

// moveToELR takes a replica whose log is intact out of the ISR. If the ISR is still large enough without it, pruneELR
// drops it from the ELR again.
func (c *partitionChange) moveToELR(id int32) {
	if slices.Contains(c.ISR, id) {
		c.ISR = without(c.ISR, id)
		c.ELR = union(c.ELR, id)
	}
}

// moveToLastKnownELR is for a replica that may have lost the tail of its log, and so no longer counts as complete.
func (c *partitionChange) moveToLastKnownELR(id int32) {
	if slices.Contains(c.ISR, id) || slices.Contains(c.ELR, id) {
		c.ISR = without(c.ISR, id)
		c.ELR = without(c.ELR, id)
		c.LastKnownELR = union(c.LastKnownELR, id)
	}
}

// removeFromAllSets is for a replica whose log is gone, or is about to be.
func (c *partitionChange) removeFromAllSets(id int32) {
	c.ISR = without(c.ISR, id)
	c.ELR = without(c.ELR, id)
	c.LastKnownELR = without(c.LastKnownELR, id)
}

// handleMinISRChange updates a topic's partitions whose MinISR is not what it was in the image before. A lower MinISR may
// let the high watermark move again, which ends the ELR's claim to be complete. The new partition epoch makes each leader
// take notice.
func (d *decision) handleMinISRChange(before *image.Image, t *image.Topic) {
	old := before.TopicByID(t.ID)
	if before.ConfiguredMinISR(old) == d.img.ConfiguredMinISR(t) {
		return
	}
	for p := range d.partitionsOf(t) {
		if before.MinISR(old, p.Partition) != d.img.MinISR(t, p.Partition) {
			d.update(p, func(c *partitionChange) { c.bumpPartitionEpoch = true })
		}
	}
}
