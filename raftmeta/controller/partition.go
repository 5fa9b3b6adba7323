package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// change is a partition's next state while it is being worked out.
type change struct {
	image.Partition
	lossy          bool // the new leader may lack committed data
	newLeaderEpoch bool // even if the leader stays
	newEpoch       bool // even if nothing else changes
}

// update is the one way in which an existing partition changes. After edit it finishes a reassignment that is
// ready, finds a leader if one is needed, relieves sick brokers, tidies the ELR and raises the epochs.
func (d *decision) update(p located, edit func(*change)) {
	c := change{Partition: *p.Partition}
	edit(&c)
	d.maybeFinishReassignment(p.topic, &c)
	if !slices.Contains(c.ISR, c.Leader) {
		d.elect(&c)
		d.maybeFinishReassignment(p.topic, &c)
	}
	d.relieveSick(p.topic, &c, len(c.ISR) > len(p.ISR))
	if c.InSyncCount() >= d.img.MinISR(p.topic, &c.Partition) {
		c.ELR, c.LastKnownELR = nil, nil
	} else {
		c.ELR, c.LastKnownELR = without(c.ELR, c.ISR...), without(c.LastKnownELR, c.ISR...)
	}
	if c.newLeaderEpoch || c.Leader != p.Leader || len(without(p.Replicas, c.Replicas...)) > 0 {
		c.LeaderEpoch++
	}
	if c.lossy {
		c.LossyEpoch = c.LeaderEpoch
	}
	if !c.newEpoch && sameState(p.Partition, &c.Partition) {
		return
	}
	c.PartitionEpoch++
	next := c.Partition
	d.changed[PartitionRef{p.topic.ID, p.index}] = &next
	d.records = append(d.records, &image.PartitionRecord{TopicID: p.topic.ID, Index: p.index, Partition: &next})
}

func sameState(a, b *image.Partition) bool {
	return a.LeaderEpoch == b.LeaderEpoch && slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.ISR, b.ISR) &&
		slices.Equal(a.ELR, b.ELR) && slices.Equal(a.LastKnownELR, b.LastKnownELR) &&
		slices.Equal(a.Adding, b.Adding) && slices.Equal(a.Removing, b.Removing)
}

// leave takes a replica whose log is intact out of the ISR.
func (c *change) leave(id int32) {
	if slices.Contains(c.ISR, id) {
		c.ISR, c.ELR = without(c.ISR, id), with(c.ELR, id)
	}
}

// distrust handles a replica that may have lost the tail of its log.
func (c *change) distrust(id int32) {
	if slices.Contains(c.ISR, id) || slices.Contains(c.ELR, id) {
		c.ISR, c.ELR, c.LastKnownELR = without(c.ISR, id), without(c.ELR, id), with(c.LastKnownELR, id)
	}
}

// forget handles replicas whose logs are gone.
func (c *change) forget(ids ...int32) {
	c.ISR, c.ELR, c.LastKnownELR = without(c.ISR, ids...), without(c.ELR, ids...), without(c.LastKnownELR, ids...)
}

// leadWithLoss makes a leader of a replica that is not known to be complete. The others must now follow its
// log, whatever they hold, so none of them stays a candidate.
func (c *change) leadWithLoss(id int32) {
	c.Leader, c.ISR, c.ELR, c.LastKnownELR, c.lossy = id, []int32{id}, nil, nil, true
}

func (d *decision) elect(c *change) {
	c.Leader = image.NoLeader
	if ids := within(c.Replicas, c.ISR); len(ids) > 0 {
		c.Leader = ids[0]
		return
	}
	if ids := filter(within(c.Replicas, c.ELR), d.active); len(ids) > 0 {
		c.Leader, c.ISR = ids[0], []int32{ids[0]}
		return
	}
	// With one candidate there are no logs to compare, so a lone broker always comes back by itself.
	if ids := d.lastResort(&c.Partition); len(ids) == 1 && d.active(ids[0]) {
		c.leadWithLoss(ids[0])
	}
}

// lastResort returns the replicas that compete by log end once none is known to be complete. An outsider does
// not compete: it can hold a later epoch and still lack committed data. Nobody waits for an unregistered broker.
func (d *decision) lastResort(p *image.Partition) []int32 {
	switch {
	case len(p.ISR)+len(p.ELR) > 0:
		return nil
	case len(p.Replicas) == 1:
		return p.Replicas // even with a new disk, as no other copy can exist
	}
	return filter(within(p.Replicas, p.LastKnownELR), func(id int32) bool { return d.img.Broker(id) != nil })
}

// electUnclean gives a leaderless partition to any active replica, and reports whether there was one.
// It prefers those likelier to hold data: once-eligible replicas, then those whose disk was replaced least recently.
func (d *decision) electUnclean(p located) bool {
	ids := filter(within(p.Replicas, p.LastKnownELR), d.active)
	if len(ids) == 0 {
		ids = filter(p.Replicas, d.active)
	}
	if len(ids) == 0 {
		return false
	}
	winner := slices.MinFunc(ids, func(a, b int32) int {
		return cmp.Compare(d.img.Broker(a).EmptiedEpoch, d.img.Broker(b).EmptiedEpoch)
	})
	d.update(p, func(c *change) { c.leadWithLoss(winner) })
	return true
}

// electPreferred hands leadership to the first replica, and reports whether that one is in sync and as well as the leader.
func (d *decision) electPreferred(p located) bool {
	if !slices.Contains(p.ISR, p.Replicas[0]) || d.sickness(p.Replicas[0]) > d.sickness(p.Leader) {
		return false
	}
	d.update(p, func(c *change) { c.Leader = c.Replicas[0] })
	return true
}

// reassign starts moving the partition to target. A reassignment in progress is redirected: what it had added
// stays until the end, since it may be what keeps the partition available.
func (c *change) reassign(target []int32) {
	if !c.Reassigning() {
		c.Original = c.Replicas
	}
	c.Removing = without(c.Replicas, target...)
	c.Replicas = with(target, c.Removing...)
	c.Adding = without(c.Replicas, c.Original...)
	slices.Sort(c.Adding)
	slices.Sort(c.Removing)
	if !c.Reassigning() {
		c.Original = nil
	}
}

func (c *change) endReassignment(replicas []int32) {
	c.forget(without(c.Replicas, replicas...)...)
	c.Replicas, c.Adding, c.Removing, c.Original = replicas, nil, nil, nil
}

func (d *decision) maybeFinishReassignment(t *image.Topic, c *change) {
	if !c.Reassigning() {
		return
	}
	target := without(c.Replicas, c.Removing...)
	needed := within(c.Adding, target)
	if len(c.Adding) < len(c.Removing) {
		needed = target // with fewer copies to come, each must be whole before the others go
	}
	minISR := d.img.MinISR(t, &image.Partition{Replicas: target})
	if len(without(needed, c.ISR...)) == 0 && len(within(target, c.ISR)) >= minISR {
		c.endReassignment(target)
	}
}

// minISRChanged follows a change of settings since before. A lower MinISR may let the high watermark move again,
// which ends the ELR's claim to be complete; the new partition epoch makes each leader take notice.
func (d *decision) minISRChanged(before *image.Image, t *image.Topic) {
	old := before.TopicByID(t.ID)
	if before.ConfiguredMinISR(old) == d.img.ConfiguredMinISR(t) {
		return
	}
	for p := range d.partitionsOf(t) {
		if before.MinISR(old, p.Partition) != d.img.MinISR(t, p.Partition) {
			d.update(p, func(c *change) { c.newEpoch = true })
		}
	}
}
