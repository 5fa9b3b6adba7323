package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/protocol"
)

// These member epochs have a meaning of their own in a heartbeat.
const (
	epochJoin        = 0
	epochLeave       = -1
	epochStaticLeave = -2 // A static member leaves for a restart, and keeps its partitions until its session expires.
)

// memberState says what keeps a member from its target assignment. The values are stored, and are those of Kafka's MemberState.
type memberState int8

const (
	memberStable               memberState = iota
	memberUnrevokedPartitions              // It stays in its epoch until it has given partitions up.
	memberUnreleasedPartitions             // Another member still owns part of its target.
)

// consumerGroup is a group of the consumer protocol (KIP-848), in which the coordinator assigns. Three epochs drive it:
//
//  1. The group epoch rises whenever the members, their subscriptions or their topics change.
//  2. The target assignment is computed for a group epoch, and takes that number as its own epoch.
//  3. Each member moves toward its target in its own heartbeats, and enters the target's epoch once it has revoked
//     what it must. There is no barrier, so members whose partitions do not move never stop consuming.
type consumerGroup struct {
	*group
	groupEpoch
	target  targetEpoch
	members map[string]*consumerMember
	regexes map[string]*regex // By the text of the pattern.

	// These are not stored. They follow from members and regexes.
	staticMembers  map[string]*consumerMember             // By instance ID.
	owners         map[assignor.Partition]*consumerMember // A member owns a partition until it has confirmed the revocation.
	topics         map[string]int                         // How many members and patterns name each topic.
	assignorVotes  map[string]int                         // How many members ask for each assignor.
	classicMembers int                                    // How many members still speak the classic protocol.
	protocolCounts map[string]int                         // How many of those support each classic protocol.

	// hashedAt is the shard's topicsVersion plus one, as of the last comparison of metadataHash with the topics. Zero is never.
	hashedAt uint64
}

type consumerMember struct {
	id string
	// Each of these three is one record.
	subscription
	currentAssignment
	target targetAssignment

	hiddenTopics map[string]bool // The matches of its pattern that its user may not describe. They are not stored.
	restored     bool            // It has not been heard from since the load, so what was hidden from it is unknown.

	// Each of these timers removes the member. rebalance runs while it owes a revocation or, if it is a classic
	// member, a JoinGroup. sync runs while a classic member owes a SyncGroup.
	session, rebalanceTimer, syncTimer *coord.Timer
}

// newConsumerGroup starts at epoch 1, since members use 0 to join.
func newConsumerGroup(g *group) *consumerGroup {
	return &consumerGroup{
		group: g, groupEpoch: groupEpoch{epoch: 1}, target: targetEpoch{epoch: 1},
		members: map[string]*consumerMember{}, regexes: map[string]*regex{}, staticMembers: map[string]*consumerMember{},
		owners: map[assignor.Partition]*consumerMember{}, topics: map[string]int{},
		assignorVotes: map[string]int{}, protocolCounts: map[string]int{},
	}
}

func (c *consumerGroup) summary() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{
		Group: c.id, GroupType: consumerGroupType, ProtocolType: consumerProtocolType, GroupState: c.state(),
	}
}

func (c *consumerGroup) empty() bool           { return len(c.members) == 0 }
func (*consumerGroup) hasPendingMembers() bool { return false }

// state returns the group's state as KIP-848 defines it. It is derived from the epochs and never stored.
func (c *consumerGroup) state() string {
	switch {
	case len(c.members) == 0:
		return "Empty"
	case c.epoch > c.target.epoch:
		return "Assigning"
	}
	for _, m := range c.members {
		if !c.reconciled(m) {
			return "Reconciling"
		}
	}
	return "Stable"
}

// reconciled reports whether the member owns exactly its part of the current target.
func (c *consumerGroup) reconciled(m *consumerMember) bool {
	return m.state == memberStable && m.epoch == c.target.epoch
}

// sortedMembers returns static members by instance ID and then the others by member ID, so that the range
// assignor gives a restarted instance the same place.
func (c *consumerGroup) sortedMembers() []*consumerMember {
	return slices.SortedFunc(maps.Values(c.members), func(a, b *consumerMember) int {
		switch {
		case a.instanceID != nil && b.instanceID != nil:
			return cmp.Compare(*a.instanceID, *b.instanceID)
		case a.instanceID != nil:
			return -1
		case b.instanceID != nil:
			return 1
		}
		return cmp.Compare(a.id, b.id)
	})
}

// newMember adds a member that subscribes to nothing. It writes nothing and starts no timer.
func (c *consumerGroup) newMember(id string) *consumerMember {
	member := &consumerMember{
		id: id, subscription: subscription{rebalanceTimeoutMs: -1}, currentAssignment: currentAssignment{previousEpoch: -1},
	}
	timer := func(reason string) *coord.Timer {
		return c.shard.NewTimer(func() {
			c.info().Str("member", member.id).Str("reason", reason).Msg("removed a group member")
			c.fenceMembers(member)
		})
	}
	member.session = timer("its session expired")
	member.rebalanceTimer = timer("it did not give up partitions or rejoin within the rebalance timeout")
	member.syncTimer = timer("it did not sync within the rebalance timeout")
	c.members[id] = member
	return member
}

func (m *consumerMember) stopTimers() {
	m.session.Stop()
	m.rebalanceTimer.Stop()
	m.syncTimer.Stop()
}

// renewSession restarts the member's session. A classic member chooses its own timeout, and any other gets the group's.
func (c *consumerGroup) renewSession(m *consumerMember) {
	if m.classic != nil {
		m.session.Reset(millis(m.classic.sessionTimeoutMs))
	} else {
		m.session.Reset(c.config().ConsumerSessionTimeout)
	}
}

// setSubscription changes memory only. A pattern that nobody uses any more stays until dropUnusedRegex.
func (c *consumerGroup) setSubscription(m *consumerMember, next subscription) {
	c.countSubscription(m, -1)
	m.subscription = next
	c.countSubscription(m, 1)
}

// countSubscription adds the member's subscription to the group's derived fields if n is 1, and takes it out of them if n is -1.
func (c *consumerGroup) countSubscription(member *consumerMember, n int) {
	for _, name := range member.topics {
		addCount(c.topics, name, n)
	}

	if member.regex != "" {
		if c.regexes[member.regex] == nil {
			c.regexes[member.regex] = &regex{}
		}
		c.regexes[member.regex].members += n
	}
	if member.assignor != "" {
		addCount(c.assignorVotes, member.assignor, n)
	}
	if member.classic != nil {
		c.classicMembers += n
		member.classic.protocols.addCounts(c.protocolCounts, n)
	}
	if member.instanceID != nil && n > 0 {
		c.staticMembers[*member.instanceID] = member
	} else if member.instanceID != nil {
		delete(c.staticMembers, *member.instanceID)
	}
}

// setCurrentAssignment replaces the member's current assignment and keeps owners in step. It changes memory only.
func (c *consumerGroup) setCurrentAssignment(member *consumerMember, next currentAssignment) {
	for _, held := range []partitionEpochs{member.assigned, member.revoking} {
		for p := range held {
			delete(c.owners, p)
		}
	}
	member.currentAssignment = next
	for _, held := range []partitionEpochs{member.assigned, member.revoking} {
		for p := range held {
			c.owners[p] = member
		}
	}
}

func (c *consumerGroup) putMember(m *consumerMember) {
	c.put(kindSubscription, m.id, m.subscription)
	c.put(kindTargetAssignment, m.id, m.target)
	c.put(kindCurrentAssignment, m.id, m.currentAssignment)
}

func (c *consumerGroup) putMemberTombstones(id string) {
	c.put(kindCurrentAssignment, id, nil)
	c.put(kindTargetAssignment, id, nil)
	c.put(kindSubscription, id, nil)
}

// removeMember deletes a member and frees its partitions. The caller bumps the group epoch.
func (c *consumerGroup) removeMember(member *consumerMember) {
	c.putMemberTombstones(member.id)
	member.stopTimers()
	c.setCurrentAssignment(member, currentAssignment{})
	c.countSubscription(member, -1)
	delete(c.members, member.id)
	c.dropUnusedRegex(member.regex)
}

// fenceMembers removes members that have left or timed out, and has their partitions assigned anew. If only classic members remain,
// the group is downgraded instead.
func (c *consumerGroup) fenceMembers(members ...*consumerMember) {
	if c.canDowngradeWithout(members) && c.downgrade(members, c.epoch, true) {
		return
	}

	for i, member := range members {
		c.removeMember(member)
		if (i+1)%membersFencedPerBatch == 0 {
			// Each batch bumps the epoch, in case it is the last that a new coordinator finds.
			c.bumpGroupEpoch()
			c.shard.Split()
		}
	}
	c.bumpGroupEpoch()

	// No heartbeat will come to compute the target of an empty group, and there is nothing to compute.
	if len(c.members) == 0 {
		c.target = targetEpoch{epoch: c.epoch}
		c.put(kindTargetEpoch, "", c.target)
	}
}

// membersFencedPerBatch keeps the removal of many members within the size of a batch.
const membersFencedPerBatch = 256

// discard deletes all of the group's records.
func (c *consumerGroup) discard() {
	for _, m := range c.sortedMembers() {
		m.stopTimers()
		c.putMemberTombstones(m.id)
		c.shard.Split()
	}
	for pattern := range c.regexes {
		c.put(kindResolvedRegex, pattern, nil)
		c.shard.Split()
	}
	c.put(kindTargetEpoch, "", nil)
	c.put(kindGroupEpoch, "", nil)
}

// restoreConsumerGroup puts a group together from the records of a load, in whatever order they come. It starts no timer.
func restoreConsumerGroup(g *group) *consumerGroup {
	consumer := newConsumerGroup(g)
	member := func(id string) *consumerMember {
		if m := consumer.members[id]; m != nil {
			return m
		}
		return consumer.newMember(id)
	}
	for key, value := range g.replayed {
		switch value := value.(type) {
		case groupEpoch:
			consumer.groupEpoch = value
		case targetEpoch:
			consumer.target = value
		case subscription:
			consumer.setSubscription(member(key.name), value)
		case currentAssignment:
			consumer.setCurrentAssignment(member(key.name), value)
		case targetAssignment:
			member(key.name).target = value
		}
	}

	for pattern, r := range consumer.regexes {
		if stored, ok := g.replayed[recordKey{kind: kindResolvedRegex, group: g.id, name: pattern}].(resolvedRegex); ok {
			consumer.setMatches(r, stored.topics)
		}
	}
	return consumer
}

// resume gives every member a full session, and a full rebalance timeout if it owes a revocation.
func (c *consumerGroup) resume() {
	for _, m := range c.members {
		m.restored = true
		c.renewSession(m)
		if m.state == memberUnrevokedPartitions && m.epoch != epochStaticLeave {
			m.rebalanceTimer.Reset(millis(m.rebalanceTimeoutMs))
		}
	}
	c.resolveRegexes()
}

// validateMember returns the member that a request names. A static member whose instance ID has passed to another is fenced
// (KIP-345).
func (c *consumerGroup) validateMember(id string, instanceID *string) (*consumerMember, error) {
	if instanceID == nil {
		if member := c.members[id]; member != nil {
			return member, nil
		}
		return nil, protocol.Errorf(kerr.UnknownMemberID, "group %q has no member %q", c.id, id)
	}

	member := c.staticMembers[*instanceID]
	if member == nil {
		return nil, protocol.Errorf(kerr.UnknownMemberID, "group %q has no instance %q", c.id, *instanceID)
	}
	if member.id != id {
		return nil, protocol.Errorf(kerr.FencedInstanceID, "instance %q now belongs to member %q", *instanceID, member.id)
	}
	return member, nil
}
