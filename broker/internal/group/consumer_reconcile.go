package group

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
)

// Reconciliation (KIP-848) moves one member's current assignment toward its target. It does what Kafka's
// CurrentAssignmentBuilder does: a partition goes to its new owner only after the old one has reported it gone.

// reportedPartitions is what a member says that it holds. nil means that it did not say, so it may hold anything that
// it was ever given.
type reportedPartitions []assignor.Partition

func (r reportedPartitions) mayHoldAny(of partitionEpochs) bool {
	return r == nil || slices.ContainsFunc(r, of.has)
}

// within reports whether the member is known to hold nothing but the given partitions.
func (r reportedPartitions) within(of partitionEpochs) bool {
	return r != nil && !slices.ContainsFunc(r, func(p assignor.Partition) bool { return !of.has(p) })
}

func (h partitionEpochs) has(p assignor.Partition) bool {
	_, ok := h[p]
	return ok
}

// split divides holdings into two new sets.
func (h partitionEpochs) split(keep func(assignor.Partition) bool) (kept, rest partitionEpochs) {
	kept, rest = partitionEpochs{}, partitionEpochs{}
	for p, epoch := range h {
		if keep(p) {
			kept[p] = epoch
		} else {
			rest[p] = epoch
		}
	}
	return kept, rest
}

// owned returns all that the member may be consuming, sorted.
func (o currentAssignment) owned() []assignor.Partition {
	all := slices.AppendSeq(slices.Collect(maps.Keys(o.assigned)), maps.Keys(o.revoking))
	slices.SortFunc(all, assignor.Compare)
	return all
}

func (o currentAssignment) equal(other currentAssignment) bool {
	sameState := o.epoch == other.epoch && o.previousEpoch == other.previousEpoch && o.state == other.state
	return sameState && maps.Equal(o.assigned, other.assigned) && maps.Equal(o.revoking, other.revoking)
}

// reconcile moves a member one step toward its target, and reports whether its assignment changed. owned is what its request
// says that it holds, and resubscribed whether that request changed its topics.
func (c *consumerGroup) reconcile(member *consumerMember, owned reportedPartitions, resubscribed bool) bool {
	stillRevoking := member.state == memberUnrevokedPartitions && owned.mayHoldAny(member.revoking)
	var next currentAssignment
	switch {
	case !stillRevoking && !c.reconciled(member):
		next = c.nextAssignment(member, owned)
	case resubscribed:
		next = c.revokeUnsubscribed(member, owned)
	default:
		return false
	}
	if next.equal(member.currentAssignment) {
		return false
	}

	changed := !maps.Equal(next.assigned, member.assigned)
	c.setCurrentAssignment(member, next)
	c.put(kindCurrentAssignment, member.id, next)

	// A member that does not revoke in time is removed. A classic member's timer follows its JoinGroups instead.
	if member.classic == nil {
		member.rebalanceTimer.Stop()
		if member.state == memberUnrevokedPartitions {
			member.rebalanceTimer.Reset(millis(member.rebalanceTimeoutMs))
		}
	}
	return changed
}

// nextAssignment first has the member give up what is not in its target. Only then does it enter the target's
// epoch, with those of its new partitions that nobody else owns.
func (c *consumerGroup) nextAssignment(member *consumerMember, owned reportedPartitions) currentAssignment {
	subscribed := c.subscribedTopicIDs(member)
	kept, lost := member.assigned.split(func(p assignor.Partition) bool {
		_, inTarget := slices.BinarySearchFunc(member.target, p, assignor.Compare)
		return inTarget && subscribed[p.Topic]
	})
	if len(lost) > 0 && owned.mayHoldAny(lost) {
		return member.mustRevoke(kept, lost)
	}

	next := currentAssignment{epoch: c.target.epoch, previousEpoch: member.epoch, state: memberStable, assigned: kept}
	for _, partition := range member.target {
		if !subscribed[partition.Topic] || kept.has(partition) {
			continue
		}
		if owner := c.owners[partition]; owner != nil && owner != member {
			next.state = memberUnreleasedPartitions
		} else {
			next.assigned[partition] = c.target.epoch
		}
	}
	return next
}

// mustRevoke returns the assignment in which the member stays in its epoch until it has given up the lost partitions.
func (o currentAssignment) mustRevoke(kept, lost partitionEpochs) currentAssignment {
	return currentAssignment{epoch: o.epoch, previousEpoch: o.epoch, state: memberUnrevokedPartitions, assigned: kept, revoking: lost}
}

// revokeUnsubscribed takes away the topics that the member has left, without waiting for a new target.
func (c *consumerGroup) revokeUnsubscribed(member *consumerMember, owned reportedPartitions) currentAssignment {
	subscribed := c.subscribedTopicIDs(member)
	kept, lost := member.assigned.split(func(p assignor.Partition) bool { return subscribed[p.Topic] })
	if len(lost) == 0 {
		return member.currentAssignment
	}

	maps.Copy(lost, member.revoking)
	if owned.mayHoldAny(lost) {
		return member.mustRevoke(kept, lost)
	}
	return currentAssignment{
		epoch: member.epoch, previousEpoch: member.epoch, state: member.state, assigned: kept, revoking: member.revoking,
	}
}

func (c *consumerGroup) subscribedTopicIDs(m *consumerMember) map[[16]byte]bool {
	ids := map[[16]byte]bool{}
	for _, name := range c.subscribedTopicNames(m) {
		if t := c.shard.image.Topic(name); t != nil {
			ids[t.ID] = true
		}
	}
	return ids
}

// hasUnreleasedPartitions reports whether part of the member's target still has another owner.
func (c *consumerGroup) hasUnreleasedPartitions(m *consumerMember) bool {
	return slices.ContainsFunc(m.target, func(p assignor.Partition) bool { return c.owners[p] != nil && !m.assigned.has(p) })
}
