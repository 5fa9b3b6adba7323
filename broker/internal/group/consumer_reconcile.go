package group

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
)

// report is what a member says that it holds. nil means that it did not say, so it may hold anything that
// it was ever given.
type report []assignor.Partition

func (r report) mayHoldAny(of holdings) bool {
	return r == nil || slices.ContainsFunc(r, of.has)
}

func (r report) within(of holdings) bool {
	return r != nil && !slices.ContainsFunc(r, func(p assignor.Partition) bool { return !of.has(p) })
}

func (h holdings) has(p assignor.Partition) bool {
	_, ok := h[p]
	return ok
}

// split divides holdings into two new sets.
func (h holdings) split(keep func(assignor.Partition) bool) (kept, rest holdings) {
	kept, rest = holdings{}, holdings{}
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
func (o ownership) owned() []assignor.Partition {
	all := slices.AppendSeq(slices.Collect(maps.Keys(o.assigned)), maps.Keys(o.revoking))
	slices.SortFunc(all, assignor.Compare)
	return all
}

func (o ownership) equal(other ownership) bool {
	return o.epoch == other.epoch && o.previousEpoch == other.previousEpoch && o.state == other.state &&
		maps.Equal(o.assigned, other.assigned) && maps.Equal(o.revoking, other.revoking)
}

// reconcile moves a member one step toward its target, and reports whether its assignment changed.
func (c *consumerGroup) reconcile(m *consumerMember, owned report, resubscribed bool) bool {
	var next ownership
	switch blocked := m.state == memberMustRevoke && owned.mayHoldAny(m.revoking); {
	case !blocked && !c.reconciled(m):
		next = c.advance(m, owned)
	case resubscribed:
		next = c.shed(m, owned)
	default:
		return false
	}
	if next.equal(m.ownership) {
		return false
	}
	changed := !maps.Equal(next.assigned, m.assigned)
	c.setOwnership(m, next)
	c.put(kindOwnership, m.id, next)
	if m.classic == nil {
		if m.rebalance.Stop(); m.state == memberMustRevoke {
			m.rebalance.Reset(millis(m.rebalanceTimeoutMs))
		}
	}
	return changed
}

// advance first has the member give up what is not in its target. Only then does it enter the target's
// epoch, with those of its new partitions that nobody else owns.
func (c *consumerGroup) advance(m *consumerMember, owned report) ownership {
	subscribed := c.subscribedIDs(m)
	kept, lost := m.assigned.split(func(p assignor.Partition) bool {
		_, wanted := slices.BinarySearchFunc(m.target, p, assignor.Compare)
		return wanted && subscribed[p.Topic]
	})
	if len(lost) > 0 && owned.mayHoldAny(lost) {
		return ownership{m.epoch, m.epoch, memberMustRevoke, kept, lost}
	}
	next := ownership{c.target.epoch, m.epoch, memberStable, kept, nil}
	for _, p := range m.target {
		switch owner := c.owners[p]; {
		case !subscribed[p.Topic] || kept.has(p):
		case owner != nil && owner != m:
			next.state = memberAwaitsRelease
		default:
			kept[p] = c.target.epoch
		}
	}
	return next
}

// shed takes away the topics that the member has left, without waiting for a new target.
func (c *consumerGroup) shed(m *consumerMember, owned report) ownership {
	subscribed := c.subscribedIDs(m)
	kept, lost := m.assigned.split(func(p assignor.Partition) bool { return subscribed[p.Topic] })
	if len(lost) == 0 {
		return m.ownership
	}
	if maps.Copy(lost, m.revoking); owned.mayHoldAny(lost) {
		return ownership{m.epoch, m.epoch, memberMustRevoke, kept, lost}
	}
	return ownership{m.epoch, m.epoch, m.state, kept, m.revoking}
}

func (c *consumerGroup) subscribedIDs(m *consumerMember) map[[16]byte]bool {
	ids := map[[16]byte]bool{}
	for _, name := range c.subscribed(m) {
		if t := c.shard.image.Topic(name); t != nil {
			ids[t.ID] = true
		}
	}
	return ids
}

// awaitsOthers reports whether part of the member's target still has another owner.
func (c *consumerGroup) awaitsOthers(m *consumerMember) bool {
	return slices.ContainsFunc(m.target, func(p assignor.Partition) bool { return c.owners[p] != nil && !m.assigned.has(p) })
}
