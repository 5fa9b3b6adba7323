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

type classicState string

const (
	stateEmpty      classicState = "Empty"
	statePreparing  classicState = "PreparingRebalance"  // waiting for members to join
	stateCompleting classicState = "CompletingRebalance" // waiting for the leader's assignment to be stored
	stateStable     classicState = "Stable"
)

// classicGroup is a group whose leader assigns, and whose members all rejoin for every change.
type classicGroup struct {
	*group
	state        classicState
	stateSinceMs int64 // -1 if unknown
	generation   int32
	protocolType string
	protocol     string
	leader       *classicMember  // may be nil while preparing
	topics       map[string]bool // subscribed to in this generation; nil if that cannot be told

	members    map[string]*classicMember
	static     map[string]*classicMember // by instance ID
	invited    map[string]*coord.Timer   // IDs handed out with MEMBER_ID_REQUIRED and not yet used
	supporters map[string]int            // of each protocol
	arrivals   int                       // members ever added
	joining    int                       // members whose JoinGroup is waiting
	unsynced   int                       // members that owe a SyncGroup in this generation

	storing  bool         // the generation's assignment has been written
	deadline *coord.Timer // for joining or for syncing, by the state
	delay    *initialDelay
}

type classicMember struct {
	id                 string
	instanceID         *string
	client             Client
	sessionTimeoutMs   int32
	rebalanceTimeoutMs int32
	protocols          protocols
	assignment         []byte

	arrival  int
	isNew    bool // has not been part of a generation
	owesSync bool
	session  *coord.Timer
	join     chan<- kmsg.JoinGroupResponse // set while a request waits; each has room for its answer
	sync     chan<- kmsg.SyncGroupResponse
}

type memberProtocol struct {
	name     string
	metadata []byte
}

// protocols are in order of preference, and have distinct names.
type protocols []memberProtocol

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

func (list protocols) tally(supporters map[string]int, n int) {
	for _, p := range list {
		tally(supporters, p.name, n)
	}
}

// common returns the index of the first protocol that has all members as supporters, or -1.
func (list protocols) common(supporters map[string]int, members int) int {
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
func (c *classicGroup) hasPendingMembers() bool { return len(c.invited) > 0 }

func (c *classicGroup) enter(state classicState) { c.state, c.stateSinceMs = state, c.shard.nowMs() }

// add starts no timer, so it also serves loads.
func (c *classicGroup) add(m *classicMember) {
	if c.members == nil {
		c.members, c.static, c.supporters = map[string]*classicMember{}, map[string]*classicMember{}, map[string]int{}
	}
	c.arrivals++
	m.arrival = c.arrivals
	m.session = c.shard.NewTimer(func() { c.expireSession(m) })
	c.members[m.id] = m
	if m.instanceID != nil {
		c.static[*m.instanceID] = m
	}
	m.protocols.tally(c.supporters, 1)
}

func (c *classicGroup) remove(m *classicMember) {
	c.answerJoin(m, joinError("", kerr.UnknownMemberID))
	m.answerSync(syncError(kerr.UnknownMemberID))
	m.session.Stop()
	c.synced(m)
	m.protocols.tally(c.supporters, -1)
	delete(c.members, m.id)
	if m.instanceID != nil {
		delete(c.static, *m.instanceID)
	}
	if c.leader == m {
		c.leader = nil
	}
}

// inOrder returns the members, longest-standing first.
func (c *classicGroup) inOrder() []*classicMember {
	return slices.SortedFunc(maps.Values(c.members), func(a, b *classicMember) int { return cmp.Compare(a.arrival, b.arrival) })
}

func (c *classicGroup) member(id string, instanceID *string) (*classicMember, error) {
	m := c.members[id]
	if instanceID != nil {
		if m = c.static[*instanceID]; m != nil && m.id != id {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

func (c *classicGroup) currentMember(id string, instanceID *string, generation int32) (*classicMember, error) {
	m, err := c.member(id, instanceID)
	if err == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (m *classicMember) touch() { m.session.Reset(millis(m.sessionTimeoutMs)) }

// readSubscriptions sets topics from the members' metadata.
func (c *classicGroup) readSubscriptions() {
	if c.topics = nil; c.protocolType != consumerProtocolType {
		return
	}
	topics := map[string]bool{}
	for _, m := range c.members {
		names, ok := subscribedTopics(m.protocols.metadata(c.protocol))
		if !ok {
			return
		}
		for _, name := range names {
			topics[name] = true
		}
	}
	c.topics = topics
}

// store writes the group. assigned, unless nil, stands in for the members' assignments.
func (c *classicGroup) store(assigned map[string][]byte) {
	value := kmsg.GroupMetadataValue{
		Version: 3, ProtocolType: c.protocolType, Generation: c.generation, CurrentStateTimestamp: c.stateSinceMs,
	}
	if len(c.members) > 0 {
		value.Protocol = &c.protocol
	}
	if c.leader != nil {
		value.Leader = &c.leader.id
	}
	for _, m := range c.inOrder() {
		assignment := m.assignment
		if assigned != nil {
			assignment = assigned[m.id]
		}
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host,
			RebalanceTimeoutMillis: m.rebalanceTimeoutMs, SessionTimeoutMillis: m.sessionTimeoutMs,
			Subscription: m.protocols.metadata(c.protocol), Assignment: assignment,
		})
	}
	c.shard.put(recordKey{kind: kindClassicGroup, group: c.id}, &value)
}

func restoreClassicGroup(g *group, value *kmsg.GroupMetadataValue) *classicGroup {
	c := &classicGroup{
		group: g, state: stateEmpty, stateSinceMs: value.CurrentStateTimestamp,
		generation: value.Generation, protocolType: value.ProtocolType, protocol: orEmpty(value.Protocol),
	}
	for _, m := range value.Members {
		if c.members[m.MemberID] != nil {
			continue
		}
		if m.RebalanceTimeoutMillis == -1 {
			m.RebalanceTimeoutMillis = m.SessionTimeoutMillis
		}
		c.state = stateStable
		c.add(&classicMember{
			id: m.MemberID, instanceID: m.InstanceID, client: Client{m.ClientID, m.ClientHost},
			sessionTimeoutMs: m.SessionTimeoutMillis, rebalanceTimeoutMs: m.RebalanceTimeoutMillis,
			protocols: protocols{{c.protocol, m.Subscription}}, assignment: m.Assignment,
		})
	}
	if value.Leader != nil {
		c.leader = c.members[*value.Leader]
	}
	return c
}

// resume gives every member of a stored generation a full session. A generation stored without a leader
// is one that still needed a rebalance.
func (c *classicGroup) resume() {
	c.readSubscriptions()
	for _, m := range c.members {
		m.touch()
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
	for _, timer := range c.invited {
		timer.Stop()
	}
	c.deadline.Stop()
	c.state = stateEmpty // so that an assignment that is being stored is not applied
	c.shard.put(recordKey{kind: kindClassicGroup, group: c.id}, nil)
}
