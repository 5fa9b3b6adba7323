package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
)

// This file has the part of groupProtocol that concerns a consumer group's offsets.

// validateOffsetCommit reads the request's generation as a member epoch. It accepts an earlier epoch for partitions that the
// member has held since then, because a commit may cross the heartbeat response that raises the epoch (KIP-1251).
func (c *consumerGroup) validateOffsetCommit(op *commitOp) error {
	// An admin tool, or a consumer that assigns its own partitions, sends no epoch.
	if op.generation < 0 && c.empty() {
		return nil
	}
	// A transactional producer names its consumer only since KIP-447.
	if op.producer != nil && op.anonymous() && op.generation == -1 {
		return nil
	}

	member := c.members[op.memberID]
	if member == nil {
		return kerr.UnknownMemberID
	}
	if op.producer == nil && member.classic == nil && !op.knowsMemberEpochs() {
		return kerr.UnsupportedVersion
	}
	if op.generation == member.epoch {
		return nil
	}

	stale := kerr.StaleMemberEpoch
	if member.classic != nil || !op.knowsMemberEpochs() {
		stale = kerr.IllegalGeneration
	}
	if op.generation > member.epoch {
		return stale
	}
	for topic, entry := range op.topics.accepted {
		partition := assignor.Partition{Topic: topic.id, Index: entry.index}
		assignedInEpoch := max(member.assigned[partition], member.revoking[partition])
		if c.owners[partition] != member || op.generation < assignedInEpoch {
			return stale
		}
	}
	return nil
}

// validateOffsetFetch lets a request that names no member pass, as an admin tool's does.
func (c *consumerGroup) validateOffsetFetch(memberID *string, memberEpoch int32) error {
	if memberID == nil && memberEpoch < 0 {
		return nil
	}

	member := c.members[orEmpty(memberID)]
	switch {
	case member == nil:
		return kerr.UnknownMemberID
	case member.epoch == memberEpoch:
		return nil
	case member.classic != nil:
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

// The coordinator always knows a consumer group's subscriptions, so it can always tell which offsets are unused.

func (*consumerGroup) validateOffsetDelete() error      { return nil }
func (c *consumerGroup) subscribedTo(topic string) bool { return c.topics[topic] > 0 }

func (*consumerGroup) retentionStartMs(committed *offset) (ms int64, ok bool) {
	return committed.commitMs, true
}

// A consumer group keeps no progress beside its offsets. The next heartbeat takes a deleted topic out of the assignment.

func (*consumerGroup) storesProgress() bool      { return false }
func (*consumerGroup) expirable(_, _ int64) bool { return true }
func (*consumerGroup) onTopicsDeleted()          {}

func (c *consumerGroup) appendPositions(positions []Position) []Position {
	for partition := range c.owners {
		positions = c.appendUncommittedByID(positions, partition, noPosition)
	}
	return positions
}
