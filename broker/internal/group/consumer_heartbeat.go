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

// consumerHeartbeatOp is a ConsumerGroupHeartbeat request being served. A member sends a field only when it has changed, so a
// null one means "as before".
type consumerHeartbeatOp struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	client  Client
	visible func(topic string) bool // Whether the sender may describe a topic. If it is nil, the sender may describe all.
	owned   reportedPartitions
	resp    kmsg.ConsumerGroupHeartbeatResponse
}

// ConsumerGroupHeartbeat joins, keeps alive, reconciles or removes a member of a consumer group. The member's
// regular expression gives it only the topics that are visible; nil means that all are.
func (c *Coordinator) ConsumerGroupHeartbeat(ctx context.Context, client Client, visible func(topic string) bool,
	req *kmsg.ConsumerGroupHeartbeatRequest,
) *kmsg.ConsumerGroupHeartbeatResponse {
	op := &consumerHeartbeatOp{ConsumerGroupHeartbeatRequest: req, client: client, visible: visible}
	if req.Topics != nil {
		op.owned = reportedPartitions{}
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
		op.resp = kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: protocol.Code(err), ErrorMessage: errorMessage(err)}
	}
	op.resp.Version = req.Version
	return &op.resp
}

// checkConsumerProtocol refuses the requests of KIP-848 unless both the cluster and this broker have it turned on.
func (c *Coordinator) checkConsumerProtocol() error {
	clusterSupports := c.runtime.Image().Feature(image.GroupVersion) >= 1
	brokerAllows := slices.Contains(c.opts.Config().GroupCoordinatorRebalanceProtocols, "consumer")
	if !clusterSupports || !brokerAllows {
		return kerr.UnsupportedVersion
	}
	return nil
}

// validate makes the checks that need no group. assignors are those that the broker offers.
func (op *consumerHeartbeatOp) validate(assignors []string) error {
	// A string is blank if Java's String.trim leaves nothing of it.
	blank := func(s *string) bool {
		return s != nil && strings.TrimFunc(*s, func(r rune) bool { return r <= ' ' }) == ""
	}
	joining := op.MemberEpoch == epochJoin
	// From version 1 on, a client makes up its own member ID before it joins (KIP-1082).
	needsMemberID := op.Version >= 1 || op.MemberEpoch > 0 || op.MemberEpoch == epochLeave

	var fault string
	switch {
	case needsMemberID && blank(&op.MemberID):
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
	case op.MemberEpoch == epochStaticLeave && op.InstanceID == nil:
		fault = "only a member with an instance ID can leave temporarily"
	case op.MemberEpoch < epochStaticLeave:
		fault = "the member epoch is below -2"
	case op.ServerAssignor != nil && !slices.Contains(assignors, *op.ServerAssignor):
		return protocol.Errorf(kerr.UnsupportedAssignor, "assignor %q is not one of %s", *op.ServerAssignor, strings.Join(assignors, ", "))
	default:
		return nil
	}
	return protocol.Errorf(kerr.InvalidRequest, "%s", fault)
}

// apply hands the request to its group. A joining member creates the group, or upgrades a classic one.
func (op *consumerHeartbeatOp) apply(s *shard) error {
	consumer, errNotFound := findGroup[*consumerGroup](s, op.Group, consumerGroupType)
	switch {
	case errNotFound == nil && op.MemberEpoch < 0:
		return op.leave(consumer)
	case errNotFound == nil:
		return op.joinOrRenew(consumer)
	case op.MemberEpoch != epochJoin:
		return errNotFound
	}

	g := s.groups[op.Group]
	if g == nil {
		if err := s.checkCanCreateGroup(op.Group); err != nil {
			return err
		}
		return op.joinOrRenew(newConsumerGroup(&group{shard: s, id: op.Group}))
	}

	classic, ok := g.membership.(*classicGroup)
	if !ok {
		return errNotFound
	}
	upgraded, err := classic.asConsumerGroup()
	if err != nil {
		return err
	}
	return op.joinOrRenew(upgraded)
}

// leave removes the member. A static one that means to come back keeps its partitions, so that its restart moves none.
func (op *consumerHeartbeatOp) leave(consumer *consumerGroup) error {
	member, err := consumer.validateMember(op.MemberID, op.InstanceID)
	if err != nil {
		return err
	}
	op.resp.MemberID, op.resp.MemberEpoch = &op.MemberID, op.MemberEpoch
	if op.MemberEpoch == epochLeave {
		consumer.fenceMembers(member)
		return nil
	}

	// Its successor starts again from epoch 0, and must be able to commit for these partitions.
	kept := partitionEpochs{}
	for p := range member.assigned {
		kept[p] = 0
	}
	consumer.setCurrentAssignment(member, currentAssignment{
		epoch: epochStaticLeave, previousEpoch: member.previousEpoch, state: member.state, assigned: kept,
	})
	consumer.put(kindCurrentAssignment, member.id, member.currentAssignment)
	member.rebalanceTimer.Stop()
	return nil
}

// joinOrRenew serves a member that joins or stays. consumer may be new or upgraded, and is then installed once the request has
// passed every check. The steps are those of KIP-848.
func (op *consumerHeartbeatOp) joinOrRenew(consumer *consumerGroup) error {
	if err := consumer.checkGroupSize(op.MemberID, op.InstanceID); err != nil {
		return err
	}
	member, err := op.findSender(consumer)
	if err != nil {
		return err
	}
	next, changed := op.nextSubscription(member)
	if changed {
		if err := consumer.checkSubscription(next); err != nil {
			return err
		}
		if err := consumer.reserveSubscription(member, op.MemberID, &next); err != nil {
			return err
		}
	}

	// Nothing can fail from here on.
	if consumer.membership != consumer {
		consumer.install()
	}
	memberID := op.MemberID
	if memberID == "" {
		memberID = newConsumerMemberID()
	}
	replacesInstance := op.MemberEpoch == epochJoin && op.InstanceID != nil && consumer.staticMembers[*op.InstanceID] != nil
	member = consumer.addOrReplaceMember(member, memberID, replacesInstance)

	// Step 1: update the member, and bump the group epoch if the assignor's input has changed.
	resubscribed := false
	if changed {
		resubscribed = consumer.updateSubscription(member, next)
	} else {
		consumer.maybeBumpGroupEpoch(false)
	}
	if consumer.hideUnauthorizedTopics(member, op.visible) {
		resubscribed = true
		consumer.bumpGroupEpoch()
	}

	// Steps 2 and 3: bring the target up to the group epoch, and move this member toward its part of it.
	consumer.maybeUpdateTarget()
	reassigned := consumer.reconcile(member, op.owned, resubscribed)
	consumer.renewSession(member)
	op.respond(consumer, member, reassigned)

	// This comes last, as in Kafka, where a member learns of a pattern's matches from its next heartbeat.
	consumer.resolveRegexes()
	return nil
}

// newConsumerMemberID returns a random ID in the form of Kafka's UUIDs.
func newConsumerMemberID() string {
	var id [16]byte
	rand.Read(id[:])
	id[0] &= 0x7f // A leading dash would read as a flag on a command line.
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// checkGroupSize applies group.consumer.max.size. A member that is known by either of its IDs always has room.
func (c *consumerGroup) checkGroupSize(memberID string, instanceID *string) error {
	limit := c.shard.opts.Config().GroupConsumerMaxSize
	knownInstance := instanceID != nil && c.staticMembers[*instanceID] != nil
	if len(c.members) < limit || c.members[memberID] != nil || knownInstance {
		return nil
	}
	return protocol.Errorf(kerr.GroupMaxSizeReached, "group %q has its limit of %d members (group.consumer.max.size)", c.id, limit)
}

// findSender returns the member that the request comes from or takes over from, or nil for a new member. It fences a request
// whose epoch is not the member's, since its sender may be consuming partitions that others have been given.
func (op *consumerHeartbeatOp) findSender(consumer *consumerGroup) (*consumerMember, error) {
	if op.MemberEpoch == epochJoin {
		if op.InstanceID == nil || consumer.staticMembers[*op.InstanceID] == nil {
			return consumer.members[op.MemberID], nil
		}
		// A classic member never says that it is leaving for a restart, so it can be replaced at any time.
		previous := consumer.staticMembers[*op.InstanceID]
		if previous.classic == nil && previous.epoch != epochStaticLeave {
			return nil, protocol.Errorf(kerr.UnreleasedInstanceID, "instance %q still belongs to member %q", *op.InstanceID, previous.id)
		}
		return previous, nil
	}

	member, err := consumer.validateMember(op.MemberID, op.InstanceID)
	if err != nil {
		return nil, err
	}
	// The previous epoch is a retry after a lost response. That is safe provided that the member holds nothing extra.
	missedResponse := op.MemberEpoch < member.epoch && op.MemberEpoch == member.previousEpoch
	if op.MemberEpoch == member.epoch || missedResponse && op.owned.within(member.assigned) {
		return member, nil
	}
	return nil, protocol.Errorf(kerr.FencedMemberEpoch,
		"the member is in epoch %d, not %d; it must give up its partitions and join again", member.epoch, op.MemberEpoch)
}

// nextSubscription returns the subscription that the member has after the request. The member is nil if it is new.
func (op *consumerHeartbeatOp) nextSubscription(member *consumerMember) (next subscription, changed bool) {
	next.rebalanceTimeoutMs = -1
	if member != nil {
		next = member.subscription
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
	return next, member == nil || !next.equal(&member.subscription)
}

// equal compares the rare classic members by their records, and the others without allocating.
func (v *subscription) equal(other *subscription) bool {
	if v.classic != nil || other.classic != nil {
		return bytes.Equal(v.AppendTo(nil), other.AppendTo(nil))
	}
	sameSender := orEmpty(v.instanceID) == orEmpty(other.instanceID) && orEmpty(v.rack) == orEmpty(other.rack) && v.client == other.client
	sameTopics := v.regex == other.regex && slices.Equal(v.topics, other.topics)
	sameSettings := v.assignor == other.assignor && v.rebalanceTimeoutMs == other.rebalanceTimeoutMs
	return sameSender && sameTopics && sameSettings
}

// checkSubscription refuses a pattern that does not compile, and a subscription that is too large to store. It may take a third
// of a batch. That leaves room for the records that go with it, and for an earlier copy when a static member is replaced.
func (c *consumerGroup) checkSubscription(next subscription) error {
	if next.regex != "" && c.regexes[next.regex] == nil {
		if _, err := pattern.Compile(next.regex); err != nil {
			return err
		}
	}
	if len(next.AppendTo(nil)) > c.shard.MaxWriteBytes()/3 {
		return coord.ErrTooLarge
	}
	return nil
}

// addOrReplaceMember returns the member that has the given ID from now on. That is the given member, or a new one if it is nil.
// With takeOver, a restarted instance gets its predecessor's partitions and starts again from epoch 0.
func (c *consumerGroup) addOrReplaceMember(member *consumerMember, id string, takeOver bool) *consumerMember {
	if member == nil {
		return c.newMember(id)
	}
	if !takeOver {
		return member
	}

	// The sender may have been a member under this ID before, without the instance ID.
	if other := c.members[id]; other != nil && other != member {
		c.removeMember(other)
		c.bumpGroupEpoch()
	}

	// Records are keyed by member ID, so they move to the new one.
	c.putMemberTombstones(member.id)
	member.stopTimers()
	delete(c.members, member.id)
	member.id, member.epoch, member.previousEpoch = id, 0, 0
	c.members[id] = member
	c.putMember(member)
	return member
}

// updateSubscription stores a changed subscription, raises the epoch if the target may change, and reports whether
// the member's topics did.
func (c *consumerGroup) updateSubscription(member *consumerMember, next subscription) bool {
	old, oldAssignor := member.subscription, c.assignorName()
	c.setSubscription(member, next)
	c.put(kindSubscription, member.id, next)
	c.dropUnusedRegex(old.regex)
	changedProtocol := (old.classic == nil) != (next.classic == nil)
	if changedProtocol {
		member.stopTimers()
	}

	newNames, newRegex := !slices.Equal(old.topics, next.topics), old.regex != next.regex
	// A pattern that has yet to be matched bumps the epoch when it is.
	newMatches := newRegex && (next.regex == "" || c.regexes[next.regex].resolved)
	c.maybeBumpGroupEpoch(newNames || newMatches || c.assignorName() != oldAssignor)
	return newNames || newRegex
}

// respond fills in the response. It includes the assignment if that has changed, or if the request has all of its fields,
// which is what a member sends when it joins and after any error.
func (op *consumerHeartbeatOp) respond(consumer *consumerGroup, member *consumerMember, reassigned bool) {
	op.resp.MemberID, op.resp.MemberEpoch = new(member.id), member.epoch
	op.resp.HeartbeatIntervalMillis = int32(consumer.config().ConsumerHeartbeatInterval.Milliseconds())

	hasSubscription := op.SubscribedTopicNames != nil || op.SubscribedTopicRegex != nil
	fullRequest := hasSubscription && op.RebalanceTimeoutMillis != -1 && op.owned != nil
	if !reassigned && !fullRequest {
		return
	}

	op.resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
	for id, indexes := range byTopic(member.assigned.sorted()) {
		topic := kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: indexes}
		op.resp.Assignment.Topics = append(op.resp.Assignment.Topics, topic)
	}
}
