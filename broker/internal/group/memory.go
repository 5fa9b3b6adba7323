package group

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/protocol"
)

// The groups of a broker share group.coordinator.max.bytes. A request that makes a group larger reserves an estimate
// first, and may be refused. One that does not, such as the commit of an offset that exists, is never refused.
// Nothing is given back piece by piece: groups that may have changed are measured anew from time to time.

// What things take in memory, beside the strings and bytes that they hold.
const (
	groupBytes      = 420
	offsetMapBytes  = 280
	offsetBytes     = 130
	membershipBytes = 2000 // the maps of a group that has had members
	memberBytes     = 600
	invitationBytes = 200
	nameBytes       = 64 // of a topic or protocol, in a member's list and in the group's tally
	assignedBytes   = 64 // a partition in a target or in a member's hands
	shareStateBytes = 160
	shareSpanBytes  = 16
)

const (
	measureInterval = 10 * time.Second
	// smallHolding is the memory below which a client is never the one at fault.
	smallHolding = 256 << 10
)

// limits is what all shards of a coordinator share.
type limits struct {
	memory                        fairshare.Pool
	memoryRefusals, groupRefusals fairshare.Refusals
	evicted                       atomic.Int64
	evictionLog                   zerolog.Logger // sampled
}

// footprint is a group's part of the limits.
type footprint struct {
	owner    fairshare.Owner // who made the group, or first made it larger after a load
	bytes    int64           // as last measured, plus reserved
	reserved int64
	family   uint64 // of its ID

	// These are the first and the last time that the group is known to have had a member or been written to.
	firstActiveMs, activeMs int64
}

func (f *footprint) markActive(atMs int64) {
	if f.firstActiveMs == 0 {
		f.firstActiveMs = atMs
	}
	f.activeMs = atMs
}

// checkMemory says whether owner may store that many more bytes. If all is taken, abandoned groups make room.
func (s *shard) checkMemory(owner fairshare.Owner, groupID string, bytes int64, code *kerr.Error) error {
	total := s.opts.Config().GroupCoordinatorMaxBytes
	limit := fairshare.Limit{Total: total, Small: smallHolding}
	err := s.limits.memory.Check(owner, bytes, limit)
	for evicted := 0; errors.Is(err, fairshare.ErrFull) && evicted < maxEvictions; evicted++ {
		if !s.evictAbandoned(groupID, total/int64(s.shardCount()), func(g *group) int64 { return g.bytes }) {
			break
		}
		err = s.limits.memory.Check(owner, bytes, limit)
	}
	if err == nil {
		return nil
	}
	err = protocol.Errorf(code, "group.coordinator.max.bytes (%d) allows no more groups, members or offsets: %v", total, err)
	s.limits.memoryRefusals.Note(s.opts.Log, s.sender, err)
	return err
}

// reserve makes room for the group to grow by bytes, or fails with code. No records may be open.
func (g *group) reserve(bytes int, code *kerr.Error) error {
	s := g.shard
	g.markActive(s.nowMs())
	if bytes <= 0 {
		return nil
	}
	g.takeOwner()
	if err := s.checkMemory(g.owner, g.id, int64(bytes), code); err != nil {
		return err
	}
	g.charge(int64(bytes))
	return nil
}

// takeOwner gives a group that has no owner to the sender of the request.
func (g *group) takeOwner() {
	if s := g.shard; g.owner == (fairshare.Owner{}) {
		s.account.Add(g.owner, -g.bytes)
		g.owner = s.limits.memory.Owner(s.sender, g.id)
		s.account.Add(g.owner, g.bytes)
	}
}

func (g *group) charge(bytes int64) {
	g.bytes += bytes
	g.reserved += bytes
	g.shard.account.Add(g.owner, bytes)
	g.shard.grown = g
}

// settleGrowth ends a request. A group that has grown by a quarter is measured at once, which bounds both the error of
// the estimates and the cost of measuring.
func (s *shard) settleGrowth() {
	g := s.grown
	s.grown = nil
	switch {
	case g == nil || s.groups[g.id] != g:
	case g.reserved > g.bytes/4:
		g.measure()
	default:
		g.measureLater()
	}
}

func (g *group) measureLater() {
	s := g.shard
	if s.changing == nil {
		s.changing = map[*group]struct{}{}
	}
	s.changing[g] = struct{}{}
	if s.measuring == nil {
		s.measuring = s.NewTimer(s.measureChanging)
	}
	if !s.measuring.Active() {
		s.measuring.Reset(measureInterval)
	}
}

func (s *shard) measureChanging() {
	changing := s.changing
	s.changing = nil
	for g := range changing {
		g.measure()
	}
}

// measure replaces the estimates. Members come and go by timers, so a group that has any is measured again.
func (g *group) measure() {
	bytes := int64(g.size())
	g.shard.account.Add(g.owner, bytes-g.bytes)
	g.bytes, g.reserved = bytes, 0
	if g.inUse() {
		g.markActive(g.shard.nowMs())
		g.measureLater()
	}
}

// release gives back all that a deleted group held.
func (g *group) release() {
	g.shard.account.Add(g.owner, -g.bytes)
	g.bytes = 0
	delete(g.shard.changing, g)
}

func (g *group) inUse() bool {
	return !g.membership.empty() || g.membership.hasPendingMembers() || len(g.pending) > 0
}

func (g *group) size() int {
	size := groupBytes + len(g.id) + g.offsets.size()
	for _, pending := range g.pending {
		size += pending.size()
	}
	return size + g.membership.memoryBytes()
}

func (all offsets) size() int {
	if all == nil {
		return 0
	}
	size := offsetMapBytes
	for _, o := range all {
		size += offsetBytes + len(o.metadata)
	}
	return size
}

// growth returns how much larger the offsets get by a commit.
func (all offsets) growth(topics topicList) (bytes int) {
	if all == nil {
		bytes = offsetMapBytes
	}
	for t, p := range topics.accepted {
		if old := all[protocol.TopicPartition{Topic: t.name, Partition: p.index}]; old != nil {
			bytes += len(p.metadata) - len(old.metadata)
		} else {
			bytes += offsetBytes + len(p.metadata)
		}
	}
	return bytes
}

func (c *classicGroup) memoryBytes() int {
	size := len(c.protocolType) + len(c.protocol) + len(c.topics)*nameBytes
	if c.members != nil {
		size += membershipBytes
	}
	for _, m := range c.members {
		size += memberBytes + len(m.id) + len(orEmpty(m.instanceID)) + len(m.client.ID) + m.protocols.size() + len(m.assignment)
	}
	for id := range c.invited {
		size += invitationBytes + len(id)
	}
	return size
}

// joinGrowth returns about how much larger a join makes the group. A restarted instance takes its predecessor's room.
func (c *classicGroup) joinGrowth(op *join) int {
	m := c.members[op.MemberID]
	if m == nil && op.InstanceID != nil {
		m = c.static[*op.InstanceID]
	}
	switch {
	case m != nil:
		return op.protocols.size() - m.protocols.size()
	case op.needsMemberID():
		return invitationBytes + len(op.client.ID)
	}
	// The member's ID begins with its client ID or its instance ID.
	return memberBytes + 2*(len(op.client.ID)+len(orEmpty(op.InstanceID))) + op.protocols.size()
}

func (list protocols) size() (size int) {
	for _, p := range list {
		size += nameBytes + len(p.name) + len(p.metadata)
	}
	return size
}

func namesSize(names []string) (size int) {
	for _, name := range names {
		size += nameBytes + len(name)
	}
	return size
}

func (v *subscription) size() int {
	size := len(orEmpty(v.instanceID)) + len(orEmpty(v.rack)) + len(v.client.ID) + len(v.regex) + namesSize(v.topics)
	if v.classic != nil {
		size += v.classic.protocols.size()
	}
	return size
}

func (c *consumerGroup) memoryBytes() int {
	size := membershipBytes + len(c.owners)*2*assignedBytes
	for _, m := range c.members {
		size += memberBytes + len(m.id) + m.size() + (len(m.target)+len(m.hidden))*assignedBytes
	}
	for _, r := range c.regexes {
		size += len(r.topics) * nameBytes
	}
	return size
}

// reserveSubscription makes room for m, which is nil for a newcomer, to take the subscription next.
func (c *consumerGroup) reserveSubscription(m *consumerMember, id string, next *subscription) error {
	if m == nil {
		return c.reserve(memberBytes+len(id)+next.size(), kerr.GroupMaxSizeReached)
	}
	return c.reserve(next.size()-m.size(), kerr.GroupMaxSizeReached)
}

func (v *shareSubscription) size() int {
	return len(orEmpty(v.rack)) + len(v.client.ID) + namesSize(v.topics)
}

func (c *shareGroup) memoryBytes() int {
	size := membershipBytes
	for _, m := range c.members {
		size += memberBytes + len(m.id) + m.size() + (len(m.target)+len(m.assigned))*assignedBytes
	}
	for _, state := range c.states {
		size += shareStateBytes + len(state.Spans)*shareSpanBytes
	}
	return size
}
