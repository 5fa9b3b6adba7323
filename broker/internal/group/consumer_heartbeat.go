package group

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/broker/internal/pattern"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// heartbeat is a ConsumerGroupHeartbeat. Its null fields mean "as before".
type heartbeat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	client  Client
	visible func(topic string) bool
	owned   report
	resp    kmsg.ConsumerGroupHeartbeatResponse
}

// ConsumerGroupHeartbeat joins, keeps alive, reconciles or removes a member of a consumer group. The member's
// regular expression gives it only the topics that are visible; nil means that all are.
func (c *Coordinator) ConsumerGroupHeartbeat(ctx context.Context, client Client, visible func(topic string) bool,
	req *kmsg.ConsumerGroupHeartbeatRequest,
) *kmsg.ConsumerGroupHeartbeatResponse {
	op := &heartbeat{ConsumerGroupHeartbeatRequest: req, client: client, visible: visible}
	if req.Topics != nil {
		op.owned = report{}
	}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			op.owned = append(op.owned, assignor.Partition{Topic: t.TopicID, Index: index})
		}
	}
	err := c.checkConsumerProtocol()
	if err == nil {
		err = op.validate(c.opts.Config().GroupConsumerAssignors)
	}
	if err == nil {
		err = c.do(ctx, req.Group, op.apply)
	}
	if err != nil {
		op.resp = kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: protocol.Code(err), ErrorMessage: message(err)}
	}
	op.resp.Version = req.Version
	return &op.resp
}

func (c *Coordinator) checkConsumerProtocol() error {
	if c.runtime.Image().Feature(image.GroupVersion) < 1 || !slices.Contains(c.opts.Config().GroupCoordinatorRebalanceProtocols, "consumer") {
		return kerr.UnsupportedVersion
	}
	return nil
}

func (op *heartbeat) validate(assignors []string) error {
	blank := func(s *string) bool {
		return s != nil && strings.TrimFunc(*s, func(r rune) bool { return r <= ' ' }) == ""
	}
	joining := op.MemberEpoch == epochJoin
	var fault string
	switch {
	case blank(&op.MemberID) && (op.Version >= 1 || op.MemberEpoch > 0 || op.MemberEpoch == epochLeave):
		fault = "the member ID is blank"
	case blank(&op.Group):
		fault = "the group ID is blank"
	case blank(op.InstanceID):
		fault = "the instance ID is blank"
	case blank(op.RackID):
		fault = "the rack ID is blank"
	case joining && op.RebalanceTimeoutMillis == -1:
		fault = "a joining member must give its rebalance timeout"
	case joining && (op.Topics == nil || len(op.Topics) > 0):
		fault = "a joining member must give an empty list of owned partitions"
	case joining && op.SubscribedTopicNames == nil && op.SubscribedTopicRegex == nil:
		fault = "a joining member must give topic names or a regular expression"
	case op.MemberEpoch == epochAway && op.InstanceID == nil:
		fault = "only a member with an instance ID can leave temporarily"
	case op.MemberEpoch < epochAway:
		fault = "the member epoch is below -2"
	case op.ServerAssignor != nil && !slices.Contains(assignors, *op.ServerAssignor):
		return protocol.Errorf(kerr.UnsupportedAssignor, "assignor %q is not one of %s", *op.ServerAssignor, strings.Join(assignors, ", "))
	default:
		return nil
	}
	return protocol.Errorf(kerr.InvalidRequest, "%s", fault)
}

// apply hands the request to its group. A joining member creates the group, or upgrades a classic one.
func (op *heartbeat) apply(s *shard) error {
	consumer, errNotFound := findGroup[*consumerGroup](s, op.Group, consumerGroupType)
	switch {
	case errNotFound == nil && op.MemberEpoch < 0:
		return op.leave(consumer)
	case errNotFound == nil:
		return op.beat(consumer)
	case op.MemberEpoch != epochJoin:
		return errNotFound
	}

	g := s.groups[op.Group]
	if g == nil {
		if err := s.admitGroup(op.Group); err != nil {
			return err
		}
		return op.beat(newConsumerGroup(&group{shard: s, id: op.Group}))
	}

	classic, ok := g.membership.(*classicGroup)
	if !ok {
		return errNotFound
	}
	upgraded, err := classic.asConsumerGroup()
	if err != nil {
		return err
	}
	return op.beat(upgraded)
}

func (op *heartbeat) leave(c *consumerGroup) error {
	m, err := c.member(op.MemberID, op.InstanceID)
	if err != nil {
		return err
	}
	op.resp.MemberID, op.resp.MemberEpoch = &op.MemberID, op.MemberEpoch
	if op.MemberEpoch == epochLeave {
		c.expel(m)
		return nil
	}
	// Its successor starts again from epoch 0, and must be able to commit for these partitions.
	kept := holdings{}
	for p := range m.assigned {
		kept[p] = 0
	}
	c.setOwnership(m, ownership{epochAway, m.previousEpoch, m.state, kept, nil})
	c.put(kindOwnership, m.id, m.ownership)
	m.rebalance.Stop()
	return nil
}

// beat serves a member that joins or stays. c may be a draft, which is adopted once the request is found good.
func (op *heartbeat) beat(c *consumerGroup) error {
	if err := c.checkRoom(op.MemberID, op.InstanceID); err != nil {
		return err
	}
	m, err := op.sender(c)
	if err != nil {
		return err
	}
	next, changed := op.update(m)
	if changed {
		if err := c.checkSubscription(next); err != nil {
			return err
		}
		if err := c.reserveSubscription(m, op.MemberID, &next); err != nil {
			return err
		}
	}
	if c.membership != c {
		c.adopt()
	}
	id := op.MemberID
	if id == "" {
		id = newConsumerMemberID()
	}
	m = c.seat(m, id, op.MemberEpoch == epochJoin && op.InstanceID != nil && c.static[*op.InstanceID] != nil)
	resubscribed := false
	if changed {
		resubscribed = c.subscribe(m, next)
	} else {
		c.raiseEpochIf(false)
	}
	if c.screen(m, op.visible) {
		resubscribed = true
		c.raiseEpoch()
	}
	c.assign()
	reassigned := c.reconcile(m, op.owned, resubscribed)
	c.touch(m)
	op.respond(c, m, reassigned)
	c.resolveRegexes() // last, as in Kafka, where a member learns of matches from its next heartbeat
	return nil
}

func newConsumerMemberID() string {
	var id [16]byte
	rand.Read(id[:])
	id[0] &= 0x7f // a leading dash would read as a flag on a command line
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func (c *consumerGroup) checkRoom(memberID string, instanceID *string) error {
	limit := c.shard.opts.Config().GroupConsumerMaxSize
	if len(c.members) < limit || c.members[memberID] != nil || instanceID != nil && c.static[*instanceID] != nil {
		return nil
	}
	return protocol.Errorf(kerr.GroupMaxSizeReached, "group %q has its limit of %d members (group.consumer.max.size)", c.id, limit)
}

// sender returns the member that the request comes from or takes over from, or nil for a newcomer.
func (op *heartbeat) sender(c *consumerGroup) (*consumerMember, error) {
	if op.MemberEpoch == epochJoin {
		if op.InstanceID == nil || c.static[*op.InstanceID] == nil {
			return c.members[op.MemberID], nil
		}
		m := c.static[*op.InstanceID]
		if m.classic == nil && m.epoch != epochAway {
			return nil, protocol.Errorf(kerr.UnreleasedInstanceID, "instance %q still belongs to member %q", *op.InstanceID, m.id)
		}
		return m, nil
	}
	m, err := c.member(op.MemberID, op.InstanceID)
	if err != nil {
		return nil, err
	}
	// The previous epoch is a retry after a lost response, provided that the member holds nothing extra.
	if op.MemberEpoch == m.epoch || op.MemberEpoch < m.epoch && op.MemberEpoch == m.previousEpoch && op.owned.within(m.assigned) {
		return m, nil
	}
	return nil, protocol.Errorf(kerr.FencedMemberEpoch,
		"the member is in epoch %d, not %d; it must give up its partitions and join again", m.epoch, op.MemberEpoch)
}

// update returns the subscription of m, which may be nil, after the request.
func (op *heartbeat) update(m *consumerMember) (next subscription, changed bool) {
	if next.rebalanceTimeoutMs = -1; m != nil {
		next = m.subscription
	}
	next.client, next.classic = op.client, nil
	next.instanceID, next.rack = cmp.Or(op.InstanceID, next.instanceID), cmp.Or(op.RackID, next.rack)
	next.assignor = cmp.Or(orEmpty(op.ServerAssignor), next.assignor)
	if op.RebalanceTimeoutMillis != -1 {
		next.rebalanceTimeoutMs = op.RebalanceTimeoutMillis
	}
	if op.SubscribedTopicNames != nil {
		next.topics = sortedSet(slices.Clone(op.SubscribedTopicNames))
	}
	if op.SubscribedTopicRegex != nil {
		next.regex = *op.SubscribedTopicRegex
	}
	return next, m == nil || !next.equal(&m.subscription)
}

func (v *subscription) equal(other *subscription) bool {
	if v.classic != nil || other.classic != nil {
		return bytes.Equal(v.AppendTo(nil), other.AppendTo(nil))
	}
	return orEmpty(v.instanceID) == orEmpty(other.instanceID) && orEmpty(v.rack) == orEmpty(other.rack) &&
		v.client == other.client && v.regex == other.regex && v.assignor == other.assignor &&
		v.rebalanceTimeoutMs == other.rebalanceTimeoutMs && slices.Equal(v.topics, other.topics)
}

// checkSubscription leaves room in the batch for the records that go with the subscription, and for an
// earlier copy of it when a static member is replaced.
func (c *consumerGroup) checkSubscription(next subscription) error {
	if next.regex != "" && c.regexes[next.regex] == nil {
		if _, err := pattern.Compile(next.regex); err != nil {
			return err
		}
	}
	if len(next.AppendTo(nil)) > c.shard.Room()/3 {
		return coord.ErrTooLarge
	}
	return nil
}

// seat returns the member that has the given ID from now on: m, or a new one if m is nil. With takeOver, a
// restarted instance gets its predecessor's partitions and starts again from epoch 0.
func (c *consumerGroup) seat(m *consumerMember, id string, takeOver bool) *consumerMember {
	if m == nil {
		return c.newMember(id)
	}
	if !takeOver {
		return m
	}
	if other := c.members[id]; other != nil && other != m {
		c.remove(other)
		c.raiseEpoch()
	}
	c.putMemberTombstones(m.id)
	m.stopTimers()
	delete(c.members, m.id)
	m.id, m.epoch, m.previousEpoch = id, 0, 0
	c.members[id] = m
	c.putMember(m)
	return m
}

// subscribe stores a changed subscription, raises the epoch if the target may change, and reports whether
// the member's topics did.
func (c *consumerGroup) subscribe(m *consumerMember, next subscription) bool {
	old, oldAssignor := m.subscription, c.assignorName()
	c.setSubscription(m, next)
	c.put(kindSubscription, m.id, next)
	c.dropIdleRegex(old.regex)
	if (old.classic == nil) != (next.classic == nil) {
		m.stopTimers()
	}
	newNames, newRegex := !slices.Equal(old.topics, next.topics), old.regex != next.regex
	// A pattern that has yet to be matched raises the epoch then.
	c.raiseEpochIf(newNames || newRegex && (next.regex == "" || c.regexes[next.regex].resolved) || c.assignorName() != oldAssignor)
	return newNames || newRegex
}

// respond includes the assignment when it changed, and when the request is a full one, as after an error.
func (op *heartbeat) respond(c *consumerGroup, m *consumerMember, reassigned bool) {
	op.resp.MemberID, op.resp.MemberEpoch = new(m.id), m.epoch
	op.resp.HeartbeatIntervalMillis = int32(c.config().ConsumerHeartbeatInterval.Milliseconds())
	full := op.RebalanceTimeoutMillis != -1 && (op.SubscribedTopicNames != nil || op.SubscribedTopicRegex != nil) && op.owned != nil
	if !reassigned && !full {
		return
	}
	op.resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
	for id, indexes := range byTopic(m.assigned.sorted()) {
		op.resp.Assignment.Topics = append(op.resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: indexes})
	}
}
