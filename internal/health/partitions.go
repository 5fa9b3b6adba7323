package health

import "slices"

// Partition is what the judgement needs of a partition's metadata.
type Partition struct {
	Leader                int32 // negative if there is none
	Replicas, ISR, Adding []int32
	MinISR                int // 0 if it is not known
}

// Offline reports whether the partition has no leader.
func (p Partition) Offline() bool { return p.Leader < 0 }

// UnderReplicated reports whether one of the partition's replicas is out of sync. A replica that a reassignment is still
// adding does not count, so a planned move raises no alert.
func (p Partition) UnderReplicated() bool { return p.inSync() < len(p.Replicas)-len(p.Adding) }

// SingleCopy reports whether one disk holds all of the partition by its assignment, and not because of an outage.
func (p Partition) SingleCopy() bool { return len(p.Replicas)-len(p.Adding) == 1 && len(p.ISR) <= 1 }

// inSync counts the ISR without the replicas that are being added, as the brokers do when they compare it with MinISR.
func (p Partition) inSync() int {
	n := len(p.ISR)
	for _, id := range p.Adding {
		if slices.Contains(p.ISR, id) {
			n--
		}
	}
	return n
}

// Counts tallies partitions by their state. One that is offline counts in no other state but SingleCopy.
type Counts struct{ Partitions, Offline, UnderReplicated, UnderMinISR, SingleCopy int }

// Add counts a partition.
func (c *Counts) Add(p Partition) {
	c.Partitions++
	if p.SingleCopy() {
		c.SingleCopy++
	}
	if p.Offline() {
		c.Offline++
		return
	}
	if p.UnderReplicated() {
		c.UnderReplicated++
	}
	if p.inSync() < p.MinISR {
		c.UnderMinISR++
	}
}
