package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Kind is a class of violation.
type Kind string

// These are the violations that Check can find. The simulator's own checks report Overrun and Stalled.
const (
	Lost           Kind = "lost"            // A record that must stay is missing, and later records are there.
	Unseen         Kind = "unseen"          // A record that must stay is missing, and the log ends before it.
	Duplicate      Kind = "duplicate"       // One write is at two offsets, or one record has two dead letters.
	OffsetConflict Kind = "offset conflict" // Two writes are at one offset.
	Reordered      Kind = "reordered"       // A producer's writes, a consumer's reads or a log's timestamps step back.
	Skipped        Kind = "skipped"         // A consumer passed over a record.
	Phantom        Kind = "phantom"         // Something was read that was never written there.
	AbortedRead    Kind = "aborted read"    // Something was read that was refused, aborted or not yet committed.

	Torn           Kind = "torn transaction"           // Only a part of a transaction took effect.
	Revived        Kind = "revived key"                // A deleted key is back, or a superseded timer fired.
	ReplicasDiffer Kind = "replicas differ"            // Two replicas disagree below the high watermark.
	OffsetWentBack Kind = "committed offset went back" // A group answered with an offset that a later commit had replaced.
	NotExactlyOnce Kind = "not exactly once"           // A processor made no output of an input, or several.
	EndWentBack    Kind = "log end went back"          // A leader reported a lower end than it or an earlier one had.

	Overrun     Kind = "overrun"     // Load alone cost a healthy replica its place in the ISR.
	Stalled     Kind = "stalled"     // One sick broker held up the cluster, or did not come back.
	Early       Kind = "early"       // A record was shown before it was due.
	CaughtUp    Kind = "caught up"   // A repeating timer fired for each of the times that it had missed.
	Redelivered Kind = "redelivered" // A share group got a record that it had finished.
	Stale       Kind = "stale"       // A live broker answered without an acknowledged change.
)

// Finding is one violation.
type Finding struct {
	Kind   Kind
	Detail string
}

func (f Finding) String() string { return string(f.Kind) + ": " + f.Detail }

// Log is a partition after healing, read from each replica.
type Log struct {
	Partition Partition
	Compacted bool
	Delay     time.Duration // It is the least delivery.delay.ms that the topic has had.
	// Internal logs are written by the broker, or are schedules: only their replicas are compared.
	Internal bool
	Replicas []Replica
}

// Replica is what one broker serves below the high watermark.
type Replica struct {
	Node      int32
	Batches   []Batch
	All       []Record // These were read with read_uncommitted.
	Committed []Record // These were read with read_committed.
}

// Batch is enough of a record batch to tell two apart.
type Batch struct {
	Base, Last  int64
	LeaderEpoch int32
	CRC         uint32
	Control     bool
}

type position struct {
	Partition
	offset int64
}

// checker is one run of Check. The checks of acknowledgements and reads fill in its maps, and the checks of the logs rely on them.
type checker struct {
	*History
	findings map[Finding]bool // It is a set, since several readers may show the same violation.

	// idAt and offsetOf hold the first claim, by an acknowledgement or a read, that a write is at an offset.
	idAt     map[position]string
	offsetOf map[string]int64
	// shown holds what any reader got.
	shown map[position]Record
	// tookEffect holds the transactions of which some part was shown as committed. All of such a one must be there, even if its
	// producer never learned the outcome.
	tookEffect map[*Txn]bool
}

// Check returns every violation, sorted. Logs must cover all that was written.
func (h *History) Check(logs []Log) []Finding {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := &checker{
		History:    h,
		findings:   map[Finding]bool{},
		idAt:       map[position]string{},
		offsetOf:   map[string]int64{},
		shown:      map[position]Record{},
		tookEffect: map[*Txn]bool{},
	}

	// What the clients were told must agree with itself.
	c.checkAcks()
	c.checkReads(logs)
	for _, q := range h.queues {
		c.checkDeliveries(q)
	}
	c.checkOffsetFetches()
	c.checkEnds()
	c.checkChanges()

	// The logs must then agree with it, and with each other.
	for _, log := range logs {
		c.compareReplicas(log)
		if !log.Internal {
			c.checkKept(log)
			c.checkSkips(log)
			c.checkDelay(log)
			c.checkSchedules(log)
			c.checkRepeats(log)
		}
		for _, q := range h.queues {
			if slices.Contains(q.partitions, log.Partition) {
				c.checkDrained(q, log, c.checkLetters(q, log, logs))
			}
		}
	}
	c.checkAllLogsPresent(logs)
	c.checkProcessed(logs)

	return slices.SortedFunc(maps.Keys(c.findings), func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Detail, b.Detail))
	})
}

// checkAllLogsPresent keeps a partition that has vanished as a whole from passing every other check.
func (c *checker) checkAllLogsPresent(logs []Log) {
	for _, w := range c.writes {
		holdsWrite := func(l Log) bool { return l.Partition == w.Partition && len(l.Replicas) > 0 }
		if w.outcome == succeeded && !slices.ContainsFunc(logs, holdsWrite) {
			c.report(Unseen, "%v has acknowledged writes and no replica", w.Partition)
		}
	}
}

func (c *checker) report(kind Kind, format string, args ...any) {
	c.findings[Finding{kind, fmt.Sprintf(format, args...)}] = true
}

// noteOffset notes a claim, by an acknowledgement or a read, that a write is at an offset. All claims must agree.
func (c *checker) noteOffset(w *Write, id string, offset int64) {
	at := position{w.Partition, offset}
	if other, ok := c.idAt[at]; !ok {
		c.idAt[at] = id
	} else if other != id {
		c.report(OffsetConflict, "%v offset %d holds %s and %s", w.Partition, offset, other, id)
	}
	if other, ok := c.offsetOf[id]; !ok {
		c.offsetOf[id] = offset
	} else if other != offset && !w.Weak {
		c.report(Duplicate, "%s is at offsets %d and %d of %v", id, other, offset, w.Partition)
	}
}

// checkAcks demands that a producer's acknowledged writes to a partition have rising offsets.
func (c *checker) checkAcks() {
	type stream struct {
		producer string
		Partition
	}
	last := map[stream]*Write{}
	for _, w := range c.writes {
		if w.outcome != succeeded || w.Weak || w.scheduled() {
			continue
		}
		c.noteOffset(w, w.ID, w.offset)
		s := stream{w.Producer, w.Partition}
		if before := last[s]; before != nil && before.offset > w.offset {
			c.report(Reordered, "%s was sent before %s, but they are at offsets %d and %d of %v",
				before.ID, w.ID, before.offset, w.offset, w.Partition)
		}
		last[s] = w
	}
}

// checkReads checks what the consumers got, and treats the final content of each replica as two more readers that came after all events.
func (c *checker) checkReads(logs []Log) {
	for _, consumer := range c.consumers {
		for p, reads := range consumer.reads {
			c.checkReadSequence(consumer.name, p, consumer.committed, reads)
		}
	}
	afterAll := func(records []Record) []read {
		reads := make([]read, len(records))
		for i, r := range records {
			reads[i] = read{r, c.clock + 1, time.Now()}
		}
		return reads
	}

	for _, log := range logs {
		if log.Internal {
			continue
		}
		for _, r := range log.Replicas {
			reader := fmt.Sprintf("the reader of node %d", r.Node)
			c.checkReadSequence(reader, log.Partition, false, afterAll(r.All))
			c.checkReadSequence(reader, log.Partition, true, afterAll(r.Committed))
		}
	}
}

// checkReadSequence judges what one reader got from one partition, in order.
func (c *checker) checkReadSequence(reader string, p Partition, committed bool, reads []read) {
	for i, r := range reads {
		if i > 0 && r.Offset <= reads[i-1].Offset {
			c.report(Reordered, "%s got offset %d of %v after %d", reader, r.Offset, p, reads[i-1].Offset)
		}

		w := c.byID[r.ID]
		wasSent := w != nil && w.Partition == p && w.Key == r.Key && w.Tombstone == r.Tombstone
		if !wasSent || w.Cancels {
			c.report(Phantom, "%s got %+v from %v", reader, r.Record, p)
			continue
		}
		c.noteOffset(w, r.identity(), r.Offset)
		at := position{p, r.Offset}
		c.shown[at] = r.Record

		switch {
		case w.outcome == refused:
			c.report(AbortedRead, "%s got %s, which was refused, at offset %d of %v", reader, w.ID, r.Offset, p)
		case w.scheduled():
			c.checkFired(reader, w, r)
		case committed && w.Txn.aborted():
			c.report(AbortedRead, "%s got %s of the aborted %s at offset %d of %v", reader, w.ID, w.Txn.name, r.Offset, p)
		case committed && w.Txn != nil && r.tick < w.Txn.commitSentAt:
			c.report(AbortedRead, "%s got %s at offset %d of %v before %s was committed", reader, w.ID, r.Offset, p, w.Txn.name)
		case committed:
			c.tookEffect[w.Txn] = true
		}
	}
}

// checkSkips demands that a consumer got every record between its first and its last. Compaction needs no exception: a record that is
// there at the end was there when the consumer passed.
func (c *checker) checkSkips(log Log) {
	for _, consumer := range c.consumers {
		reads := consumer.reads[log.Partition]
		if len(reads) == 0 || len(log.Replicas) == 0 {
			continue
		}
		got := map[int64]bool{}
		for _, r := range reads {
			got[r.Offset] = true
		}
		for _, r := range commonRecords(log, consumer.committed) {
			if r.Offset > reads[0].Offset && r.Offset < reads[len(reads)-1].Offset && !got[r.Offset] {
				c.report(Skipped, "%s never got offset %d of %v", consumer.name, r.Offset, log.Partition)
			}
		}
	}
}

// commonRecords returns what every replica holds. They may differ, since each compacts in its own time.
func commonRecords(log Log, committed bool) (common []Record) {
	copies := map[Record]int{}
	for _, replica := range log.Replicas {
		records := replica.All
		if committed {
			records = replica.Committed
		}
		for _, r := range records {
			copies[r]++
			if copies[r] == len(log.Replicas) {
				common = append(common, r)
			}
		}
	}
	return common
}

// checkProcessed demands exactly one committed output for each committed input, which is what transactions promise (KIP-98).
func (c *checker) checkProcessed(logs []Log) {
	outputs := map[string][]string{}
	var inputs []string
	for _, log := range logs {
		for _, r := range commonRecords(log, true) {
			if c.inputs[log.Partition.Topic] {
				inputs = append(inputs, r.ID)
			}
			if w := c.byID[r.ID]; w != nil && w.Source != "" {
				outputs[w.Source] = append(outputs[w.Source], r.ID)
			}
		}
	}

	for _, id := range inputs {
		if len(outputs[id]) != 1 {
			c.report(NotExactlyOnce, "input %s has the outputs %v", id, outputs[id])
		}
		delete(outputs, id)
	}
	for id, made := range outputs {
		c.report(NotExactlyOnce, "%v came from %s, which is no committed input", made, id)
	}
}
