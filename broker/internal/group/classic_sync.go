package group

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// SyncGroup is the second phase of a classic rebalance. The leader's request brings the assignment. Every request waits until
// that is committed, and returns the member's part.
func (c *Coordinator) SyncGroup(ctx context.Context, req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	var resp kmsg.SyncGroupResponse
	var err error
	switch {
	case req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil):
		err = kerr.InconsistentGroupProtocol
	case req.Group == "":
		err = kerr.InvalidGroupID
	default:
		reply := make(chan kmsg.SyncGroupResponse, 1)
		resp, err = doAndAwaitReply(ctx, c, req.Group, func(s *shard) error {
			membership, err := s.classicMembership(req.Group)
			if err != nil {
				return err
			}
			return membership.syncClassic(req, reply)
		}, reply)
	}

	if err != nil {
		resp = syncError(err)
	}
	resp.Version = req.Version
	return &resp
}

func syncError(err error) kmsg.SyncGroupResponse {
	return kmsg.SyncGroupResponse{ErrorCode: protocol.Code(err)}
}

// matchesProtocol reports whether the request agrees with the group's protocol. Only versions from 5 on name one (KIP-559).
func matchesProtocol(req *kmsg.SyncGroupRequest, protocolType, name string) bool {
	sameType := req.ProtocolType == nil || *req.ProtocolType == protocolType
	sameName := req.Protocol == nil || *req.Protocol == name
	return sameType && sameName
}

// syncClassic answers at once in a stable group. Otherwise the request waits, and the leader's has the assignment stored.
func (c *classicGroup) syncClassic(req *kmsg.SyncGroupRequest, reply chan<- kmsg.SyncGroupResponse) error {
	member, err := c.validateGeneration(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	chosen := c.protocolName
	if chosen == "" { // The first rebalance has yet to choose, so no name is wrong.
		chosen = orEmpty(req.Protocol)
	}
	if !matchesProtocol(req, c.protocolType, chosen) {
		return kerr.InconsistentGroupProtocol
	}
	if c.state == statePreparingRebalance {
		return kerr.RebalanceInProgress
	}

	c.removePendingSync(member)
	if c.state == stateStable {
		reply <- c.syncResponse(member)
		return nil
	}

	member.answerSync(syncError(kerr.RebalanceInProgress)) // This frees the connection of an earlier try.
	member.syncReply = reply
	if member == c.leader && !c.storingAssignment {
		c.storeAssignment(req.GroupAssignment)
	}
	return nil
}

// storeAssignment tells no member its part before the generation is committed, so that a new coordinator
// knows of every assignment in use.
func (c *classicGroup) storeAssignment(parts []kmsg.SyncGroupRequestGroupAssignment) {
	assigned := make(map[string][]byte, len(c.members))
	growth := 0
	for _, part := range parts {
		if m := c.members[part.MemberID]; m != nil {
			assigned[part.MemberID] = bytes.Clone(part.MemberAssignment)
			growth += len(part.MemberAssignment) - len(m.assignment)
		}
	}

	err := c.reserveMemory(growth, kerr.GroupMaxSizeReached)
	if err == nil {
		c.putGroupMetadata(assigned)
		err = c.shard.Seal()
	}
	if err != nil {
		c.shard.opts.Log.Warn().Str("group", c.id).Err(err).Msg("cannot store a group's assignment")
		c.failSync(err)
		c.prepareRebalance("the assignment is too large")
		return
	}

	c.storingAssignment = true
	generation := c.generation
	c.shard.AfterCommit(func() { c.onAssignmentCommitted(generation, assigned) })
}

// onAssignmentCommitted makes the group stable and answers the SyncGroups, unless another rebalance has begun meanwhile.
func (c *classicGroup) onAssignmentCommitted(generation int32, assigned map[string][]byte) {
	if c.state != stateCompletingRebalance || c.generation != generation {
		return
	}
	c.transitionTo(stateStable)
	c.info().Int32("generation", generation).Int("members", len(c.members)).Msg("group rebalanced")
	for _, member := range c.members {
		member.assignment = assigned[member.id]
		member.answerSync(c.syncResponse(member))
	}
	c.measure()
}

func (c *classicGroup) syncResponse(m *classicMember) kmsg.SyncGroupResponse {
	return kmsg.SyncGroupResponse{ProtocolType: new(c.protocolType), Protocol: new(c.protocolName), MemberAssignment: m.assignment}
}

// failSync gives up on the generation's assignment.
func (c *classicGroup) failSync(err error) {
	for _, m := range c.members {
		m.assignment = nil
		m.answerSync(syncError(err))
	}
}

// answerSync sends resp to the member's SyncGroup, if one is waiting. The member can send heartbeats again from now on.
func (m *classicMember) answerSync(resp kmsg.SyncGroupResponse) {
	if m.syncReply != nil {
		m.syncReply <- resp
		m.syncReply = nil
		m.renewSession()
	}
}

// removePendingSync stops waiting for the member's SyncGroup.
func (c *classicGroup) removePendingSync(m *classicMember) {
	if m.syncPending {
		m.syncPending = false
		c.pendingSyncs--
		if c.pendingSyncs == 0 {
			c.deadline.Stop()
		}
	}
}
