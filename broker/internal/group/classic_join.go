package group

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/protocol"
)

// newMemberTimeout bounds a first JoinGroup. Its sender may have given up and tried again under another ID.
const newMemberTimeout = 5 * time.Minute

// extraPendingMembers is how many more member IDs than group.max.size may be handed out and not yet used. Each is
// kept for a session timeout, and its client need not stay connected.
const extraPendingMembers = 1000

// joinOp is a JoinGroup request being served. Unless it fails with an error, exactly one response is sent to reply, possibly
// by a later operation: the last member's JoinGroup, or a timer.
type joinOp struct {
	*kmsg.JoinGroupRequest
	client    Client
	protocols protocols
	reply     chan kmsg.JoinGroupResponse
}

// JoinGroup is the first phase of a classic rebalance. It waits until the member is part of a generation.
func (c *Coordinator) JoinGroup(ctx context.Context, client Client, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	if req.Version == 0 { // The rebalance timeout came with KIP-62.
		req.RebalanceTimeoutMillis = req.SessionTimeoutMillis
	}

	var resp kmsg.JoinGroupResponse
	cfg, sessionTimeout := c.opts.Config(), millis(req.SessionTimeoutMillis)
	switch {
	case req.Group == "":
		resp = joinError(req.MemberID, kerr.InvalidGroupID)
	case sessionTimeout < cfg.GroupMinSessionTimeout || sessionTimeout > cfg.GroupMaxSessionTimeout:
		resp = joinError(req.MemberID, kerr.InvalidSessionTimeout)
	default:
		op := &joinOp{req, client, cloneProtocols(req.Protocols), make(chan kmsg.JoinGroupResponse, 1)}
		var err error
		resp, err = doAndAwaitReply(ctx, c, req.Group, op.apply, op.reply)
		if err != nil {
			resp = joinError("", err)
		}
	}

	resp.Version = req.Version
	if resp.Protocol == nil && req.Version < 7 { // The field is nullable only from version 7 on.
		resp.Protocol = new("")
	}
	return &resp
}

// doAndAwaitReply runs op, then waits for the response that it or a later operation sends. If the shard is dropped first,
// nobody will send one, and the client is told to look for the coordinator again.
func doAndAwaitReply[R any](
	ctx context.Context, c *Coordinator, groupID string, op func(*shard) error, reply <-chan R,
) (none R, err error) {
	var dropped <-chan struct{}
	err = c.do(ctx, groupID, func(s *shard) error {
		dropped = s.Context().Done()
		return op(s)
	})
	if err != nil {
		return none, err
	}

	select {
	case resp := <-reply:
		return resp, nil
	case <-dropped:
	case <-ctx.Done():
	}
	return none, kerr.NotCoordinator
}

func joinError(memberID string, err error) kmsg.JoinGroupResponse {
	return kmsg.JoinGroupResponse{ErrorCode: protocol.Code(err), Generation: -1, MemberID: memberID}
}

// apply hands the request to its group, which it creates for a new member.
func (op *joinOp) apply(s *shard) error {
	g := s.groups[op.Group]
	if g == nil {
		if op.MemberID != "" {
			op.reply <- joinError(op.MemberID, kerr.UnknownMemberID)
			return nil
		}
		if err := s.checkCanCreateGroup(op.Group); err != nil {
			op.reply <- joinError("", err)
			return nil
		}
		g = s.addClassicGroup(op.Group)
	}

	membership, ok := g.membership.(classicMembership)
	if !ok {
		op.reply <- joinError(op.MemberID, kerr.InconsistentGroupProtocol)
		return nil
	}
	return membership.joinClassic(op)
}

// joinClassic puts a refusal in the response, which unlike an error repeats the member's ID.
func (c *classicGroup) joinClassic(op *joinOp) error {
	if err := c.join(op); err != nil {
		op.reply <- joinError(op.MemberID, err)
	}
	return nil
}

// needsMemberID reports whether the client must first learn its ID and then come again (KIP-394). That way a client
// that retries a lost request leaves no member behind. A static member's instance ID does the same for it.
func (op *joinOp) needsMemberID() bool {
	return op.MemberID == "" && op.InstanceID == nil && op.Version >= 4
}

// newMemberID returns an ID in Kafka's form: the instance ID or the client ID, a dash and a UUID. It fits a protocol string.
func (op *joinOp) newMemberID() string {
	prefix := op.client.ID
	if op.InstanceID != nil {
		prefix = *op.InstanceID
	}
	var id [16]byte
	rand.Read(id[:])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // These bits mark a UUID of version 4.
	suffix := fmt.Sprintf("-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	if room := math.MaxInt16 - len(suffix); len(prefix) > room {
		prefix = strings.ToValidUTF8(prefix[:room], "")
	}
	return prefix + suffix
}

// join serves a JoinGroup. Unless it returns an error, it has answered the request or left it waiting.
func (c *classicGroup) join(op *joinOp) error {
	if !c.hasRoomFor(op.MemberID) {
		c.removePendingMember(op.MemberID)
		if member := c.members[op.MemberID]; member != nil {
			c.removeMember(member)
		}
		op.reply <- joinError("", kerr.GroupMaxSizeReached)
		return nil
	}
	if !c.supportsProtocols(op) {
		return kerr.InconsistentGroupProtocol
	}
	if err := c.reserveMemory(c.joinGrowth(op), kerr.GroupMaxSizeReached); err != nil {
		return err
	}

	if op.MemberID == "" {
		return c.joinUnknownMember(op)
	}
	if op.InstanceID == nil && c.removePendingMember(op.MemberID) {
		// This is the second request of a new member, with the ID that it was given.
		c.addMemberAndRebalance(op.MemberID, op)
		return nil
	}
	return c.joinKnownMember(op)
}

// joinUnknownMember serves a request without a member ID: that of a new member, or of a static one that has restarted.
func (c *classicGroup) joinUnknownMember(op *joinOp) error {
	switch {
	case op.needsMemberID() && len(c.pendingMembers)-extraPendingMembers >= c.shard.opts.Config().GroupMaxSize:
		return kerr.GroupMaxSizeReached
	case op.needsMemberID():
		op.reply <- joinError(c.addPendingMember(op), kerr.MemberIDRequired)
	case op.InstanceID != nil && c.staticMembers[*op.InstanceID] != nil:
		c.replaceStaticMember(c.staticMembers[*op.InstanceID], op)
	default:
		c.addMemberAndRebalance(op.newMemberID(), op)
	}
	return nil
}

// hasRoomFor applies group.max.size (KIP-389). During a rebalance it counts only those who have rejoined, so that a group
// which is over a lowered limit shrinks.
func (c *classicGroup) hasRoomFor(memberID string) bool {
	member, limit := c.members[memberID], c.shard.opts.Config().GroupMaxSize
	if c.state == statePreparingRebalance {
		alreadyWaiting := member != nil && member.joinReply != nil
		return alreadyWaiting || c.awaitingJoin < limit
	}
	return member != nil || len(c.members) < limit
}

// supportsProtocols reports whether the sender has a protocol in common with all members. So there is always one to select.
func (c *classicGroup) supportsProtocols(op *joinOp) bool {
	if c.state == stateEmpty {
		return op.ProtocolType != "" && len(op.protocols) > 0
	}
	return op.ProtocolType == c.protocolType && op.protocols.firstCommon(c.protocolCounts, len(c.members)) >= 0
}

// addPendingMember returns a new member ID, and keeps it for one session timeout. A rebalance waits for its holder until then.
func (c *classicGroup) addPendingMember(op *joinOp) string {
	id := op.newMemberID()
	if c.pendingMembers == nil {
		c.pendingMembers = map[string]*coord.Timer{}
	}
	c.pendingMembers[id] = c.shard.NewTimer(func() {
		c.removePendingMember(id)
		if c.state == statePreparingRebalance {
			c.prepareOrCompleteJoin("")
		}
	})
	c.pendingMembers[id].Reset(millis(op.SessionTimeoutMillis))
	return id
}

// removePendingMember forgets an ID that addPendingMember handed out, and reports whether it was one.
func (c *classicGroup) removePendingMember(id string) bool {
	timer, ok := c.pendingMembers[id]
	timer.Stop()
	delete(c.pendingMembers, id)
	return ok
}

func (c *classicGroup) addMemberAndRebalance(id string, op *joinOp) {
	m := &classicMember{id: id, instanceID: op.InstanceID, client: op.client, isNew: true}
	c.protocolType = op.ProtocolType
	c.addMember(m)
	c.updateMemberAndWait(m, op)
	m.session.Reset(newMemberTimeout)
	c.prepareOrCompleteJoin("a member joined")
}

// joinKnownMember serves a known member. One that sends the same protocols has only lost its response, and gets it again. The
// leader of a stable group is the exception: it rejoins when topic metadata has changed, and so needs a rebalance.
func (c *classicGroup) joinKnownMember(op *joinOp) error {
	member, err := c.validateMember(op.MemberID, op.InstanceID)
	if err != nil {
		return err
	}

	stableFollower := c.state == stateStable && member != c.leader
	if member.protocols.equal(op.protocols) && (c.state == stateCompletingRebalance || stableFollower) {
		op.reply <- c.joinResponse(member)
		return nil
	}
	c.updateMemberAndWait(member, op)
	c.prepareOrCompleteJoin("a member rejoined")
	return nil
}

// replaceStaticMember gives a restarted instance its predecessor's place under a new member ID, which fences the old one.
// A stable group carries on without a rebalance, which is the point of static membership (KIP-345).
func (c *classicGroup) replaceStaticMember(member *classicMember, op *joinOp) {
	oldID := member.id
	c.answerJoin(member, joinError(oldID, kerr.FencedInstanceID))
	member.answerSync(syncError(kerr.FencedInstanceID))

	delete(c.members, oldID)
	member.id, member.isNew = op.newMemberID(), false
	c.members[member.id] = member
	c.updateMemberAndWait(member, op)
	member.renewSession()

	if c.state == stateStable && c.selectProtocol() == c.protocolName {
		// The new ID must be stored, or the next coordinator would fence its holder.
		c.putGroupMetadata(nil)
		if c.shard.Seal() == nil {
			c.answerJoin(member, c.staticJoinResponse(member, oldID, op.Version))
			return
		}
	}
	c.prepareOrCompleteJoin("a static member was replaced")
}

// staticJoinResponse answers a replaced member of a stable group. A leader must not compute an assignment now, since nobody
// else would hear of it. From version 9 on it can be told so (KIP-814), and before that it is not told that it leads.
func (c *classicGroup) staticJoinResponse(member *classicMember, oldID string, version int16) kmsg.JoinGroupResponse {
	resp := c.joinResponse(member)
	if member != c.leader {
		return resp
	}
	if version >= 9 {
		resp.SkipAssignment = true
	} else {
		resp.LeaderID, resp.Members = oldID, nil
	}
	return resp
}

// updateMemberAndWait gives the member the request's protocols and timeouts, and keeps the request waiting until answerJoin.
func (c *classicGroup) updateMemberAndWait(member *classicMember, op *joinOp) {
	c.answerJoin(member, joinError(member.id, kerr.RebalanceInProgress)) // This frees the connection of an earlier try.
	member.protocols.addCounts(c.protocolCounts, -1)
	op.protocols.addCounts(c.protocolCounts, 1)
	member.protocols, member.sessionTimeoutMs, member.rebalanceTimeoutMs = op.protocols, op.SessionTimeoutMillis, op.RebalanceTimeoutMillis
	member.joinReply = op.reply
	c.awaitingJoin++
}

// answerJoin sends resp to the member's JoinGroup, if one is waiting.
func (c *classicGroup) answerJoin(m *classicMember, resp kmsg.JoinGroupResponse) {
	if m.joinReply != nil {
		m.joinReply <- resp
		m.joinReply = nil
		c.awaitingJoin--
	}
}

// joinResponse describes the current generation to a member. Only the leader gets the subscriptions, which it needs to assign.
func (c *classicGroup) joinResponse(member *classicMember) kmsg.JoinGroupResponse {
	resp := kmsg.JoinGroupResponse{
		Generation: c.generation, ProtocolType: new(c.protocolType), Protocol: orNull(c.protocolName),
		LeaderID: c.leader.id, MemberID: member.id,
	}
	if member == c.leader {
		for _, member := range c.sortedMembers() {
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
				MemberID: member.id, InstanceID: member.instanceID, ProtocolMetadata: member.protocols.metadata(c.protocolName),
			})
		}
	}
	return resp
}
