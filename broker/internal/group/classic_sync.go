package group

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// SyncGroup waits until the leader's assignment is stored, and returns the member's part.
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
		resp, err = await(ctx, c, req.Group, func(s *shard) error {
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

// expects reports whether the request agrees with the protocol, as far as its version names one.
func expects(req *kmsg.SyncGroupRequest, protocolType, name string) bool {
	return (req.ProtocolType == nil || *req.ProtocolType == protocolType) && (req.Protocol == nil || *req.Protocol == name)
}

func (c *classicGroup) syncClassic(req *kmsg.SyncGroupRequest, reply chan<- kmsg.SyncGroupResponse) error {
	m, err := c.currentMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	chosen := c.protocol
	if chosen == "" { // the first rebalance has yet to choose
		chosen = orEmpty(req.Protocol)
	}
	if !expects(req, c.protocolType, chosen) {
		return kerr.InconsistentGroupProtocol
	}
	if c.state == statePreparing {
		return kerr.RebalanceInProgress
	}
	c.synced(m)
	if c.state == stateStable {
		reply <- c.assigned(m)
		return nil
	}
	m.answerSync(syncError(kerr.RebalanceInProgress)) // frees the connection of an earlier try
	if m.sync = reply; m == c.leader && !c.storing {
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
	err := c.reserve(growth, kerr.GroupMaxSizeReached)
	if err == nil {
		c.store(assigned)
		err = c.shard.Seal()
	}
	if err != nil {
		c.shard.opts.Log.Warn().Str("group", c.id).Err(err).Msg("cannot store a group's assignment")
		c.failSync(err)
		c.prepareRebalance("the assignment is too large")
		return
	}
	c.storing = true
	generation := c.generation
	c.shard.AfterCommit(func() {
		if c.state != stateCompleting || c.generation != generation {
			return
		}
		c.enter(stateStable)
		c.info().Int32("generation", generation).Int("members", len(c.members)).Msg("group rebalanced")
		for _, m := range c.members {
			m.assignment = assigned[m.id]
			m.answerSync(c.assigned(m))
		}
		c.measure()
	})
}

func (c *classicGroup) assigned(m *classicMember) kmsg.SyncGroupResponse {
	return kmsg.SyncGroupResponse{ProtocolType: new(c.protocolType), Protocol: new(c.protocol), MemberAssignment: m.assignment}
}

// failSync gives up on the generation's assignment.
func (c *classicGroup) failSync(err error) {
	for _, m := range c.members {
		m.assignment = nil
		m.answerSync(syncError(err))
	}
}

func (m *classicMember) answerSync(resp kmsg.SyncGroupResponse) {
	if m.sync != nil {
		m.sync <- resp
		m.sync = nil
		m.touch()
	}
}

// synced stops waiting for the member's SyncGroup.
func (c *classicGroup) synced(m *classicMember) {
	if m.owesSync {
		m.owesSync = false
		if c.unsynced--; c.unsynced == 0 {
			c.deadline.Stop()
		}
	}
}
