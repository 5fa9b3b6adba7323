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

// spareInvitations is how many more member IDs than group.max.size may be handed out and not yet used. Each is
// kept for a session timeout, and its client need not stay connected.
const spareInvitations = 1000

// join is a JoinGroup. Unless it fails with an error, exactly one response is sent to reply.
type join struct {
	*kmsg.JoinGroupRequest
	client    Client
	protocols protocols
	reply     chan kmsg.JoinGroupResponse
}

// JoinGroup waits until the member is part of a generation.
func (c *Coordinator) JoinGroup(ctx context.Context, client Client, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	if req.Version == 0 {
		req.RebalanceTimeoutMillis = req.SessionTimeoutMillis
	}
	var resp kmsg.JoinGroupResponse
	switch cfg, session := c.opts.Config(), millis(req.SessionTimeoutMillis); {
	case req.Group == "":
		resp = joinError(req.MemberID, kerr.InvalidGroupID)
	case session < cfg.GroupMinSessionTimeout || session > cfg.GroupMaxSessionTimeout:
		resp = joinError(req.MemberID, kerr.InvalidSessionTimeout)
	default:
		op := &join{req, client, cloneProtocols(req.Protocols), make(chan kmsg.JoinGroupResponse, 1)}
		var err error
		if resp, err = await(ctx, c, req.Group, op.apply, op.reply); err != nil {
			resp = joinError("", err)
		}
	}
	if resp.Version = req.Version; resp.Protocol == nil && req.Version < 7 {
		resp.Protocol = new("")
	}
	return &resp
}

// await runs op, then waits for the response that it or a later operation sends.
func await[R any](ctx context.Context, c *Coordinator, groupID string, op func(*shard) error, reply <-chan R) (none R, err error) {
	var dropped <-chan struct{}
	if err := c.do(ctx, groupID, func(s *shard) error {
		dropped = s.Context().Done()
		return op(s)
	}); err != nil {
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
func (op *join) apply(s *shard) error {
	g := s.groups[op.Group]
	if g == nil {
		if op.MemberID != "" {
			op.reply <- joinError(op.MemberID, kerr.UnknownMemberID)
			return nil
		}
		if err := s.admitGroup(op.Group); err != nil {
			op.reply <- joinError("", err)
			return nil
		}
		g = s.addClassic(op.Group)
	}

	membership, ok := g.membership.(classicMembership)
	if !ok {
		op.reply <- joinError(op.MemberID, kerr.InconsistentGroupProtocol)
		return nil
	}
	return membership.joinClassic(op)
}

// joinClassic puts a refusal in the response, which unlike an error repeats the member's ID.
func (c *classicGroup) joinClassic(op *join) error {
	if err := c.join(op); err != nil {
		op.reply <- joinError(op.MemberID, err)
	}
	return nil
}

// needsMemberID reports whether the client must first learn its ID and then come again. That way a client
// that retries a lost request leaves no member behind.
func (op *join) needsMemberID() bool {
	return op.MemberID == "" && op.InstanceID == nil && op.Version >= 4
}

func (op *join) newMemberID() string {
	prefix := op.client.ID
	if op.InstanceID != nil {
		prefix = *op.InstanceID
	}
	var id [16]byte
	rand.Read(id[:])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // a version 4 UUID
	suffix := fmt.Sprintf("-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	if room := math.MaxInt16 - len(suffix); len(prefix) > room {
		prefix = strings.ToValidUTF8(prefix[:room], "")
	}
	return prefix + suffix
}

func (c *classicGroup) join(op *join) error {
	if !c.hasRoomFor(op.MemberID) {
		c.uninvite(op.MemberID)
		if m := c.members[op.MemberID]; m != nil {
			c.remove(m)
		}
		op.reply <- joinError("", kerr.GroupMaxSizeReached)
		return nil
	}
	if !c.supports(op) {
		return kerr.InconsistentGroupProtocol
	}
	if err := c.reserve(c.joinGrowth(op), kerr.GroupMaxSizeReached); err != nil {
		return err
	}
	switch {
	case op.needsMemberID() && len(c.invited)-spareInvitations >= c.shard.opts.Config().GroupMaxSize:
		return kerr.GroupMaxSizeReached
	case op.needsMemberID():
		op.reply <- joinError(c.invite(op), kerr.MemberIDRequired)
	case op.MemberID == "" && op.InstanceID != nil && c.static[*op.InstanceID] != nil:
		c.replaceStatic(c.static[*op.InstanceID], op)
	case op.MemberID == "":
		c.admit(op.newMemberID(), op)
	case op.InstanceID == nil && c.uninvite(op.MemberID):
		c.admit(op.MemberID, op)
	default:
		return c.rejoin(op)
	}
	return nil
}

// hasRoomFor counts only those who have rejoined during a rebalance, so that a group over the limit shrinks.
func (c *classicGroup) hasRoomFor(memberID string) bool {
	m, limit := c.members[memberID], c.shard.opts.Config().GroupMaxSize
	if c.state == statePreparing {
		return m != nil && m.join != nil || c.joining < limit
	}
	return m != nil || len(c.members) < limit
}

func (c *classicGroup) supports(op *join) bool {
	if c.state == stateEmpty {
		return op.ProtocolType != "" && len(op.protocols) > 0
	}
	return op.ProtocolType == c.protocolType && op.protocols.common(c.supporters, len(c.members)) >= 0
}

func (c *classicGroup) invite(op *join) string {
	id := op.newMemberID()
	if c.invited == nil {
		c.invited = map[string]*coord.Timer{}
	}
	c.invited[id] = c.shard.NewTimer(func() {
		if c.uninvite(id); c.state == statePreparing {
			c.rebalance("")
		}
	})
	c.invited[id].Reset(millis(op.SessionTimeoutMillis))
	return id
}

func (c *classicGroup) uninvite(id string) bool {
	timer, ok := c.invited[id]
	timer.Stop()
	delete(c.invited, id)
	return ok
}

func (c *classicGroup) admit(id string, op *join) {
	m := &classicMember{id: id, instanceID: op.InstanceID, client: op.client, isNew: true}
	c.protocolType = op.ProtocolType
	c.add(m)
	c.hold(m, op)
	m.session.Reset(newMemberTimeout)
	c.rebalance("a member joined")
}

// rejoin repeats the current generation to a member that lost its answer. The leader's request in a stable
// group is different: it is how a change in topic metadata starts a rebalance.
func (c *classicGroup) rejoin(op *join) error {
	m, err := c.member(op.MemberID, op.InstanceID)
	if err != nil {
		return err
	}
	if m.protocols.equal(op.protocols) && (c.state == stateCompleting || c.state == stateStable && m != c.leader) {
		op.reply <- c.joined(m)
		return nil
	}
	c.hold(m, op)
	c.rebalance("a member rejoined")
	return nil
}

// replaceStatic gives a restarted instance its predecessor's place under a new ID, which fences the old one.
// A stable group carries on without a rebalance.
func (c *classicGroup) replaceStatic(m *classicMember, op *join) {
	oldID := m.id
	c.answerJoin(m, joinError(oldID, kerr.FencedInstanceID))
	m.answerSync(syncError(kerr.FencedInstanceID))
	delete(c.members, oldID)
	m.id, m.isNew = op.newMemberID(), false
	c.members[m.id] = m
	c.hold(m, op)
	m.touch()
	if c.state == stateStable && c.chooseProtocol() == c.protocol {
		if c.store(nil); c.shard.Seal() == nil {
			resp := c.joined(m)
			// A leader must not assign now. Older ones cannot be told so, and are not told that they lead.
			if resp.SkipAssignment = m == c.leader && op.Version >= 9; m == c.leader && op.Version < 9 {
				resp.LeaderID, resp.Members = oldID, nil
			}
			c.answerJoin(m, resp)
			return
		}
	}
	c.rebalance("a static member was replaced")
}

// hold takes the request's settings and keeps it waiting.
func (c *classicGroup) hold(m *classicMember, op *join) {
	c.answerJoin(m, joinError(m.id, kerr.RebalanceInProgress)) // frees the connection of an earlier try
	m.protocols.tally(c.supporters, -1)
	op.protocols.tally(c.supporters, 1)
	m.protocols, m.sessionTimeoutMs, m.rebalanceTimeoutMs = op.protocols, op.SessionTimeoutMillis, op.RebalanceTimeoutMillis
	m.join = op.reply
	c.joining++
}

func (c *classicGroup) answerJoin(m *classicMember, resp kmsg.JoinGroupResponse) {
	if m.join != nil {
		m.join <- resp
		m.join = nil
		c.joining--
	}
}

// joined describes the current generation to a member.
func (c *classicGroup) joined(m *classicMember) kmsg.JoinGroupResponse {
	resp := kmsg.JoinGroupResponse{
		Generation: c.generation, ProtocolType: new(c.protocolType), Protocol: orNull(c.protocol),
		LeaderID: c.leader.id, MemberID: m.id,
	}
	if m == c.leader {
		for _, m := range c.inOrder() {
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
				MemberID: m.id, InstanceID: m.instanceID, ProtocolMetadata: m.protocols.metadata(c.protocol),
			})
		}
	}
	return resp
}
