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
func (c *consumerGroup) joinAsClassicGroup(op *join) error {
	if op.MemberID != "" {
		op.reply <- joinError(op.MemberID, kerr.UnknownMemberID)
		return nil
	}
	classic := newClassicGroup(c.group)
	c.replaceMembership(classic)
	c.shard.Split()
	return classic.joinClassic(op)
}

func (c *consumerGroup) joinClassic(op *join) error {
	if c.empty() {
		return c.joinAsClassicGroup(op)
	}
	if err := c.checkClassicJoin(op); err != nil {
		return err
	}
	id := op.MemberID
	if id == "" {
		id = newConsumerMemberID()
	}
	if op.needsMemberID() {
		op.reply <- joinError(id, kerr.MemberIDRequired)
		return nil
	}
	m, err := c.classicSender(op)
	if err != nil {
		return err
	}
	sub, ok := decodeEmbeddedSubscription(op.protocols[0].metadata)
	if !ok {
		return kerr.InconsistentGroupProtocol
	}
	next := op.update(m, &sub)
	if err := c.checkSubscription(next); err != nil {
		return err
	}
	if err := c.reserveSubscription(m, id, &next); err != nil {
		return err
	}
	replacesNewProtocol := m != nil && op.InstanceID != nil && m.classic == nil
	generation := c.epoch // the newest that any member knows
	m = c.seat(m, id, op.MemberID == "")
	resubscribed := false
	if !next.equal(&m.subscription) {
		resubscribed = c.subscribe(m, next)
	} else {
		c.raiseEpochIf(false)
	}
	downgrade := replacesNewProtocol && c.canDowngradeWithout(nil)
	if !downgrade {
		c.assign()
	}
	if !downgrade || c.target.epoch == c.epoch {
		c.reconcile(m, ownedPartitions(c.shard.image, &sub), resubscribed)
	}
	op.reply <- kmsg.JoinGroupResponse{
		Generation: m.epoch, MemberID: m.id, ProtocolType: new(consumerProtocolType), Protocol: orNull(op.protocols[0].name),
	}
	if downgrade && c.downgrade(nil, generation, c.state() != "Stable") {
		return nil
	}
	c.touch(m)
	m.rebalance.Stop()
	m.sync.Reset(millis(m.rebalanceTimeoutMs))
	return nil
}

func (c *consumerGroup) checkClassicJoin(op *join) error {
	if c.shard.opts.Config().GroupConsumerMigrationPolicy == "disabled" {
		return kerr.InconsistentGroupProtocol
	}
	if err := c.checkRoom(op.MemberID, op.InstanceID); err != nil {
		return err
	}
	if op.ProtocolType != consumerProtocolType || op.protocols.common(c.supporters, c.classicMembers) < 0 {
		return kerr.InconsistentGroupProtocol
	}
	return nil
}

// classicSender returns the member that the request comes from or takes over from, or nil for a newcomer.
func (c *consumerGroup) classicSender(op *join) (*consumerMember, error) {
	switch {
	case op.InstanceID == nil:
		return c.members[op.MemberID], nil
	case op.MemberID == "":
		return c.static[*op.InstanceID], nil
	}
	return c.member(op.MemberID, op.InstanceID)
}

// update returns the subscription of m, which may be nil, after the request.
func (op *join) update(m *consumerMember, sub *kmsg.ConsumerMemberMetadata) (next subscription) {
	if next.rebalanceTimeoutMs = -1; m != nil {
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

func (c *consumerGroup) classicMember(id string, instanceID *string, generation int32) (*consumerMember, error) {
	m, err := c.member(id, instanceID)
	switch {
	case err != nil:
		return nil, err
	case m.classic == nil:
		return nil, kerr.UnknownMemberID
	case m.epoch != generation:
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

// demandRejoin does not put off a deadline that is already running.
func (m *consumerMember) demandRejoin() error {
	if !m.rebalance.Active() {
		m.rebalance.Reset(millis(m.rebalanceTimeoutMs))
	}
	return kerr.RebalanceInProgress
}

func (c *consumerGroup) syncClassic(req *kmsg.SyncGroupRequest, reply chan<- kmsg.SyncGroupResponse) error {
	m, err := c.classicMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	chosen := m.classic.protocols[0]
	if !expects(req, consumerProtocolType, chosen.name) {
		return kerr.InconsistentGroupProtocol
	}
	// A member that must revoke is behind by design, and learns what to give up from this response.
	if m.epoch < c.target.epoch && m.state != memberMustRevoke {
		return m.demandRejoin()
	}
	m.sync.Stop()
	c.touch(m)
	reply <- kmsg.SyncGroupResponse{
		ProtocolType: req.ProtocolType, Protocol: req.Protocol,
		MemberAssignment: encodeEmbeddedAssignment(c.shard.image, m.assigned.sorted(), chosen.metadata),
	}
	return nil
}

func (c *consumerGroup) heartbeatClassic(req *kmsg.HeartbeatRequest) error {
	m, err := c.classicMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	c.touch(m)
	if c.classicMembers == len(c.members) {
		// The group could not turn back into a classic one, and no other request would bring a new target.
		c.shard.catchUp()
		c.raiseEpochIf(false)
		c.assign()
	}
	if m.epoch < c.target.epoch || m.state == memberMustRevoke || m.state == memberAwaitsRelease && !c.awaitsOthers(m) {
		return m.demandRejoin()
	}
	return nil
}

func (c *consumerGroup) leaveClassic(leaving []kmsg.LeaveGroupResponseMember) {
	var members []*consumerMember
	seen := map[*consumerMember]bool{}
	for i, who := range leaving {
		id := who.MemberID
		if id == "" && who.InstanceID != nil && c.static[*who.InstanceID] != nil {
			id = c.static[*who.InstanceID].id
		}
		m, err := c.member(id, who.InstanceID)
		if leaving[i].ErrorCode = protocol.Code(err); err == nil && !seen[m] {
			members, seen[m] = append(members, m), true
		}
	}
	if len(members) > 0 {
		c.expel(members...)
	}
}
