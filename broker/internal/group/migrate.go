package group

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/protocol"
)

// A classic group becomes a consumer group when the first member of the new protocol joins, and turns back
// when the last one leaves. In between, the coordinator assigns for the classic members too. This is the online
// upgrade and downgrade of KIP-848.

// mayMigrate reports whether group.consumer.migration.policy allows a live group's "upgrade" or "downgrade".
func (s *shard) mayMigrate(direction string) bool {
	policy := s.opts.Config().GroupConsumerMigrationPolicy
	return policy == "bidirectional" || policy == direction
}

// asConsumerGroup returns what the group would be after an upgrade. Nothing changes until the result is installed, so the
// heartbeat that asks for the upgrade can still be refused.
func (c *classicGroup) asConsumerGroup() (*consumerGroup, error) {
	upgraded := newConsumerGroup(c.group)
	if c.empty() {
		return upgraded, nil
	}

	var err error
	switch {
	case !c.shard.mayMigrate("upgrade"):
		err = errors.New("group.consumer.migration.policy forbids it")
	case c.protocolType != consumerProtocolType:
		err = errors.New("its members are not consumers")
	case len(c.members) > c.shard.opts.Config().GroupConsumerMaxSize:
		err = errors.New("it has more members than group.consumer.max.size")
	default:
		err = upgraded.copyMembers(c)
	}
	if err != nil {
		return nil, protocol.Errorf(kerr.GroupIDNotFound, "classic group %q cannot become a consumer group: %v", c.id, err)
	}
	return upgraded, nil
}

// copyMembers fills a new group with the members of a classic one. The generation becomes every epoch, and what each member
// holds becomes its target, so the upgrade itself moves no partition.
func (c *consumerGroup) copyMembers(old *classicGroup) error {
	epoch := max(old.generation, 1)
	for _, from := range old.sortedMembers() {
		metadata := from.protocols.metadata(old.protocolName)
		if metadata == nil { // It joined for a generation that has not begun.
			metadata = from.protocols[0].metadata
		}
		sub, ok := decodeEmbeddedSubscription(metadata)
		if !ok {
			return errors.New("a member's subscription is malformed")
		}
		held, err := c.heldBy(from, &sub, old.state == stateStable)
		if err != nil {
			return err
		}

		next := subscription{
			instanceID: from.instanceID, rack: orNull(orEmpty(sub.Rack)), client: from.client, topics: sortedSet(sub.Topics),
			rebalanceTimeoutMs: from.rebalanceTimeoutMs, classic: &classicSettings{from.sessionTimeoutMs, from.protocols},
		}
		if err := c.checkSubscription(next); err != nil {
			return err
		}

		// If two members claim a partition, the longer-standing one gets it, since it may have only one owner.
		assigned := partitionEpochs{}
		for _, p := range held {
			if c.owners[p] == nil {
				assigned[p] = epoch
			}
		}
		m := c.newMember(from.id)
		c.setSubscription(m, next)
		c.setCurrentAssignment(m, currentAssignment{epoch: epoch, previousEpoch: epoch, state: memberStable, assigned: assigned})
		m.target = assigned.sorted()
	}
	c.groupEpoch, c.target = groupEpoch{epoch, c.hashTopics()}, targetEpoch{epoch: epoch}
	return nil
}

// heldBy returns what a classic member may be consuming. During a rebalance a cooperative member can hold
// partitions beyond its last known assignment, and says so in its subscription.
func (c *consumerGroup) heldBy(
	member *classicMember, sub *kmsg.ConsumerMemberMetadata, stable bool,
) (held []assignor.Partition, err error) {
	if !stable {
		held = ownedPartitions(c.shard.image, sub)
	}
	if len(member.assignment) == 0 {
		return held, nil
	}

	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(member.assignment); err != nil || assignment.Version < 0 {
		return nil, errors.New("a member's assignment is malformed")
	}
	if len(assignment.UserData) > 0 {
		return nil, errors.New("its assignor passes data to members, which the broker's assignors cannot do")
	}

	for _, t := range assignment.Topics {
		held = appendExisting(held, c.shard.image.Topic(t.Topic), t.Partitions)
	}
	return held, nil
}

// install stores a new or upgraded group and makes it the membership. That may take several batches. The classic record is
// deleted last, and as long as it exists a load ignores the others, so a failover finds one group or the other.
func (c *consumerGroup) install() {
	c.put(kindGroupEpoch, "", c.groupEpoch)
	for _, m := range c.sortedMembers() {
		c.putMember(m)
		c.shard.Split()
		c.renewSession(m)
	}
	c.put(kindTargetEpoch, "", c.target)
	c.replaceMembership(c)
	c.shard.addGroup(c.group)
}

// canDowngradeWithout reports whether only classic members would be left, and they may form a classic group.
func (c *consumerGroup) canDowngradeWithout(leaving []*consumerMember) bool {
	left, classic := len(c.members)-len(leaving), c.classicMembers
	for _, m := range leaving {
		if m.classic != nil {
			classic--
		}
	}
	return left > 0 && left == classic && left <= c.shard.opts.Config().GroupMaxSize && c.shard.mayMigrate("downgrade")
}

// downgrade turns the group into a classic one, without the leaving members. It reports false, and changes nothing, if that
// group's record would be too large. That record is written first, and from then on a load ignores the others.
func (c *consumerGroup) downgrade(leaving []*consumerMember, generation int32, rebalance bool) bool {
	next := newClassicGroup(c.group)
	next.state, next.generation, next.protocolType = stateStable, generation, consumerProtocolType
	gone := map[*consumerMember]bool{}
	for _, m := range leaving {
		gone[m] = true
	}

	members := slices.DeleteFunc(c.sortedMembers(), func(m *consumerMember) bool { return gone[m] })
	for _, m := range members {
		next.addMember(&classicMember{
			id: m.id, instanceID: m.instanceID, client: m.client, protocols: m.classic.protocols,
			sessionTimeoutMs: m.classic.sessionTimeoutMs, rebalanceTimeoutMs: m.rebalanceTimeoutMs,
		})
	}

	next.protocolName = next.selectProtocol()
	for _, m := range members {
		// The member keeps what it owns and not its target, since the group may be upgraded again before it has rejoined.
		metadata := m.classic.protocols.metadata(next.protocolName)
		next.members[m.id].assignment = encodeEmbeddedAssignment(c.shard.image, m.owned(), metadata)
	}

	if !rebalance {
		next.leader = next.members[members[0].id]
	}

	c.shard.Split()
	next.putGroupMetadata(nil)
	if c.shard.Seal() != nil {
		return false
	}

	c.replaceMembership(next)
	next.resume() // This starts a rebalance if there is no leader.
	return true
}
