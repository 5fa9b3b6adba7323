package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
)

const (
	shareProtocolType = "share"
	shareAssignor     = "simple"
)

// shareGroup is a share group (KIP-932). A partition may have many members, so nothing is revoked: a member
// takes its target at its next heartbeat. The group also stores how far it has got on each partition; the
// partitions' leaders do the delivering.
type shareGroup struct {
	*group
	groupEpoch
	target  targetEpoch
	members map[string]*shareMember
	topics  map[string]int // How many members subscribe to each topic.
	states  map[assignor.Partition]*shareState

	// reminder runs while a state has dead records. It is nil until the first has.
	reminder *coord.Timer

	// hashedAt is the shard's topicsVersion plus one, as of the last look at the topics. Zero is never.
	hashedAt uint64
}

type shareMember struct {
	id string
	shareSubscription
	currentAssignment
	target  targetAssignment
	session *coord.Timer
}

func newShareGroup(g *group) *shareGroup {
	return &shareGroup{
		group: g, groupEpoch: groupEpoch{epoch: 1}, target: targetEpoch{epoch: 1},
		members: map[string]*shareMember{}, topics: map[string]int{}, states: map[assignor.Partition]*shareState{},
	}
}

// shareGroup returns the share group of that name, or GROUP_ID_NOT_FOUND.
func (s *shard) shareGroup(id string) (*shareGroup, error) {
	return findGroup[*shareGroup](s, id, shareGroupType)
}

// ensureShareGroup is shareGroup that creates the group if the name is free.
func (s *shard) ensureShareGroup(id string) (*shareGroup, error) {
	if s.groups[id] == nil {
		if err := s.checkCanCreateGroup(id); err != nil {
			return nil, err
		}
		g := s.addGroup(&group{shard: s, id: id})
		share := newShareGroup(g)
		g.membership = share
		g.put(kindShareEpoch, "", shareEpoch(share.groupEpoch))
	}
	return s.shareGroup(id)
}

func (c *shareGroup) summary() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: c.id, GroupType: shareGroupType, ProtocolType: shareProtocolType, GroupState: c.state()}
}

func (c *shareGroup) empty() bool           { return len(c.members) == 0 }
func (*shareGroup) hasPendingMembers() bool { return false }

func (c *shareGroup) state() string {
	if len(c.members) == 0 {
		return "Empty"
	}
	return "Stable"
}

// sortedMembers returns the members by ID, so that the assignor's result does not depend on the order of a map.
func (c *shareGroup) sortedMembers() []*shareMember {
	members := make([]*shareMember, 0, len(c.members))
	for _, id := range slices.Sorted(maps.Keys(c.members)) {
		members = append(members, c.members[id])
	}
	return members
}

// getOrAddMember returns the member with that ID, after adding it to memory if it is new.
func (c *shareGroup) getOrAddMember(id string) *shareMember {
	if c.members[id] == nil {
		member := &shareMember{id: id}
		member.session = c.shard.NewTimer(func() {
			c.shard.refreshImage()
			c.info().Str("member", id).Msg("removing a member whose session timed out")
			c.removeMember(member)
		})
		c.members[id] = member
	}
	return c.members[id]
}

func (c *shareGroup) setSubscription(member *shareMember, next shareSubscription) {
	for _, name := range member.topics {
		addCount(c.topics, name, -1)
	}
	member.shareSubscription = next
	for _, name := range member.topics {
		addCount(c.topics, name, 1)
	}
}

// removeMember deletes a member that has left or timed out. The others get its partitions at their next heartbeats.
func (c *shareGroup) removeMember(member *shareMember) {
	member.session.Stop()
	c.initNewPartitions()
	c.setSubscription(member, shareSubscription{})
	delete(c.members, member.id)
	for _, kind := range []recordKind{kindShareCurrentAssignment, kindShareTargetAssignment, kindShareSubscription} {
		c.put(kind, member.id, nil)
	}
	c.maybeBumpGroupEpoch(true)
	if len(c.members) == 0 {
		c.updateTarget()
	}
}

// maybeBumpGroupEpoch bumps the group epoch if the members changed, or the subscribed topics did.
func (c *shareGroup) maybeBumpGroupEpoch(changed bool) {
	if !changed && c.hashedAt == c.shard.topicsVersion+1 {
		return
	}
	c.hashedAt = c.shard.topicsVersion + 1
	if hash := c.shard.hashTopics(c.topics); changed || hash != c.metadataHash {
		c.groupEpoch = groupEpoch{c.epoch + 1, hash}
		c.put(kindShareEpoch, "", shareEpoch(c.groupEpoch))
	}
}

// untilAssignable returns how long the next assignment has to wait.
func (c *shareGroup) untilAssignable() time.Duration {
	age := time.Duration(c.shard.nowMs()-c.target.computedMs) * time.Millisecond
	if age < 0 {
		return 0
	}
	return max(0, c.config().ShareAssignmentInterval-age)
}

// updateTarget brings the target up to the group's epoch. Each partition that it assigns has a state by then.
func (c *shareGroup) updateTarget() {
	members := c.sortedMembers()
	previous, subscribers := make([][]assignor.Partition, len(members)), map[string][]int{}
	for i, m := range members {
		previous[i] = m.target
		for _, name := range m.topics {
			subscribers[name] = append(subscribers[name], i)
		}
	}

	for i, next := range assignor.Simple(c.shard.existingTopics(subscribers), previous) {
		if m := members[i]; !slices.Equal(m.target, next) {
			m.target = next
			c.shard.Split()
			c.put(kindShareTargetAssignment, m.id, m.target)
		}
	}

	c.target = targetEpoch{epoch: c.epoch}
	if len(members) > 0 { // The first member of an empty group need not wait for the assignment interval.
		c.target.computedMs = c.shard.nowMs()
	}
	c.put(kindShareTargetEpoch, "", c.target)
	c.shard.Split()
}

// discard deletes the records of an empty group.
func (c *shareGroup) discard() {
	c.deleteStates(func(assignor.Partition) bool { return true })
	c.put(kindShareTargetEpoch, "", nil)
	c.put(kindShareEpoch, "", nil)
}

// replayedShareGroup reports whether the group's records are those of a share group. A group ID never has records of both a share
// group and a consumer group, so any one record tells.
func (g *group) replayedShareGroup() bool {
	for key := range g.replayed {
		return key.kind.ofShareGroup()
	}
	return false
}

// restoreShareGroup puts a group together from the records of a load, and starts its members' sessions.
func restoreShareGroup(g *group) *shareGroup {
	share := newShareGroup(g)
	for key, value := range g.replayed {
		switch v := value.(type) {
		case shareEpoch:
			share.groupEpoch = groupEpoch(v)
		case targetEpoch:
			share.target = v
		case shareSubscription:
			share.setSubscription(share.getOrAddMember(key.name), v)
		case targetAssignment:
			share.getOrAddMember(key.name).target = v
		case shareAssignment:
			share.getOrAddMember(key.name).currentAssignment = currentAssignment(v)
		case *shareState:
			share.states[assignor.Partition{Topic: [16]byte([]byte(key.name)), Index: key.partition}] = v
			share.maybeRemind(v)
		}
	}

	timeout := share.config().ShareSessionTimeout
	for _, m := range share.members {
		m.session.Reset(timeout)
	}
	return share
}
