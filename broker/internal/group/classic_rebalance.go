package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// initialDelay holds back an empty group's first generation while members keep arriving, so that an application which is
// starting rebalances once and not once for each instance (KIP-134).
type initialDelay struct {
	step         time.Duration // group.initial.rebalance.delay.ms
	remaining    time.Duration // What is left of the rebalance timeout, which bounds all steps together.
	membersAdded int           // The group's membersAdded when the last step began.
}

func (c *classicGroup) setDeadline(d time.Duration) {
	if c.deadline == nil {
		c.deadline = c.shard.NewTimer(c.onDeadline)
	}
	c.deadline.Reset(d)
}

// rebalanceTimeout is the longest that any member has asked for.
func (c *classicGroup) rebalanceTimeout() time.Duration {
	var longest int32
	for _, m := range c.members {
		longest = max(longest, m.rebalanceTimeoutMs)
	}
	return millis(longest)
}

func (c *classicGroup) allJoined() bool {
	return c.awaitingJoin == len(c.members) && len(c.pendingMembers) == 0
}

// prepareOrCompleteJoin starts a rebalance, or ends the join phase of the one under way if nobody is missing.
func (c *classicGroup) prepareOrCompleteJoin(reason string) {
	if c.state != statePreparingRebalance {
		c.prepareRebalance(reason)
	} else if c.delay == nil && c.allJoined() {
		c.completeJoin()
	}
}

// prepareRebalance begins the join phase. The members learn of it from their next heartbeat.
func (c *classicGroup) prepareRebalance(reason string) {
	c.debug().Int32("generation", c.generation).Str("reason", reason).Msg("preparing to rebalance")
	from := c.state
	if from == stateCompletingRebalance {
		c.failSync(kerr.RebalanceInProgress)
	}

	for _, m := range c.members {
		c.removePendingSync(m)
	}

	c.transitionTo(statePreparingRebalance)
	var delay time.Duration
	if from == stateEmpty {
		delay = c.shard.opts.Config().InitialRebalanceDelay(len(c.shard.image.Members()))
	}

	switch {
	case delay > 0:
		c.delay = &initialDelay{step: delay, remaining: c.rebalanceTimeout() - delay, membersAdded: c.membersAdded}
		c.setDeadline(delay)
	case from == stateEmpty || c.allJoined():
		c.completeJoin()
	default:
		c.setDeadline(c.rebalanceTimeout())
	}
}

// onDeadline ends the wait for SyncGroups, one step of the initial delay, or the wait for JoinGroups.
func (c *classicGroup) onDeadline() {
	if c.state != statePreparingRebalance {
		for _, member := range c.members {
			if member.syncPending {
				c.removeTimedOut(member, "it did not sync within the rebalance timeout")
			}
		}
		c.prepareRebalance("members did not sync")
		return
	}

	delay := c.delay
	stillArriving := delay != nil && delay.membersAdded != c.membersAdded
	if stillArriving && delay.remaining > 0 {
		c.setDeadline(min(delay.step, delay.remaining))
		delay.membersAdded = c.membersAdded
		delay.remaining -= delay.step
		return
	}
	c.completeJoin()
}

func (c *classicGroup) removeTimedOut(m *classicMember, reason string) {
	c.info().Str("member", m.id).Str("reason", reason).Msg("removed a group member")
	c.removeMember(m)
}

// completeJoin ends the join phase and starts the next generation with those who have joined. Static members keep their
// place without joining, for as long as their sessions last (KIP-345).
func (c *classicGroup) completeJoin() {
	c.deadline.Stop()
	for _, member := range c.members {
		if member.joinReply == nil && member.instanceID == nil {
			c.removeTimedOut(member, "it did not rejoin within the rebalance timeout")
		}
	}
	if len(c.members) > 0 && c.awaitingJoin == 0 {
		// Only absent static members are left, so there is nobody to compute an assignment.
		c.setDeadline(max(c.rebalanceTimeout(), minJoinRetry))
		return
	}

	c.delay, c.storingAssignment = nil, false
	c.generation++
	c.protocolName = c.selectProtocol()
	c.readSubscriptions()
	if len(c.members) == 0 {
		c.transitionTo(stateEmpty)
		c.putGroupMetadata(nil)
		return
	}

	members := c.sortedMembers()
	if c.leader == nil || c.leader.joinReply == nil {
		c.leader = members[slices.IndexFunc(members, func(m *classicMember) bool { return m.joinReply != nil })]
	}
	c.transitionTo(stateCompletingRebalance)
	for _, member := range members {
		c.answerJoin(member, c.joinResponse(member))
		member.isNew, member.syncPending = false, true
		member.renewSession()
	}
	c.pendingSyncs = len(members)
	c.setDeadline(c.rebalanceTimeout())
}

// minJoinRetry keeps a rebalance timeout of zero from spinning.
const minJoinRetry = 100 * time.Millisecond

// selectProtocol lets each member vote for its favourite among the protocols that all support.
func (c *classicGroup) selectProtocol() string {
	votes := map[string]int{}
	for _, m := range c.members {
		favourite := m.protocols.firstCommon(c.protocolCounts, len(c.members))
		votes[m.protocols[favourite].name]++
	}
	return mostVoted(votes)
}

// expireSession removes a member that has been silent for its session timeout. One whose request is waiting stays, since it
// cannot send heartbeats meanwhile, and the response restarts its session. For a new member the timer is newMemberTimeout.
func (c *classicGroup) expireSession(member *classicMember) {
	waiting := member.joinReply != nil || member.syncReply != nil
	if waiting && !member.isNew {
		return
	}
	c.removeTimedOut(member, "its session expired")
	c.prepareOrCompleteJoin("a session expired")
}
