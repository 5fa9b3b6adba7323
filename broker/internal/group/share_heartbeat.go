package group

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// shareHeartbeat is a ShareGroupHeartbeat. Its null fields mean "as before".
type shareHeartbeat struct {
	*kmsg.ShareGroupHeartbeatRequest
	client Client
	resp   kmsg.ShareGroupHeartbeatResponse
}

// ShareGroupHeartbeat joins, keeps alive or removes a member of a share group.
func (c *Coordinator) ShareGroupHeartbeat(ctx context.Context, client Client, req *kmsg.ShareGroupHeartbeatRequest) *kmsg.ShareGroupHeartbeatResponse {
	op := &shareHeartbeat{ShareGroupHeartbeatRequest: req, client: client}
	err := cmp.Or(c.checkShareGroups(), op.validate())
	if err == nil {
		err = c.do(ctx, req.GroupID, op.apply)
	}
	if err != nil {
		op.resp = kmsg.ShareGroupHeartbeatResponse{ErrorCode: protocol.Code(err), ErrorMessage: message(err)}
	}
	op.resp.Version = req.Version
	return &op.resp
}

func (c *Coordinator) checkShareGroups() error {
	if c.runtime.Image().Feature(image.ShareVersion) < 1 {
		return kerr.UnsupportedVersion
	}
	return nil
}

// doShare is do for the requests that only share groups have.
func (c *Coordinator) doShare(ctx context.Context, groupID string, op func(*shard) error) error {
	if err := c.checkShareGroups(); err != nil {
		return err
	}
	if groupID == "" {
		return kerr.InvalidGroupID
	}
	return c.do(ctx, groupID, op)
}

func (op *shareHeartbeat) validate() error {
	var fault string
	switch {
	case strings.TrimSpace(op.MemberID) == "" || len(op.MemberID) > protocol.MaxShareMemberIDLen:
		return protocol.ErrShareMemberID
	case strings.TrimSpace(op.GroupID) == "":
		fault = "the group ID is blank"
	case op.RackID != nil && strings.TrimSpace(*op.RackID) == "":
		fault = "the rack ID is blank"
	case op.MemberEpoch == epochJoin && len(op.SubscribedTopicNames) == 0:
		fault = "a joining member must give topic names"
	case op.MemberEpoch < epochLeave:
		fault = "the member epoch is below -1"
	default:
		return nil
	}
	return protocol.Errorf(kerr.InvalidRequest, "%s", fault)
}

func (op *shareHeartbeat) apply(s *shard) error {
	find := s.shareGroup
	if op.MemberEpoch == epochJoin {
		find = s.ensureShareGroup
	}
	if len(op.update(shareSubscription{}).AppendTo(nil)) > s.Room()/3 {
		return coord.ErrTooLarge
	}
	c, err := find(op.GroupID)
	if err == nil {
		err = op.admit(c)
	}
	if err == nil {
		err = c.reserve(op.growth(c.members[op.MemberID]), kerr.GroupMaxSizeReached)
	}
	if err != nil {
		return err
	}
	op.resp.MemberID = &op.MemberID
	if op.MemberEpoch == epochLeave {
		op.resp.MemberEpoch = epochLeave
		c.remove(c.members[op.MemberID])
	} else {
		op.beat(c, c.member(op.MemberID))
	}
	return nil
}

func (op *shareHeartbeat) admit(c *shareGroup) error {
	m, limit := c.members[op.MemberID], c.shard.opts.Config().GroupShareMaxSize
	switch {
	case m == nil && op.MemberEpoch != epochJoin:
		return protocol.Errorf(kerr.UnknownMemberID, "group %q has no member %q", c.id, op.MemberID)
	case m == nil && len(c.members) >= limit:
		return protocol.Errorf(kerr.GroupMaxSizeReached, "group %q has its limit of %d members (group.share.max.size)", c.id, limit)
	// The previous epoch is a retry after a lost response.
	case op.MemberEpoch > 0 && op.MemberEpoch != m.epoch && op.MemberEpoch != m.previousEpoch:
		return protocol.Errorf(kerr.FencedMemberEpoch, "the member is in epoch %d, not %d; it must join again", m.epoch, op.MemberEpoch)
	}
	return nil
}

// growth returns how much larger the request makes the member, which is nil for a newcomer.
func (op *shareHeartbeat) growth(m *shareMember) int {
	switch {
	case op.MemberEpoch == epochLeave:
		return 0
	case m == nil:
		next := op.update(shareSubscription{})
		return memberBytes + len(op.MemberID) + next.size()
	}
	next := op.update(m.shareSubscription)
	return next.size() - m.size()
}

func (op *shareHeartbeat) update(v shareSubscription) shareSubscription {
	v.client, v.rack = op.client, cmp.Or(op.RackID, v.rack)
	if op.SubscribedTopicNames != nil {
		v.topics = sortedSet(slices.Clone(op.SubscribedTopicNames))
	}
	return v
}

func (op *shareHeartbeat) beat(c *shareGroup, m *shareMember) {
	next := op.update(m.shareSubscription)
	resubscribed := !slices.Equal(next.topics, m.topics)
	c.startNewPartitions()
	if resubscribed {
		c.startNewTopics(next.topics)
	}
	if !bytes.Equal(next.AppendTo(nil), m.shareSubscription.AppendTo(nil)) {
		c.setSubscription(m, next)
		c.put(kindShareSubscription, m.id, next)
	}
	c.raiseEpochIf(resubscribed)
	cfg := c.config()
	interval := cfg.ShareHeartbeatInterval
	if c.target.epoch < c.epoch {
		if wait := c.untilAssignable(); wait > 0 {
			interval = min(interval, wait) // or a newcomer would sit idle for a whole interval
		} else {
			c.assign()
		}
	}
	reassigned, missedReply := false, op.MemberEpoch != m.epoch
	if m.epoch != c.target.epoch {
		reassigned = !slices.Equal(m.assigned.sorted(), m.target)
		m.ownership = ownership{epoch: c.target.epoch, previousEpoch: m.epoch, assigned: holdings{}}
		for _, p := range m.target {
			m.assigned[p] = 0
		}
		c.put(kindShareOwnership, m.id, shareOwnership(m.ownership))
	}
	m.session.Reset(cfg.ShareSessionTimeout)

	op.resp.MemberEpoch, op.resp.HeartbeatIntervalMillis = m.epoch, int32(interval.Milliseconds())
	if reassigned || op.SubscribedTopicNames != nil || missedReply {
		op.resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for id, indexes := range byTopic(m.assigned.sorted()) {
			op.resp.Assignment.TopicPartitions = append(op.resp.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: id, Partitions: indexes})
		}
	}
}

// ShareGroupDescribe describes share groups.
func (c *Coordinator) ShareGroupDescribe(ctx context.Context, req *kmsg.ShareGroupDescribeRequest) *kmsg.ShareGroupDescribeResponse {
	resp := &kmsg.ShareGroupDescribeResponse{Version: req.Version}
	for _, id := range req.GroupIDs {
		described := kmsg.NewShareGroupDescribeResponseGroup()
		if err := c.doShare(ctx, id, func(s *shard) error {
			g, err := s.shareGroup(id)
			if err == nil {
				g.describe(&described)
			}
			return err
		}); err != nil {
			described = kmsg.NewShareGroupDescribeResponseGroup()
			described.ErrorCode, described.ErrorMessage = protocol.Code(err), message(err)
		}
		described.GroupID = id
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (c *shareGroup) describe(described *kmsg.ShareGroupDescribeResponseGroup) {
	described.GroupState, described.Assignor = c.state(), shareAssignor
	described.GroupEpoch, described.AssignmentEpoch = c.epoch, c.target.epoch
	for _, m := range c.inOrder() {
		member := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: m.id, RackID: m.rack, MemberEpoch: m.epoch, ClientID: m.client.ID, ClientHost: m.client.Host, SubscribedTopicNames: m.topics,
		}
		for id, indexes := range byTopic(m.assigned.sorted()) {
			if t := c.shard.image.TopicByID(id); t != nil {
				member.Assignment.TopicPartitions = append(member.Assignment.TopicPartitions,
					kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: id, Topic: t.Name, Partitions: indexes})
			}
		}
		described.Members = append(described.Members, member)
	}
}
