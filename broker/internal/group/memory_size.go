package group

import "github.com/klamm-mq/klamm/protocol"

// size estimates what the group takes in memory, in bytes. It visits every offset and member, so requests do not call it:
// they charge their own growth, and leave the rest to measure.
func (g *group) size() int {
	size := groupBytes + len(g.id) + g.offsets.size()
	for _, pending := range g.pending {
		size += pending.size()
	}
	return size + g.membership.memoryBytes()
}

func (all offsets) size() int {
	if all == nil {
		return 0
	}
	size := offsetMapBytes
	for _, o := range all {
		size += offsetBytes + len(o.metadata)
	}
	return size
}

// growth returns how many bytes a commit adds to the offsets. It is negative if their metadata gets shorter.
func (all offsets) growth(topics topicList) (bytes int) {
	if all == nil {
		bytes = offsetMapBytes
	}
	for t, p := range topics.accepted {
		if old := all[protocol.TopicPartition{Topic: t.name, Partition: p.index}]; old != nil {
			bytes += len(p.metadata) - len(old.metadata)
		} else {
			bytes += offsetBytes + len(p.metadata)
		}
	}
	return bytes
}

func (c *classicGroup) memoryBytes() int {
	size := len(c.protocolType) + len(c.protocolName) + len(c.topics)*nameBytes
	if c.members != nil {
		size += membershipBytes
	}
	for _, m := range c.members {
		size += memberBytes + len(m.id) + len(orEmpty(m.instanceID)) + len(m.client.ID) + m.protocols.size() + len(m.assignment)
	}
	for id := range c.pendingMembers {
		size += pendingMemberBytes + len(id)
	}
	return size
}

// joinGrowth returns about how much larger a join makes the group. A restarted instance takes its predecessor's room.
func (c *classicGroup) joinGrowth(op *joinOp) int {
	member := c.members[op.MemberID]
	if member == nil && op.InstanceID != nil {
		member = c.staticMembers[*op.InstanceID]
	}
	switch {
	case member != nil:
		return op.protocols.size() - member.protocols.size()
	case op.needsMemberID():
		return pendingMemberBytes + len(op.client.ID)
	}
	// The member's ID begins with its client ID or its instance ID.
	return memberBytes + 2*(len(op.client.ID)+len(orEmpty(op.InstanceID))) + op.protocols.size()
}

func (list protocols) size() (size int) {
	for _, p := range list {
		size += nameBytes + len(p.name) + len(p.metadata)
	}
	return size
}

func namesSize(names []string) (size int) {
	for _, name := range names {
		size += nameBytes + len(name)
	}
	return size
}

func (v *subscription) size() int {
	size := len(orEmpty(v.instanceID)) + len(orEmpty(v.rack)) + len(v.client.ID) + len(v.regex) + namesSize(v.topics)
	if v.classic != nil {
		size += v.classic.protocols.size()
	}
	return size
}

func (c *consumerGroup) memoryBytes() int {
	size := membershipBytes + len(c.owners)*2*assignedBytes
	for _, m := range c.members {
		size += memberBytes + len(m.id) + m.size() + (len(m.target)+len(m.hiddenTopics))*assignedBytes
	}
	for _, r := range c.regexes {
		size += len(r.topics) * nameBytes
	}
	return size
}

func (v *shareSubscription) size() int {
	return len(orEmpty(v.rack)) + len(v.client.ID) + namesSize(v.topics)
}

func (c *shareGroup) memoryBytes() int {
	size := membershipBytes
	for _, m := range c.members {
		size += memberBytes + len(m.id) + m.size() + (len(m.target)+len(m.assigned))*assignedBytes
	}
	for _, state := range c.states {
		size += shareStateBytes + len(state.Spans)*shareSpanBytes
	}
	return size
}
