package replica

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// This file decides what the replication throttles are charged for. In Kafka that is all that a replica outside the ISR copies, so
// a partition that is written faster than the throttle never catches up. Here it is only what brings the replica closer than it
// has been before. Keeping pace with new writes is free, so every move ends.

// throttles holds a broker's accounts. A balancing plan has its own, so that it and the settings of KIP-73 leave each other alone.
type throttles struct{ leader, follower, planLeader, planFollower Throttle }

// quota is a throttle together with its rate. The zero value stands for no throttle.
type quota struct {
	throttle       *Throttle
	bytesPerSecond int64
}

// catchUp is the account of one throttled replica. It counts in offsets, which both ends of a fetch know.
type catchUp struct {
	begun bool
	// paidLag is the least distance from the leader's end that the replica has reached.
	paidLag int64
	// lastFetched is how many offsets its last fetch brought.
	lastFetched int64
}

// nextIsFree reports whether so much has been written since the replica was closest, that another fetch like the last would bring
// it no closer than that.
func (c *catchUp) nextIsFree(lag int64) bool { return c.begun && lag-c.paidLag >= c.lastFetched }

// charge notes that the offsets from up to to, of that many bytes, were copied from a log that ends at leaderEnd. It charges the
// quota for the part that was catching up, and returns how long the next such fetch has to wait.
func (c *catchUp) charge(q quota, from, to, leaderEnd int64, bytes int) time.Duration {
	if !c.begun {
		c.begun, c.paidLag = true, max(leaderEnd-from, 0)
	}
	lag := max(leaderEnd-to, 0)
	c.lastFetched = max(to-from, 1)
	gained := min(c.paidLag-lag, c.lastFetched)
	if gained <= 0 {
		return 0
	}
	c.paidLag = lag
	return q.throttle.Charge(int(float64(bytes)*float64(gained)/float64(c.lastFetched)), q.bytesPerSecond, time.Now())
}

// planRateLocked returns the throttle of the balancing plan that is adding the replica on that broker, or 0.
func (p *Partition) planRateLocked(broker int32) int64 {
	plan := p.m.image.Load().BalancePlan()
	if !slices.Contains(p.state.Adding, broker) ||
		plan.MoveOf(image.PartitionRef{TopicID: p.id.TopicID, Partition: p.id.Partition}) == nil {
		return 0
	}
	return plan.Throttle
}

// leaderQuotaLocked returns the quota for what is sent to a follower outside the ISR.
func (p *Partition) leaderQuotaLocked(f *follower, now time.Time) quota {
	cfg := p.m.Config()
	// The high watermark waits for a follower that has just caught up, so holding that one back would hold up producers.
	if now.Sub(f.caughtUpAt) <= cfg.ReplicaLagTimeMax {
		return quota{}
	}
	if rate := p.planRateLocked(f.id); rate > 0 {
		return quota{&p.m.throttles.planLeader, rate}
	}
	if p.cfg.LeaderReplicationThrottledReplicas.Has(p.id.Partition, p.m.NodeID) {
		return quota{&p.m.throttles.leader, cfg.LeaderReplicationThrottledRate}
	}
	return quota{}
}

// followerQuotaLocked returns the quota for what this replica fetches.
func (p *Partition) followerQuotaLocked() quota {
	if p.inISRLocked(p.m.NodeID) {
		return quota{}
	}
	if rate := p.planRateLocked(p.m.NodeID); rate > 0 {
		return quota{&p.m.throttles.planFollower, rate}
	}
	if p.cfg.FollowerReplicationThrottledReplicas.Has(p.id.Partition, p.m.NodeID) {
		return quota{&p.m.throttles.follower, p.m.Config().FollowerReplicationThrottledRate}
	}
	return quota{}
}

// throttleReadLocked fills in what r says of the throttle, for a follower outside the ISR that is lag offsets behind.
func (p *Partition) throttleReadLocked(id int32, lag int64, now time.Time, r *ReadResult) {
	f := p.followerLocked(id)
	q := p.leaderQuotaLocked(f, now)
	r.Throttled = q.throttle != nil
	switch {
	case !r.Throttled:
		f.catchUp = catchUp{}
	case !f.catchUp.nextIsFree(lag):
		r.ThrottleWait = q.throttle.Delay(q.bytesPerSecond, now)
	}
}

// ChargeThrottle is called when the records of a throttled result are sent to a follower that asked for them from an offset.
func (c *Cursor) ChargeThrottle(reader *Reader, from int64, r *ReadResult) {
	p := c.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.followerLocked(reader.ReplicaID)
	if f == nil {
		return
	}
	if q := p.leaderQuotaLocked(f, time.Now()); q.throttle != nil {
		f.catchUp.charge(q, from, r.Records.EndOffset(), r.Limit, r.Records.Len())
	}
}
