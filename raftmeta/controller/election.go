package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// chooseLeader replaces a leader that is not in the ISR, or leaves the partition with none. It compares no logs, because
// every member of the ISR or the ELR has all committed records, and no acks=all write beyond those has been acknowledged. It takes
// the first in the assignment, since that order is what spreads the leaders over the brokers.
func (d *decision) chooseLeader(c *partitionChange) {
	c.Leader = image.NoLeader
	if inSync := intersect(c.Replicas, c.ISR); len(inSync) > 0 {
		c.Leader = inSync[0]
		return
	}

	// The winner becomes the whole ISR. The other eligible replicas must fetch from it before they are in sync.
	if eligible := d.activeELR(c); len(eligible) > 0 {
		c.Leader = eligible[0]
		c.ISR = []int32{c.Leader}
		return
	}

	// With one candidate there are no logs to compare, so a lone broker always comes back by itself. Several candidates
	// wait for LogEnds.Report.
	candidates := d.recoveryCandidates(&c.Partition)
	if len(candidates) == 1 && d.active(candidates[0]) {
		c.electWithPossibleLoss(candidates[0])
	}
}

// activeELR returns the members of the ELR that could lead now, in the order of the assignment.
func (d *decision) activeELR(c *partitionChange) []int32 {
	return filter(intersect(c.Replicas, c.ELR), d.active)
}

// recoveryCandidates returns the replicas that compete by the ends of their logs once none is known to be complete.
// A replica outside LastKnownELR does not compete, because it can hold a later epoch and still lack committed records.
// Nor does an unregistered broker, which would be waited for in vain.
func (d *decision) recoveryCandidates(p *image.Partition) []int32 {
	switch {
	case len(p.ISR)+len(p.ELR) > 0:
		return nil
	case len(p.Replicas) == 1:
		// The only replica counts even with a new disk, since no other copy can exist.
		return p.Replicas
	}
	registered := func(id int32) bool { return d.img.Broker(id) != nil }
	return filter(intersect(p.Replicas, p.LastKnownELR), registered)
}

// electWithPossibleLoss makes a leader of a replica that is not known to be complete. The others must now follow its
// log, whatever they hold, so none of them stays a candidate.
func (c *partitionChange) electWithPossibleLoss(id int32) {
	c.Leader = id
	c.ISR = []int32{id}
	c.ELR, c.LastKnownELR = nil, nil
	c.mayLoseData = true
}

// tryUncleanElection gives a leaderless partition to any active replica, and reports whether there was one. It prefers those
// that are likelier to hold records: members of LastKnownELR, and then those whose disk was replaced least recently.
func (d *decision) tryUncleanElection(p topicPartition) bool {
	candidates := filter(intersect(p.Replicas, p.LastKnownELR), d.active)
	if len(candidates) == 0 {
		candidates = filter(p.Replicas, d.active)
	}
	if len(candidates) == 0 {
		return false
	}

	winner := slices.MinFunc(candidates, func(a, b int32) int {
		return cmp.Compare(d.img.Broker(a).EmptiedEpoch, d.img.Broker(b).EmptiedEpoch)
	})
	d.update(p, func(c *partitionChange) { c.electWithPossibleLoss(winner) })
	return true
}

// tryPreferredElection makes the first replica the leader, unless it is out of sync or sicker than the present one.
// It reports whether the first replica now leads.
func (d *decision) tryPreferredElection(p topicPartition) bool {
	preferred := p.Replicas[0]
	if !slices.Contains(p.ISR, preferred) || d.sickness(preferred) > d.sickness(p.Leader) {
		return false
	}
	d.update(p, func(c *partitionChange) { c.Leader = preferred })
	return true
}
