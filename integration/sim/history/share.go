package history

// Queue is a share group on some partitions, which it reads from their starts.
type Queue struct {
	name       string
	committed  bool // Its share.isolation.level is read_committed.
	partitions []Partition
	deliveries []*Delivery
	// deliveryLimit is 0 unless the group has a dead-letter topic.
	deliveryLimit int
}

// ShareFetch is a request for records.
type ShareFetch struct {
	sent        int   // It is a tick of History.clock.
	leaderEpoch int32 // The broker had reached at least this epoch.
}

// Delivery is one record handed to a member of a share group.
type Delivery struct {
	Partition
	read
	fetch       ShareFetch
	finishing   bool  // An acceptance or a rejection has been sent.
	rejecting   bool  // It is a rejection.
	finished    int   // It is the tick at which that succeeded, or 0.
	leaderEpoch int32 // The leader that stored it had at most this epoch.
}

// NewQueue adds a share group. By the end it must have finished every record of the partitions.
func (h *History) NewQueue(name string, committed bool, partitions ...Partition) *Queue {
	q := &Queue{name: name, committed: committed, partitions: partitions}
	h.record(func() { h.queues = append(h.queues, q) })
	return q
}

// SendShareFetch records a fetch from a broker that has been seen to lead in an epoch.
func (h *History) SendShareFetch(leaderEpoch int32) (f ShareFetch) {
	h.record(func() { f = ShareFetch{h.clock, leaderEpoch} })
	return f
}

// Delivered records that a member got a record. The fetch is zero for a client that hides it.
func (h *History) Delivered(q *Queue, f ShareFetch, p Partition, r Record) (d *Delivery) {
	h.record(func() {
		d = &Delivery{Partition: p, read: h.readNow(r), fetch: f}
		q.deliveries = append(q.deliveries, d)
	})
	return d
}

// Finishing records that a record is about to be accepted.
func (h *History) Finishing(d *Delivery) { h.record(func() { d.finishing = true }) }

// Rejecting is Finishing for a rejection.
func (h *History) Rejecting(d *Delivery) { h.record(func() { d.finishing, d.rejecting = true, true }) }

// Finished records that this succeeded, on a broker that was seen in an epoch afterwards.
func (h *History) Finished(d *Delivery, leaderEpoch int32) {
	h.record(func() { d.finished, d.leaderEpoch = h.clock, leaderEpoch })
}

// checkDeliveries demands that a record is not delivered again once it is finished. Only a former leader that has yet to learn of its
// successor may do that.
func (c *checker) checkDeliveries(q *Queue) {
	finished := map[position][]*Delivery{}
	for _, d := range q.deliveries {
		c.checkReadSequence(q.name, d.Partition, q.committed, []read{d.read})
		at := position{d.Partition, d.Offset}
		for _, before := range finished[at] {
			if before.finished < d.fetch.sent && before.leaderEpoch <= d.fetch.leaderEpoch {
				c.report(Redelivered, "%s finished offset %d of %v in epoch %d, and got it again in epoch %d",
					q.name, d.Offset, d.Partition, before.leaderEpoch, d.fetch.leaderEpoch)
			}
		}
		if d.finished != 0 {
			finished[at] = append(finished[at], d)
		}
	}
}

// checkDrained demands that a member tried to accept every record, or that it has a dead letter. In a group without a dead-letter
// topic a rejection will do, and no record may have reached the delivery limit.
func (c *checker) checkDrained(q *Queue, log Log, hasLetter map[int64]bool) {
	done := map[int64]bool{}
	for _, d := range q.deliveries {
		if d.Partition == log.Partition {
			c.checkDue(q.name, log, d.read)
			needsLetter := d.rejecting && q.deliveryLimit > 0
			done[d.Offset] = done[d.Offset] || d.finishing && !needsLetter
		}
	}
	for _, r := range commonRecords(log, q.committed) {
		if !done[r.Offset] && !hasLetter[r.Offset] {
			c.report(Skipped, "no member of %s finished offset %d of %v, and it has no dead letter", q.name, r.Offset, log.Partition)
		}
	}
}
