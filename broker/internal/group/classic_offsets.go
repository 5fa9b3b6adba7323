package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// This file has the part of groupProtocol that concerns a classic group's offsets.

// validateOffsetCommit accepts commits in PreparingRebalance, which is when members save their progress before they rejoin.
func (c *classicGroup) validateOffsetCommit(op *commitOp) error {
	// An admin tool, or a consumer that assigns its own partitions, sends no generation.
	if op.generation < 0 && c.empty() {
		return nil
	}
	// A transactional producer names its consumer only since KIP-447.
	if op.producer != nil && op.anonymous() {
		return nil
	}

	member, err := c.validateGeneration(op.memberID, op.instanceID, op.generation)
	if err != nil || op.producer != nil {
		return err
	}
	// The member has the new generation but not yet its assignment, so these offsets are of the old one.
	if c.state == stateCompletingRebalance {
		return kerr.RebalanceInProgress
	}
	member.renewSession()
	return nil
}

func (*classicGroup) validateOffsetFetch(*string, int32) error { return nil }

// validateOffsetDelete refuses a live group whose members are not consumers, since their subscriptions cannot be read (KIP-496).
func (c *classicGroup) validateOffsetDelete() error {
	if !c.empty() && c.protocolType != consumerProtocolType {
		return kerr.NonEmptyGroup
	}
	return nil
}

// subscribedTo takes consumers whose subscriptions cannot be read to use every topic.
func (c *classicGroup) subscribedTo(topic string) bool {
	if c.topics == nil {
		return c.protocolType == consumerProtocolType
	}
	return c.topics[topic]
}

// retentionStartMs follows KIP-211: the offsets of a group that has had members are kept from the time that it emptied.
func (c *classicGroup) retentionStartMs(committed *offset) (ms int64, ok bool) {
	switch {
	case c.protocolType == "": // The group has only ever stored offsets.
		return committed.commitMs, true
	case c.empty() && c.stateSinceMs >= 0:
		return c.stateSinceMs, true
	case c.empty():
		return committed.commitMs, true
	}
	subscriptionsKnown := c.state == stateStable && c.topics != nil
	return committed.commitMs, subscriptionsKnown
}

// A classic group keeps no progress beside its offsets, so it has nothing more to wait for or to delete.

func (*classicGroup) storesProgress() bool      { return false }
func (*classicGroup) expirable(_, _ int64) bool { return true }
func (*classicGroup) onTopicsDeleted()          {}

// appendPositions reads the partitions out of the assignments, which it can do only for consumers.
func (c *classicGroup) appendPositions(positions []Position) []Position {
	if c.protocolType != consumerProtocolType {
		return positions
	}

	for _, member := range c.members {
		var assignment kmsg.ConsumerMemberAssignment
		if assignment.ReadFrom(member.assignment) != nil {
			continue
		}
		for _, topic := range assignment.Topics {
			for _, index := range topic.Partitions {
				positions = c.appendUncommitted(positions, protocol.TopicPartition{Topic: topic.Topic, Partition: index}, noPosition)
			}
		}
	}
	return positions
}
