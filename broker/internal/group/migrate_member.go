package group

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// Classic members of a consumer group see their member epoch as a generation, in which they never lead.
// JoinGroup reconciles, SyncGroup delivers the assignment, and Heartbeat says when to join again.

// joinAsClassicGroup serves a JoinGroup for an empty consumer group, which turns into a classic one and keeps its offsets.
func (c *consumerGroup) joinAsClassicGroup(op *joinOp) error {
	if op.MemberID != "" {
		op.reply <- joinError(op.MemberID, kerr.UnknownMemberID)
		return nil
	}
	classic := newClassicGroup(c.group)
	c.replaceMembership(classic)
	c.shard.Split()
	return classic.joinClassic(op)
}

// joinClassic does for a classic member what a heartbeat does for the others. It answers at once, as there is no join phase.
func (c *consumerGroup) joinClassic(op *joinOp) error {
	if c.empty() {
		return c.joinAsClassicGroup(op)
	}
	if err := c.checkClassicJoin(op); err != nil {
		return err
	}
	memberID := op.MemberID
	if memberID == "" {
		memberID = newConsumerMemberID()
	}
	if op.needsMemberID() {
		op.reply <- joinError(memberID, kerr.MemberIDRequired)
		return nil
	}

	member, err := c.findClassicSender(op)
	if err != nil {
		return err
	}
	embedded, ok := decodeEmbeddedSubscription(op.protocols[0].metadata)
	if !ok {
		return kerr.InconsistentGroupProtocol
	}
	next := op.nextSubscription(member, &embedded)
	if err := c.checkSubscription(next); err != nil {
		return err
	}
	if err := c.reserveSubscription(member, memberID, &next); err != nil {
		return err
	}

	c.applyClassicJoin(op, member, memberID, next, ownedPartitions(c.shard.image, &embedded))
	return nil
}

// applyClassicJoin updates and reconciles the member, which is nil if it is new, and answers its request. owned is what the
// request says that it holds.
func (c *consumerGroup) applyClassicJoin(op *joinOp, member *consumerMember, memberID string, next subscription, owned reportedPartitions) {
	replacesNewProtocol := member != nil && op.InstanceID != nil && member.classic == nil
	generation := c.epoch // No member knows a newer one, so a downgraded group can go on from it.
	member = c.addOrReplaceMember(member, memberID, op.MemberID == "")
	resubscribed := false
	if !next.equal(&member.subscription) {
		resubscribed = c.updateSubscription(member, next)
	} else {
		c.maybeBumpGroupEpoch(false)
	}

	// If a restarted instance has replaced the last member of the new protocol, the group is about to become a classic one.
	// Its leader will assign then, so the coordinator computes no new target.
	downgrade := replacesNewProtocol && c.canDowngradeWithout(nil)
	if !downgrade {
		c.maybeUpdateTarget()
	}
	if !downgrade || c.target.epoch == c.epoch {
		c.reconcile(member, owned, resubscribed)
	}
	op.reply <- kmsg.JoinGroupResponse{
		Generation: member.epoch, MemberID: member.id, ProtocolType: new(consumerProtocolType), Protocol: orNull(op.protocols[0].name),
	}
	if !downgrade || !c.downgrade(nil, generation, c.state() != "Stable") {
		c.awaitClassicSync(member)
	}
}

// awaitClassicSync gives a member that has rejoined one rebalance timeout to fetch its assignment.
func (c *consumerGroup) awaitClassicSync(member *consumerMember) {
	c.renewSession(member)
	member.rebalanceTimer.Stop()
	member.syncTimer.Reset(millis(member.rebalanceTimeoutMs))
}

// checkClassicJoin wants a protocol in common with the other classic members, so that the group can always be downgraded.
func (c *consumerGroup) checkClassicJoin(op *joinOp) error {
	if c.shard.opts.Config().GroupConsumerMigrationPolicy == "disabled" {
		return kerr.InconsistentGroupProtocol
	}
	if err := c.checkGroupSize(op.MemberID, op.InstanceID); err != nil {
		return err
	}
	if op.ProtocolType != consumerProtocolType || op.protocols.firstCommon(c.protocolCounts, c.classicMembers) < 0 {
		return kerr.InconsistentGroupProtocol
	}
	return nil
}

// findClassicSender returns the member that the request comes from or takes over from, or nil for a newcomer.
func (c *consumerGroup) findClassicSender(op *joinOp) (*consumerMember, error) {
	switch {
	case op.InstanceID == nil:
		return c.members[op.MemberID], nil
	case op.MemberID == "":
		return c.staticMembers[*op.InstanceID], nil
	}
	return c.validateMember(op.MemberID, op.InstanceID)
}

// nextSubscription returns the subscription that the member has after the request. The member is nil if it is new.
func (op *joinOp) nextSubscription(m *consumerMember, sub *kmsg.ConsumerMemberMetadata) (next subscription) {
	next.rebalanceTimeoutMs = -1
	if m != nil {
		next = m.subscription
	}
	next.instanceID, next.rack = cmp.Or(op.InstanceID, next.instanceID), cmp.Or(orNull(orEmpty(sub.Rack)), next.rack)
	next.client, next.topics, next.regex = op.client, sortedSet(sub.Topics), ""
	next.classic = &classicSettings{op.SessionTimeoutMillis, op.protocols}
	if op.RebalanceTimeoutMillis != -1 {
		next.rebalanceTimeoutMs = op.RebalanceTimeoutMillis
	}
	return next
}

// validateClassicMember returns the classic member that a request names, if the request's generation is its epoch.
func (c *consumerGroup) validateClassicMember(id string, instanceID *string, generation int32) (*consumerMember, error) {
	member, err := c.validateMember(id, instanceID)
	switch {
	case err != nil:
		return nil, err
	case member.classic == nil:
		return nil, kerr.UnknownMemberID
	case member.epoch != generation:
		return nil, kerr.IllegalGeneration
	}
	return member, nil
}

// requireRejoin returns the error that makes a classic member send JoinGroup, and gives it one rebalance timeout to do so.
// A deadline that is already running stays.
func (m *consumerMember) requireRejoin() error {
	if !m.rebalanceTimer.Active() {
		m.rebalanceTimer.Reset(millis(m.rebalanceTimeoutMs))
	}
	return kerr.RebalanceInProgress
}

// syncClassic gives a classic member its current assignment. It waits for no leader, since the coordinator has assigned.
func (c *consumerGroup) syncClassic(req *kmsg.SyncGroupRequest, reply chan<- kmsg.SyncGroupResponse) error {
	member, err := c.validateClassicMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}

	chosen := member.classic.protocols[0]
	if !matchesProtocol(req, consumerProtocolType, chosen.name) {
		return kerr.InconsistentGroupProtocol
	}
	// A member that must revoke is behind by design, and learns what to give up from this response.
	if member.epoch < c.target.epoch && member.state != memberUnrevokedPartitions {
		return member.requireRejoin()
	}

	member.syncTimer.Stop()
	c.renewSession(member)
	reply <- kmsg.SyncGroupResponse{
		ProtocolType: req.ProtocolType, Protocol: req.Protocol,
		MemberAssignment: encodeEmbeddedAssignment(c.shard.image, member.assigned.sorted(), chosen.metadata),
	}
	return nil
}

// heartbeatClassic renews a classic member's session, and tells it to rejoin if its assignment has to change.
func (c *consumerGroup) heartbeatClassic(req *kmsg.HeartbeatRequest) error {
	member, err := c.validateClassicMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	c.renewSession(member)
	if c.classicMembers == len(c.members) {
		// The group could not turn back into a classic one, and no other request would bring a new target.
		c.shard.refreshImage()
		c.maybeBumpGroupEpoch(false)
		c.maybeUpdateTarget()
	}

	// A classic member is reconciled only in a JoinGroup, so it is asked for one whenever that would change something.
	partitionsReleased := member.state == memberUnreleasedPartitions && !c.hasUnreleasedPartitions(member)
	if member.epoch < c.target.epoch || member.state == memberUnrevokedPartitions || partitionsReleased {
		return member.requireRejoin()
	}
	return nil
}

// leaveClassic removes all of the named members with one bump of the group epoch.
func (c *consumerGroup) leaveClassic(leaving []kmsg.LeaveGroupResponseMember) {
	var members []*consumerMember
	seen := map[*consumerMember]bool{}
	for i, who := range leaving {
		id := who.MemberID
		if id == "" && who.InstanceID != nil && c.staticMembers[*who.InstanceID] != nil {
			id = c.staticMembers[*who.InstanceID].id
		}
		m, err := c.validateMember(id, who.InstanceID)
		leaving[i].ErrorCode = protocol.Code(err)
		if err == nil && !seen[m] {
			members, seen[m] = append(members, m), true
		}
	}

	if len(members) > 0 {
		c.fenceMembers(members...)
	}
}
