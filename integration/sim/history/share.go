package history

// Queue is a share group on some partitions, which it reads from their starts.
type Queue struct {
	name       string
	committed  bool // share.isolation.level is read_committed
	partitions []Partition
	deliveries []*Delivery
}

// ShareFetch is a request for records.
type ShareFetch struct {
	sent        int
	leaderEpoch int32 // the broker had reached at least this one
}

// Delivery is one record handed to a member of a share group.
type Delivery struct {
	Partition
	read
	fetch       ShareFetch
	finishing   bool  // an acceptance or a rejection was sent
	finished    int   // when it succeeded
	leaderEpoch int32 // that stored it, at most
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

// Finishing records that a record is about to be accepted or rejected.
func (h *History) Finishing(d *Delivery) { h.record(func() { d.finishing = true }) }

// Finished records that this succeeded, on a broker that was seen in an epoch afterwards.
func (h *History) Finished(d *Delivery, leaderEpoch int32) {
	h.record(func() { d.finished, d.leaderEpoch = h.clock, leaderEpoch })
}

// checkDeliveries excuses a finished record's return only from a leader that has yet to learn of its successor.
func (c *checker) checkDeliveries(q *Queue) {
	finished := map[position][]*Delivery{}
	for _, d := range q.deliveries {
		c.checkRun(q.name, d.Partition, q.committed, []read{d.read})
		at := position{d.Partition, d.Offset}
		for _, before := range finished[at] {
			if before.finished < d.fetch.sent && before.leaderEpoch <= d.fetch.leaderEpoch {
				c.find(Redelivered, "%s finished offset %d of %v in epoch %d, and got it again in epoch %d",
					q.name, d.Offset, d.Partition, before.leaderEpoch, d.fetch.leaderEpoch)
			}
		}
		if d.finished != 0 {
			finished[at] = append(finished[at], d)
		}
	}
}

// checkDrained assumes that no record has reached the delivery limit.
func (c *checker) checkDrained(q *Queue, log Log) {
	done := map[int64]bool{}
	for _, d := range q.deliveries {
		if d.Partition == log.Partition {
			c.checkDue(q.name, log, d.read)
			done[d.Offset] = done[d.Offset] || d.finishing
		}
	}
	for _, r := range commonRecords(log, q.committed) {
		if !done[r.Offset] {
			c.find(Skipped, "no member of %s finished offset %d of %v", q.name, r.Offset, log.Partition)
		}
	}
}
