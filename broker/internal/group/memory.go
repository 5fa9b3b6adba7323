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

// These are what things take in memory, beside the strings and bytes that they hold. TestEstimatesAreNearTheHeap checks
// the first three.
const (
	groupBytes         = 420
	offsetMapBytes     = 280
	offsetBytes        = 130
	membershipBytes    = 2000 // The maps of a group that has had members.
	memberBytes        = 600
	pendingMemberBytes = 200
	nameBytes          = 64 // The name of a topic or protocol, in a member's list and in the group's counts.
	assignedBytes      = 64 // A partition in a target or in a current assignment.
	shareStateBytes    = 216
	shareSpanBytes     = 16
)

const (
	measureInterval = 10 * time.Second
	// smallHolding is the memory below which a client is never the one at fault.
	smallHolding = 256 << 10
)

// limits is the state of the limits, which all shards of a coordinator share. Each field is safe for concurrent use.
type limits struct {
	memory                        fairshare.Pool
	memoryRefusals, groupRefusals fairshare.Refusals
	evicted                       atomic.Int64
	evictionLog                   zerolog.Logger // It is sampled, since a flood of groups causes a flood of evictions.
}

// usage is what the limits need to know about one group.
type usage struct {
	owner    fairshare.Owner // Who made the group, or first made it larger after a load.
	bytes    int64           // What the owner is charged: the last measurement, plus reserved.
	reserved int64           // The estimates that were charged since the last measurement.
	family   uint64          // The fairshare.Family of the group's ID.

	// These are the first and the last time that the group is known to have had a member or been written to.
	firstActiveMs, activeMs int64
}

func (u *usage) markActive(atMs int64) {
	if u.firstActiveMs == 0 {
		u.firstActiveMs = atMs
	}
	u.activeMs = atMs
}

// checkMemory checks that owner may store that many more bytes, or fails with code. An owner that is within its share and finds
// nothing left has abandoned groups evicted for it. One that is over its share is refused, and costs nobody else a group.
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

// reserveMemory makes room for the group to grow by bytes, or fails with code. No records may be open.
func (g *group) reserveMemory(bytes int, code *kerr.Error) error {
	s := g.shard
	g.markActive(s.nowMs())
	if bytes <= 0 {
		return nil
	}
	g.maybeAssignOwner()
	if err := s.checkMemory(g.owner, g.id, int64(bytes), code); err != nil {
		return err
	}
	g.charge(int64(bytes))
	return nil
}

// maybeAssignOwner gives a group that has no owner to the sender of the request.
func (g *group) maybeAssignOwner() {
	if s := g.shard; g.owner == (fairshare.Owner{}) {
		s.account.Add(g.owner, -g.bytes)
		g.owner = s.limits.memory.Owner(s.sender, g.id)
		s.account.Add(g.owner, g.bytes)
	}
}

// charge counts an estimate against the group's owner, without any check.
func (g *group) charge(bytes int64) {
	g.bytes += bytes
	g.reserved += bytes
	g.shard.account.Add(g.owner, bytes)
	g.shard.grown = g
}

// measureAfterRequest ends a request. A group that has grown by a quarter is measured at once, which bounds both the error of
// the estimates and the cost of measuring.
func (s *shard) measureAfterRequest() {
	g := s.grown
	s.grown = nil
	switch {
	case g == nil || s.groups[g.id] != g: // No group has grown, or it has been deleted since.
	case g.reserved > g.bytes/4:
		g.measure()
	default:
		g.measureLater()
	}
}

// measureLater has the group measured within measureInterval.
func (g *group) measureLater() {
	s := g.shard
	if s.unmeasured == nil {
		s.unmeasured = map[*group]struct{}{}
	}
	s.unmeasured[g] = struct{}{}
	if s.measureTimer == nil {
		s.measureTimer = s.NewTimer(s.measureGroups)
	}
	if !s.measureTimer.Active() {
		s.measureTimer.Reset(measureInterval)
	}
}

func (s *shard) measureGroups() {
	groups := s.unmeasured
	s.unmeasured = nil
	for g := range groups {
		g.measure()
	}
}

// measure replaces the estimates with the group's present size. Timers remove members without any request, so a group that is in
// use is measured again and again, which also keeps activeMs up to date.
func (g *group) measure() {
	bytes := int64(g.size())
	g.shard.account.Add(g.owner, bytes-g.bytes)
	g.bytes, g.reserved = bytes, 0
	if g.inUse() {
		g.markActive(g.shard.nowMs())
		g.measureLater()
	}
}

// releaseMemory gives back all that a deleted group held.
func (g *group) releaseMemory() {
	g.shard.account.Add(g.owner, -g.bytes)
	g.bytes = 0
	delete(g.shard.unmeasured, g)
}

// inUse reports whether a client is known to need the group right now.
func (g *group) inUse() bool {
	return !g.membership.empty() || g.membership.hasPendingMembers() || len(g.pending) > 0
}

// reserveSubscription makes room for a member to take the subscription next. The member is nil if it is new.
func (c *consumerGroup) reserveSubscription(m *consumerMember, id string, next *subscription) error {
	if m == nil {
		return c.reserveMemory(memberBytes+len(id)+next.size(), kerr.GroupMaxSizeReached)
	}
	return c.reserveMemory(next.size()-m.size(), kerr.GroupMaxSizeReached)
}
