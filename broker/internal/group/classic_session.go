package group

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// Heartbeat renews a member's session and tells it of a rebalance. It does not wait for the log, so that a
// slow follower costs no sessions, and it succeeds during a load, after which all sessions start afresh.
func (c *Coordinator) Heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	var err error = kerr.InvalidGroupID
	if req.Group != "" {
		err = c.runtime.DoWithoutWait(ctx, c.runtime.Partition(req.Group), func(s *shard) error {
			membership, err := s.classicMembership(req.Group)
			if err != nil {
				return err
			}
			return membership.heartbeatClassic(req)
		})
	}
	if errors.Is(err, kerr.CoordinatorLoadInProgress) {
		err = nil
	}
	return &kmsg.HeartbeatResponse{Version: req.Version, ErrorCode: protocol.Code(err)}
}

// heartbeatClassic renews the session even during a rebalance. REBALANCE_IN_PROGRESS is how a member learns that it must rejoin.
func (c *classicGroup) heartbeatClassic(req *kmsg.HeartbeatRequest) error {
	m, err := c.validateGeneration(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	m.renewSession()
	if c.state == statePreparingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

// LeaveGroup removes members. From version 3 on it takes several, and an operator may name a static one by its instance ID
// alone (KIP-345).
func (c *Coordinator) LeaveGroup(ctx context.Context, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	members := req.Members
	if req.Version < 3 {
		members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}

	leaving := make([]kmsg.LeaveGroupResponseMember, len(members))
	for i, m := range members {
		leaving[i] = kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: kerr.UnknownMemberID.Code}
	}

	var err error = kerr.InvalidGroupID
	if req.Group != "" {
		err = c.do(ctx, req.Group, func(s *shard) error {
			// Without a group, the request succeeds and each member keeps its UNKNOWN_MEMBER_ID.
			if membership, err := s.classicMembership(req.Group); err == nil {
				membership.leaveClassic(leaving)
			}
			return nil
		})
	}

	resp := &kmsg.LeaveGroupResponse{Version: req.Version}
	switch {
	case err != nil:
		resp.ErrorCode = protocol.Code(err)
	case req.Version < 3:
		resp.ErrorCode = leaving[0].ErrorCode
	default:
		resp.Members = leaving
	}
	return resp
}

// leaveClassic starts one rebalance for all who leave. A client may also give back an ID that it has not joined with.
func (c *classicGroup) leaveClassic(leaving []kmsg.LeaveGroupResponseMember) {
	changed := false
	for i, who := range leaving {
		id := who.MemberID
		if id == "" && who.InstanceID != nil && c.staticMembers[*who.InstanceID] != nil {
			id = c.staticMembers[*who.InstanceID].id
		}
		m, err := c.validateMember(id, who.InstanceID)
		if c.removePendingMember(id) {
			err = nil
		} else if err == nil {
			c.removeMember(m)
		}
		leaving[i].ErrorCode = protocol.Code(err)
		changed = changed || err == nil
	}

	if changed && c.state != stateEmpty {
		c.prepareOrCompleteJoin("a member left")
	}
}
