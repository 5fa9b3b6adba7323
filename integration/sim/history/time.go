package history

import (
	"slices"
	"time"
)

// end is a leader's answer to ListOffsets(latest).
type end struct {
	Partition
	offset      int64
	leaderEpoch int32
}

// ReportedEnd records an answer to ListOffsets(latest). Each must be asked for
// after the one before it on that partition was recorded.
func (h *History) ReportedEnd(p Partition, offset int64, leaderEpoch int32) {
	h.record(func() { h.ends = append(h.ends, end{p, offset, leaderEpoch}) })
}

// checkEnds demands that a partition's end never goes back, not even just after an election (KIP-207). Only a former leader that has
// yet to learn of its successor may report a lower one.
func (c *checker) checkEnds() {
	highest := map[Partition]end{}
	for _, e := range c.ends {
		switch before := highest[e.Partition]; {
		case e.offset >= before.offset:
			highest[e.Partition] = e
		case e.leaderEpoch >= before.leaderEpoch:
			c.report(EndWentBack, "%v ended at %d in epoch %d, and then at %d in epoch %d",
				e.Partition, before.offset, before.leaderEpoch, e.offset, e.leaderEpoch)
		}
	}
}

// checkDelay demands that no consumer got a record before delivery.delay.ms had passed. It goes by the broker's own timestamps, so it
// first checks that those neither precede the write nor fall.
func (c *checker) checkDelay(log Log) {
	if log.Delay == 0 {
		return
	}
	for _, replica := range log.Replicas {
		for i, r := range replica.All {
			if w := c.byID[r.ID]; w != nil && r.TimestampMs < w.sentAt.UnixMilli() {
				c.report(Early, "%s is stamped %d, but was sent at %d", r.ID, r.TimestampMs, w.sentAt.UnixMilli())
			}
			if i > 0 && r.TimestampMs < replica.All[i-1].TimestampMs {
				c.report(Reordered, "the stamps of %v fall at offset %d on node %d", log.Partition, r.Offset, replica.Node)
			}
		}
	}

	for _, consumer := range c.consumers {
		for _, r := range consumer.reads[log.Partition] {
			c.checkDue(consumer.name, log, r)
		}
	}
}

func (c *checker) checkDue(reader string, log Log, r read) {
	if early := time.UnixMilli(r.TimestampMs).Add(log.Delay).Sub(r.time); log.Delay > 0 && early > 0 {
		c.report(Early, "%s got offset %d of %v %v early", reader, r.Offset, log.Partition, early)
	}
}

func (w *Write) scheduled() bool { return !w.Due.IsZero() }

// checkFired judges a read of a scheduled record from its target.
func (c *checker) checkFired(reader string, w *Write, r read) {
	next, due := w.supersededBy, w.dueOf(r.Record)
	stillOpen := w.Txn != nil && r.tick < w.Txn.commitSentAt
	supersededInTime := next != nil && next.outcome == succeeded && next.ackedAt.Before(due)
	switch {
	case r.time.Before(due):
		c.report(Early, "%s got %s %v early", reader, w.ID, due.Sub(r.time))
	case w.Txn.aborted() || stillOpen:
		c.report(AbortedRead, "%s got %s, which %s had not committed", reader, w.ID, w.Txn.name)
	case supersededInTime:
		c.report(Revived, "%s got %s, which %s superseded %v before it was due", reader, w.ID, next.ID, due.Sub(next.ackedAt))
	default:
		c.tookEffect[w.Txn] = true
	}
}

// mustFire reports whether w is a scheduled record that has to reach its target. One that was superseded may or may not.
func (w *Write) mustFire(txnTookEffect bool) bool {
	stored := w.scheduled() && w.outcome == succeeded
	stands := !w.Cancels && w.supersededBy == nil
	committed := w.Txn == nil || w.Txn.outcome == succeeded || txnTookEffect
	return stored && stands && committed
}

// checkSchedules demands that every replica of a target holds each scheduled record that must fire.
func (c *checker) checkSchedules(log Log) {
	for _, w := range c.writes {
		if w.Partition != log.Partition || !w.mustFire(c.tookEffect[w.Txn]) {
			continue
		}
		for _, replica := range log.Replicas {
			if !slices.ContainsFunc(replica.Committed, func(r Record) bool { return r.ID == w.ID }) {
				c.report(Lost, "node %d lacks the scheduled %s in %v", replica.Node, w.ID, w.Partition)
			}
		}
	}
}
