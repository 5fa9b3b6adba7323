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

// shareHeartbeatOp is a ShareGroupHeartbeat request being served. Its null fields mean "as before".
type shareHeartbeatOp struct {
	*kmsg.ShareGroupHeartbeatRequest
	client Client
	resp   kmsg.ShareGroupHeartbeatResponse
}

// ShareGroupHeartbeat joins, keeps alive or removes a member of a share group.
func (c *Coordinator) ShareGroupHeartbeat(
	ctx context.Context, client Client, req *kmsg.ShareGroupHeartbeatRequest,
) *kmsg.ShareGroupHeartbeatResponse {
	op := &shareHeartbeatOp{ShareGroupHeartbeatRequest: req, client: client}
	err := cmp.Or(c.checkShareGroups(), op.validate())
	if err == nil {
		err = c.do(ctx, req.GroupID, op.apply)
	}
	if err != nil {
		op.resp = kmsg.ShareGroupHeartbeatResponse{ErrorCode: protocol.Code(err), ErrorMessage: errorMessage(err)}
	}
	op.resp.Version = req.Version
	return &op.resp
}

// checkShareGroups refuses the requests of KIP-932 while the feature share.version is off.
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

// validate makes the checks that need no group.
func (op *shareHeartbeatOp) validate() error {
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

// apply checks the request against its group, which a joining member creates, and then serves it.
func (op *shareHeartbeatOp) apply(s *shard) error {
	// The subscription shares its batch with the member's other records.
	if len(op.nextSubscription(shareSubscription{}).AppendTo(nil)) > s.MaxWriteBytes()/3 {
		return coord.ErrTooLarge
	}
	find := s.shareGroup
	if op.MemberEpoch == epochJoin {
		find = s.ensureShareGroup
	}
	share, err := find(op.GroupID)
	if err != nil {
		return err
	}
	if err := op.validateMember(share); err != nil {
		return err
	}
	if err := share.reserveMemory(op.growth(share.members[op.MemberID]), kerr.GroupMaxSizeReached); err != nil {
		return err
	}

	op.resp.MemberID = &op.MemberID
	if op.MemberEpoch == epochLeave {
		op.resp.MemberEpoch = epochLeave
		share.removeMember(share.members[op.MemberID])
	} else {
		op.joinOrRenew(share, share.getOrAddMember(op.MemberID))
	}
	return nil
}

// validateMember checks that the sender is a member in the right epoch, or may become one.
func (op *shareHeartbeatOp) validateMember(share *shareGroup) error {
	member, limit := share.members[op.MemberID], share.shard.opts.Config().GroupShareMaxSize
	switch {
	case member == nil && op.MemberEpoch != epochJoin:
		return protocol.Errorf(kerr.UnknownMemberID, "group %q has no member %q", share.id, op.MemberID)
	case member == nil && len(share.members) >= limit:
		return protocol.Errorf(kerr.GroupMaxSizeReached, "group %q has its limit of %d members (group.share.max.size)", share.id, limit)
	// The previous epoch is a retry after a lost response.
	case op.MemberEpoch > 0 && op.MemberEpoch != member.epoch && op.MemberEpoch != member.previousEpoch:
		return protocol.Errorf(kerr.FencedMemberEpoch,
			"the member is in epoch %d, not %d; it must join again", member.epoch, op.MemberEpoch)
	}
	return nil
}

// growth returns how much larger the request makes the member, which is nil for a newcomer.
func (op *shareHeartbeatOp) growth(member *shareMember) int {
	switch {
	case op.MemberEpoch == epochLeave:
		return 0
	case member == nil:
		next := op.nextSubscription(shareSubscription{})
		return memberBytes + len(op.MemberID) + next.size()
	}
	next := op.nextSubscription(member.shareSubscription)
	return next.size() - member.size()
}

// nextSubscription returns the subscription after the request, given the one before.
func (op *shareHeartbeatOp) nextSubscription(v shareSubscription) shareSubscription {
	v.client, v.rack = op.client, cmp.Or(op.RackID, v.rack)
	if op.SubscribedTopicNames != nil {
		v.topics = sortedSet(slices.Clone(op.SubscribedTopicNames))
	}
	return v
}

// joinOrRenew serves a member that joins or stays. The steps are a consumer group's, except that nothing has to be revoked.
func (op *shareHeartbeatOp) joinOrRenew(share *shareGroup, member *shareMember) {
	share.updateSubscription(member, op.nextSubscription(member.shareSubscription))

	cfg := share.config()
	interval := cfg.ShareHeartbeatInterval
	if share.target.epoch < share.epoch {
		if wait := share.untilAssignable(); wait > 0 {
			// The member comes back as soon as a target can be computed, or a new one would sit idle for a whole interval.
			interval = min(interval, wait)
		} else {
			share.updateTarget()
		}
	}

	missedResponse := op.MemberEpoch != member.epoch
	reassigned := share.reconcile(member)
	member.session.Reset(cfg.ShareSessionTimeout)

	op.resp.MemberEpoch, op.resp.HeartbeatIntervalMillis = member.epoch, int32(interval.Milliseconds())
	if reassigned || op.SubscribedTopicNames != nil || missedResponse {
		op.resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for id, indexes := range byTopic(member.assigned.sorted()) {
			op.resp.Assignment.TopicPartitions = append(op.resp.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: id, Partitions: indexes})
		}
	}
}

// updateSubscription stores the member's subscription if it has changed. Every subscribed partition has a state afterwards, and
// the group epoch is bumped if the assignor's input is no longer the same.
func (c *shareGroup) updateSubscription(member *shareMember, next shareSubscription) {
	resubscribed := !slices.Equal(next.topics, member.topics)
	c.initNewPartitions()
	if resubscribed {
		c.initNewTopics(next.topics)
	}
	if !bytes.Equal(next.AppendTo(nil), member.shareSubscription.AppendTo(nil)) {
		c.setSubscription(member, next)
		c.put(kindShareSubscription, member.id, next)
	}
	c.maybeBumpGroupEpoch(resubscribed)
}

// reconcile gives the member its whole target at once, and reports whether its partitions changed.
func (c *shareGroup) reconcile(member *shareMember) bool {
	if member.epoch == c.target.epoch {
		return false
	}
	changed := !slices.Equal(member.assigned.sorted(), member.target)
	member.currentAssignment = currentAssignment{epoch: c.target.epoch, previousEpoch: member.epoch, assigned: partitionEpochs{}}
	for _, partition := range member.target {
		member.assigned[partition] = 0 // The epochs serve offset commits, which a share group does not have.
	}
	c.put(kindShareCurrentAssignment, member.id, shareAssignment(member.currentAssignment))
	return changed
}
