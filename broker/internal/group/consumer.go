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

// Member epochs with a meaning of their own.
const (
	epochJoin  = 0
	epochLeave = -1
	epochAway  = -2 // a static member that will be back, and keeps its partitions
)

type memberState int8

const (
	memberStable        memberState = iota
	memberMustRevoke                // stays in its epoch until it has given partitions up
	memberAwaitsRelease             // another member still owns part of its target
)

// consumerGroup is a group that the coordinator assigns. A change raises the group's epoch; a target
// assignment is then computed for that epoch, and each member moves toward its target on its own.
type consumerGroup struct {
	*group
	groupEpoch
	target  targetEpoch
	members map[string]*consumerMember
	regexes map[string]*regex

	// The rest follows from the members and regexes.
	static         map[string]*consumerMember // by instance ID
	owners         map[assignor.Partition]*consumerMember
	topics         map[string]int // how many members and regexes name each
	assignorVotes  map[string]int
	classicMembers int
	supporters     map[string]int // of each classic protocol

	hashedAt uint64 // the shard's topicsVersion, plus one, when metadataHash was last checked
}

type consumerMember struct {
	id string
	subscription
	ownership
	target target

	hidden   map[string]bool // the matches of its regex that its user may not describe; in memory only
	restored bool            // it has not been heard from since the load, so what was hidden is unknown

	// Each of these removes the member. rebalance runs while it owes a revocation or, if it is a classic
	// member, a JoinGroup.
	session, rebalance, sync *coord.Timer
}

// newConsumerGroup starts at epoch 1, since members use 0 to join.
func newConsumerGroup(g *group) *consumerGroup {
	return &consumerGroup{
		group: g, groupEpoch: groupEpoch{epoch: 1}, target: targetEpoch{epoch: 1},
		members: map[string]*consumerMember{}, regexes: map[string]*regex{}, static: map[string]*consumerMember{},
		owners: map[assignor.Partition]*consumerMember{}, topics: map[string]int{},
		assignorVotes: map[string]int{}, supporters: map[string]int{},
	}
}

func (c *consumerGroup) summary() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: c.id, GroupType: consumerGroupType, ProtocolType: consumerProtocolType, GroupState: c.state()}
}

func (c *consumerGroup) empty() bool           { return len(c.members) == 0 }
func (*consumerGroup) hasPendingMembers() bool { return false }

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

func (c *consumerGroup) reconciled(m *consumerMember) bool {
	return m.state == memberStable && m.epoch == c.target.epoch
}

// inOrder returns static members by instance ID and then the others by member ID, so that the range
// assignor gives a restarted instance the same place.
func (c *consumerGroup) inOrder() []*consumerMember {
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
	m := &consumerMember{id: id, subscription: subscription{rebalanceTimeoutMs: -1}, ownership: ownership{previousEpoch: -1}}
	timer := func(reason string) *coord.Timer {
		return c.shard.NewTimer(func() {
			c.info().Str("member", m.id).Str("reason", reason).Msg("removed a group member")
			c.expel(m)
		})
	}
	m.session = timer("its session expired")
	m.rebalance = timer("it did not give up partitions or rejoin within the rebalance timeout")
	m.sync = timer("it did not sync within the rebalance timeout")
	c.members[id] = m
	return m
}

func (m *consumerMember) stopTimers() {
	m.session.Stop()
	m.rebalance.Stop()
	m.sync.Stop()
}

func (c *consumerGroup) touch(m *consumerMember) {
	if m.classic != nil {
		m.session.Reset(millis(m.classic.sessionTimeoutMs))
	} else {
		m.session.Reset(c.config().ConsumerSessionTimeout)
	}
}

// setSubscription changes memory only. A regex that nobody uses any more stays until dropIdleRegex.
func (c *consumerGroup) setSubscription(m *consumerMember, next subscription) {
	c.count(m, -1)
	m.subscription = next
	c.count(m, 1)
}

func (c *consumerGroup) count(m *consumerMember, n int) {
	for _, name := range m.topics {
		tally(c.topics, name, n)
	}
	if m.regex != "" {
		if c.regexes[m.regex] == nil {
			c.regexes[m.regex] = &regex{}
		}
		c.regexes[m.regex].members += n
	}
	if m.assignor != "" {
		tally(c.assignorVotes, m.assignor, n)
	}
	if m.classic != nil {
		c.classicMembers += n
		m.classic.protocols.tally(c.supporters, n)
	}
	if m.instanceID != nil && n > 0 {
		c.static[*m.instanceID] = m
	} else if m.instanceID != nil {
		delete(c.static, *m.instanceID)
	}
}

// setOwnership changes memory only.
func (c *consumerGroup) setOwnership(m *consumerMember, next ownership) {
	for _, held := range []holdings{m.assigned, m.revoking} {
		for p := range held {
			delete(c.owners, p)
		}
	}
	m.ownership = next
	for _, held := range []holdings{m.assigned, m.revoking} {
		for p := range held {
			c.owners[p] = m
		}
	}
}

func (c *consumerGroup) putMember(m *consumerMember) {
	c.put(kindSubscription, m.id, m.subscription)
	c.put(kindTarget, m.id, m.target)
	c.put(kindOwnership, m.id, m.ownership)
}

func (c *consumerGroup) putMemberTombstones(id string) {
	c.put(kindOwnership, id, nil)
	c.put(kindTarget, id, nil)
	c.put(kindSubscription, id, nil)
}

// remove frees a member's partitions. The caller raises the epoch.
func (c *consumerGroup) remove(m *consumerMember) {
	c.putMemberTombstones(m.id)
	m.stopTimers()
	c.setOwnership(m, ownership{})
	c.count(m, -1)
	delete(c.members, m.id)
	c.dropIdleRegex(m.regex)
}

// expel removes members and has their partitions assigned anew.
func (c *consumerGroup) expel(members ...*consumerMember) {
	if c.canDowngradeWithout(members) && c.downgrade(members, c.epoch, true) {
		return
	}
	for i, m := range members {
		if c.remove(m); i%expelledPerWrite == expelledPerWrite-1 {
			c.raiseEpoch()
			c.shard.Split()
		}
	}
	if c.raiseEpoch(); len(c.members) == 0 {
		c.target = targetEpoch{epoch: c.epoch}
		c.put(kindTargetEpoch, "", c.target)
	}
}

// expelledPerWrite keeps the removal of a crowd within the size of a batch.
const expelledPerWrite = 256

// discard deletes all of the group's records.
func (c *consumerGroup) discard() {
	for _, m := range c.inOrder() {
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

func restoreConsumerGroup(g *group) *consumerGroup {
	c := newConsumerGroup(g)
	member := func(id string) *consumerMember {
		if m := c.members[id]; m != nil {
			return m
		}
		return c.newMember(id)
	}
	for key, value := range g.replayed {
		switch value := value.(type) {
		case groupEpoch:
			c.groupEpoch = value
		case targetEpoch:
			c.target = value
		case subscription:
			c.setSubscription(member(key.name), value)
		case ownership:
			c.setOwnership(member(key.name), value)
		case target:
			member(key.name).target = value
		}
	}
	for pattern, r := range c.regexes {
		if stored, ok := g.replayed[recordKey{kind: kindResolvedRegex, group: g.id, name: pattern}].(resolvedRegex); ok {
			c.setMatches(r, stored.topics)
		}
	}
	return c
}

// resume gives every member a full session, and a full rebalance timeout if it owes a revocation.
func (c *consumerGroup) resume() {
	for _, m := range c.members {
		m.restored = true
		if c.touch(m); m.state == memberMustRevoke && m.epoch != epochAway {
			m.rebalance.Reset(millis(m.rebalanceTimeoutMs))
		}
	}
	c.resolveRegexes()
}

func (c *consumerGroup) member(id string, instanceID *string) (*consumerMember, error) {
	if instanceID == nil {
		if m := c.members[id]; m != nil {
			return m, nil
		}
		return nil, protocol.Errorf(kerr.UnknownMemberID, "group %q has no member %q", c.id, id)
	}
	m := c.static[*instanceID]
	if m == nil {
		return nil, protocol.Errorf(kerr.UnknownMemberID, "group %q has no instance %q", c.id, *instanceID)
	}
	if m.id != id {
		return nil, protocol.Errorf(kerr.FencedInstanceID, "instance %q now belongs to member %q", *instanceID, m.id)
	}
	return m, nil
}
