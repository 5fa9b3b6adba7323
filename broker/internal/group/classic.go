package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord"
)

// classicState is a state of Kafka's classic rebalance protocol. A rebalance goes from Empty or Stable to PreparingRebalance,
// then to CompletingRebalance, or to Empty if nobody joined, and then to Stable. A change of members starts it over.
type classicState string

const (
	stateEmpty               classicState = "Empty"
	statePreparingRebalance  classicState = "PreparingRebalance"  // Waiting for each member's JoinGroup.
	stateCompletingRebalance classicState = "CompletingRebalance" // Waiting for the leader's assignment to be committed.
	stateStable              classicState = "Stable"
)

// classicGroup is a group of the classic protocol. For every change all members rejoin, and the one that is the leader
// computes the assignment. The coordinator passes subscriptions and assignments on as opaque bytes, so Kafka Connect and
// others use the protocol for things that are not partitions.
type classicGroup struct {
	*group
	state        classicState
	stateSinceMs int64           // When the state was entered, or -1 if the stored record did not say.
	generation   int32           // Rises with each completed join phase, and fences members that missed it.
	protocolType string          // What the members are, such as "consumer". It is empty until the first one joins.
	protocolName string          // The assignor that the members of this generation agreed on, such as "range".
	leader       *classicMember  // It may be nil in PreparingRebalance.
	topics       map[string]bool // The topics that this generation subscribes to, or nil if that cannot be told.

	members       map[string]*classicMember
	staticMembers map[string]*classicMember // The members that have an instance ID (KIP-345), by that ID.
	// pendingMembers has the IDs that were handed out with MEMBER_ID_REQUIRED and not yet used (KIP-394), each with its expiry.
	pendingMembers map[string]*coord.Timer
	protocolCounts map[string]int // How many members support each protocol.
	membersAdded   int            // How many members were ever added.
	awaitingJoin   int            // How many members have a JoinGroup waiting.
	pendingSyncs   int            // How many members have yet to send SyncGroup in this generation.

	storingAssignment bool          // The generation's assignment has been written, and may not be committed yet.
	deadline          *coord.Timer  // Ends the wait for JoinGroups or for SyncGroups, depending on the state.
	delay             *initialDelay // It is set only during the first rebalance of an empty group.
}

type classicMember struct {
	id                 string
	instanceID         *string // It is nil for a dynamic member.
	client             Client
	sessionTimeoutMs   int32
	rebalanceTimeoutMs int32
	protocols          protocols
	assignment         []byte

	joinOrder   int  // The group's membersAdded when this member was added.
	isNew       bool // It has not been part of a generation yet.
	syncPending bool // It has not sent SyncGroup in this generation.
	session     *coord.Timer

	// Each of these is set while a request waits. It has room for the one response, so a send never blocks the shard.
	joinReply chan<- kmsg.JoinGroupResponse
	syncReply chan<- kmsg.SyncGroupResponse
}

// memberProtocol is an assignor that a member supports, with the subscription that the member encoded for it.
type memberProtocol struct {
	name     string
	metadata []byte
}

// protocols are in order of preference, and have distinct names.
type protocols []memberProtocol

// cloneProtocols copies the protocols out of the request's buffer. Of two with the same name, it keeps the first.
func cloneProtocols(offered []kmsg.JoinGroupRequestProtocol) (list protocols) {
	seen := map[string]bool{}
	for _, p := range offered {
		if !seen[p.Name] {
			seen[p.Name] = true
			list = append(list, memberProtocol{p.Name, bytes.Clone(p.Metadata)})
		}
	}
	return list
}

// metadata returns what the member sent for the named protocol, or nil.
func (list protocols) metadata(name string) []byte {
	for _, p := range list {
		if p.name == name {
			return p.metadata
		}
	}
	return nil
}

func (list protocols) equal(other protocols) bool {
	return slices.EqualFunc(list, other, func(a, b memberProtocol) bool { return a.name == b.name && bytes.Equal(a.metadata, b.metadata) })
}

// addCounts adds n to the count of each of the protocols.
func (list protocols) addCounts(supporters map[string]int, n int) {
	for _, p := range list {
		addCount(supporters, p.name, n)
	}
}

// firstCommon returns the index of the first protocol that has all members as supporters, or -1.
func (list protocols) firstCommon(supporters map[string]int, members int) int {
	return slices.IndexFunc(list, func(p memberProtocol) bool { return supporters[p.name] == members })
}

// newClassicGroup makes no maps, since many groups only ever store offsets.
func newClassicGroup(g *group) *classicGroup {
	return &classicGroup{group: g, state: stateEmpty, stateSinceMs: g.shard.nowMs()}
}

func (c *classicGroup) summary() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: c.id, GroupType: classicGroupType, ProtocolType: c.protocolType, GroupState: string(c.state)}
}

func (c *classicGroup) empty() bool             { return c.state == stateEmpty }
func (c *classicGroup) hasPendingMembers() bool { return len(c.pendingMembers) > 0 }

func (c *classicGroup) transitionTo(state classicState) {
	c.state, c.stateSinceMs = state, c.shard.nowMs()
}

// addMember puts a member in the group. It starts no timer, so a load can use it too.
func (c *classicGroup) addMember(member *classicMember) {
	if c.members == nil {
		c.members, c.staticMembers, c.protocolCounts = map[string]*classicMember{}, map[string]*classicMember{}, map[string]int{}
	}
	c.membersAdded++
	member.joinOrder = c.membersAdded
	member.session = c.shard.NewTimer(func() { c.expireSession(member) })
	c.members[member.id] = member
	if member.instanceID != nil {
		c.staticMembers[*member.instanceID] = member
	}
	member.protocols.addCounts(c.protocolCounts, 1)
}

// removeMember takes a member out of the group, and fails any request of its that is waiting. The caller starts the rebalance.
func (c *classicGroup) removeMember(member *classicMember) {
	c.answerJoin(member, joinError("", kerr.UnknownMemberID))
	member.answerSync(syncError(kerr.UnknownMemberID))
	member.session.Stop()
	c.removePendingSync(member)
	member.protocols.addCounts(c.protocolCounts, -1)
	delete(c.members, member.id)
	if member.instanceID != nil {
		delete(c.staticMembers, *member.instanceID)
	}
	if c.leader == member {
		c.leader = nil
	}
}

// sortedMembers returns the members, longest-standing first.
func (c *classicGroup) sortedMembers() []*classicMember {
	return slices.SortedFunc(maps.Values(c.members), func(a, b *classicMember) int { return cmp.Compare(a.joinOrder, b.joinOrder) })
}

// validateMember returns the member that a request names. A static member whose instance ID has passed to another member ID is
// fenced, so that two processes with the same group.instance.id cannot both consume (KIP-345).
func (c *classicGroup) validateMember(id string, instanceID *string) (*classicMember, error) {
	member := c.members[id]
	if instanceID != nil {
		member = c.staticMembers[*instanceID]
		if member != nil && member.id != id {
			return nil, kerr.FencedInstanceID
		}
	}
	if member == nil {
		return nil, kerr.UnknownMemberID
	}
	return member, nil
}

// validateGeneration is validateMember for a request that must also be of the current generation.
func (c *classicGroup) validateGeneration(id string, instanceID *string, generation int32) (*classicMember, error) {
	m, err := c.validateMember(id, instanceID)
	if err == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (m *classicMember) renewSession() { m.session.Reset(millis(m.sessionTimeoutMs)) }

// readSubscriptions sets topics from the members' metadata. It leaves it nil unless every member's can be read.
func (c *classicGroup) readSubscriptions() {
	c.topics = nil
	if c.protocolType != consumerProtocolType {
		return
	}

	topics := map[string]bool{}
	for _, m := range c.members {
		names, ok := subscribedTopics(m.protocols.metadata(c.protocolName))
		if !ok {
			return
		}
		for _, name := range names {
			topics[name] = true
		}
	}
	c.topics = topics
}

// putGroupMetadata writes the whole group as one record. If assigned is not nil, it has the members' assignments by member ID, and
// is written in place of those in memory.
func (c *classicGroup) putGroupMetadata(assigned map[string][]byte) {
	value := kmsg.GroupMetadataValue{
		Version: 3, ProtocolType: c.protocolType, Generation: c.generation, CurrentStateTimestamp: c.stateSinceMs,
	}
	if len(c.members) > 0 {
		value.Protocol = &c.protocolName
	}
	if c.leader != nil {
		value.Leader = &c.leader.id
	}

	for _, member := range c.sortedMembers() {
		assignment := member.assignment
		if assigned != nil {
			assignment = assigned[member.id]
		}
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: member.id, InstanceID: member.instanceID, ClientID: member.client.ID, ClientHost: member.client.Host,
			RebalanceTimeoutMillis: member.rebalanceTimeoutMs, SessionTimeoutMillis: member.sessionTimeoutMs,
			Subscription: member.protocols.metadata(c.protocolName), Assignment: assignment,
		})
	}
	c.shard.put(recordKey{kind: kindClassicGroup, group: c.id}, &value)
}

// restoreClassicGroup builds a group from its record. The record has only the chosen protocol of each member, which is
// enough until the members rejoin.
func restoreClassicGroup(g *group, value *kmsg.GroupMetadataValue) *classicGroup {
	classic := &classicGroup{
		group: g, state: stateEmpty, stateSinceMs: value.CurrentStateTimestamp,
		generation: value.Generation, protocolType: value.ProtocolType, protocolName: orEmpty(value.Protocol),
	}
	for _, stored := range value.Members {
		if classic.members[stored.MemberID] != nil {
			continue
		}
		if stored.RebalanceTimeoutMillis == -1 { // Version 0 of the record has no rebalance timeout.
			stored.RebalanceTimeoutMillis = stored.SessionTimeoutMillis
		}
		classic.state = stateStable
		classic.addMember(&classicMember{
			id: stored.MemberID, instanceID: stored.InstanceID, client: Client{stored.ClientID, stored.ClientHost},
			sessionTimeoutMs: stored.SessionTimeoutMillis, rebalanceTimeoutMs: stored.RebalanceTimeoutMillis,
			protocols: protocols{{classic.protocolName, stored.Subscription}}, assignment: stored.Assignment,
		})
	}

	if value.Leader != nil {
		classic.leader = classic.members[*value.Leader]
	}
	return classic
}

// resume gives every member of a stored generation a full session. A generation stored without a leader
// is one that still needed a rebalance.
func (c *classicGroup) resume() {
	c.readSubscriptions()
	for _, m := range c.members {
		m.renewSession()
	}
	if c.state == stateStable && (c.leader == nil || len(c.members) > c.shard.opts.Config().GroupMaxSize) {
		c.prepareRebalance("the stored generation is incomplete or too large")
	}
}

// discard deletes the group's record and sends waiting members back to join whatever replaces it.
func (c *classicGroup) discard() {
	for _, m := range c.members {
		c.answerJoin(m, joinError(m.id, kerr.RebalanceInProgress))
		m.answerSync(syncError(kerr.RebalanceInProgress))
		m.session.Stop()
	}
	for _, timer := range c.pendingMembers {
		timer.Stop()
	}
	c.deadline.Stop()
	c.state = stateEmpty // An assignment whose commit is still awaited is then not applied.
	c.shard.put(recordKey{kind: kindClassicGroup, group: c.id}, nil)
}
