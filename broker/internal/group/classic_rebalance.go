package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// initialDelay holds back an empty group's first generation while members keep arriving.
type initialDelay struct {
	step, remaining time.Duration
	arrivals        int // as of the last step
}

func (c *classicGroup) setDeadline(d time.Duration) {
	if c.deadline == nil {
		c.deadline = c.shard.NewTimer(c.deadlinePassed)
	}
	c.deadline.Reset(d)
}

func (c *classicGroup) rebalanceTimeout() time.Duration {
	var longest int32
	for _, m := range c.members {
		longest = max(longest, m.rebalanceTimeoutMs)
	}
	return millis(longest)
}

func (c *classicGroup) allJoined() bool { return c.joining == len(c.members) && len(c.invited) == 0 }

// rebalance starts a rebalance, or ends the join phase of the one under way if nobody is missing.
func (c *classicGroup) rebalance(reason string) {
	if c.state != statePreparing {
		c.prepareRebalance(reason)
	} else if c.delay == nil && c.allJoined() {
		c.completeJoin()
	}
}

func (c *classicGroup) prepareRebalance(reason string) {
	c.debug().Int32("generation", c.generation).Str("reason", reason).Msg("preparing to rebalance")
	from := c.state
	if from == stateCompleting {
		c.failSync(kerr.RebalanceInProgress)
	}
	for _, m := range c.members {
		c.synced(m)
	}
	c.enter(statePreparing)
	var delay time.Duration
	if from == stateEmpty {
		delay = c.shard.opts.Config().InitialRebalanceDelay(len(c.shard.image.Members()))
	}
	switch {
	case delay > 0:
		c.delay = &initialDelay{step: delay, remaining: c.rebalanceTimeout() - delay, arrivals: c.arrivals}
		c.setDeadline(delay)
	case from == stateEmpty || c.allJoined():
		c.completeJoin()
	default:
		c.setDeadline(c.rebalanceTimeout())
	}
}

func (c *classicGroup) deadlinePassed() {
	switch d := c.delay; {
	case c.state != statePreparing:
		for _, m := range c.members {
			if m.owesSync {
				c.evict(m, "it did not sync within the rebalance timeout")
			}
		}
		c.prepareRebalance("members did not sync")
	case d != nil && d.arrivals != c.arrivals && d.remaining > 0:
		c.setDeadline(min(d.step, d.remaining))
		d.arrivals, d.remaining = c.arrivals, d.remaining-d.step
	default:
		c.completeJoin()
	}
}

func (c *classicGroup) evict(m *classicMember, reason string) {
	c.info().Str("member", m.id).Str("reason", reason).Msg("removed a group member")
	c.remove(m)
}

// completeJoin starts the next generation with those who have joined. Static members keep their place
// without joining, for as long as their sessions last.
func (c *classicGroup) completeJoin() {
	c.deadline.Stop()
	for _, m := range c.members {
		if m.join == nil && m.instanceID == nil {
			c.evict(m, "it did not rejoin within the rebalance timeout")
		}
	}
	if len(c.members) > 0 && c.joining == 0 { // nobody could compute an assignment
		c.setDeadline(max(c.rebalanceTimeout(), minJoinRetry))
		return
	}
	c.delay, c.storing = nil, false
	c.generation++
	c.protocol = c.chooseProtocol()
	c.readSubscriptions()
	if len(c.members) == 0 {
		c.enter(stateEmpty)
		c.store(nil)
		return
	}
	members := c.inOrder()
	if c.leader == nil || c.leader.join == nil {
		c.leader = members[slices.IndexFunc(members, func(m *classicMember) bool { return m.join != nil })]
	}
	c.enter(stateCompleting)
	for _, m := range members {
		c.answerJoin(m, c.joined(m))
		m.isNew, m.owesSync = false, true
		m.touch()
	}
	c.unsynced = len(members)
	c.setDeadline(c.rebalanceTimeout())
}

// minJoinRetry keeps a rebalance timeout of zero from spinning.
const minJoinRetry = 100 * time.Millisecond

// chooseProtocol lets each member vote for its favourite among the protocols that all support.
func (c *classicGroup) chooseProtocol() string {
	votes := map[string]int{}
	for _, m := range c.members {
		votes[m.protocols[m.protocols.common(c.supporters, len(c.members))].name]++
	}
	return mostVoted(votes)
}

// expireSession spares a member whose request is being held, since it cannot send heartbeats meanwhile.
// Answering that request restarts its session.
func (c *classicGroup) expireSession(m *classicMember) {
	if !m.isNew && (m.join != nil || m.sync != nil) {
		return
	}
	c.evict(m, "its session expired")
	c.rebalance("a session expired")
}
