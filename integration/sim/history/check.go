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

// What Check can find.
const (
	Lost           Kind = "lost"            // promised, missing, and later records are there
	Unseen         Kind = "unseen"          // promised, and the log ends before it
	Duplicate      Kind = "duplicate"       // one write at two offsets
	OffsetConflict Kind = "offset conflict" // two writes at one offset
	Reordered      Kind = "reordered"       // a step back within a producer, consumer or log
	Skipped        Kind = "skipped"         // a consumer passed over a record
	Phantom        Kind = "phantom"         // read, and never written there
	AbortedRead    Kind = "aborted read"    // refused, aborted or not yet committed, and read
	Torn           Kind = "torn transaction"
	Revived        Kind = "revived key"
	ReplicasDiffer Kind = "replicas differ"
	OffsetWentBack Kind = "committed offset went back"
	NotExactlyOnce Kind = "not exactly once"
	EndWentBack    Kind = "log end went back"
	Overrun        Kind = "overrun"     // load alone cost a healthy replica its place in the ISR
	Stalled        Kind = "stalled"     // one sick broker held up the cluster, or did not come back
	Early          Kind = "early"       // shown before it was due
	Redelivered    Kind = "redelivered" // to a share group that had finished it
	Stale          Kind = "stale"       // a live broker answered without an acknowledged change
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
	Delay     time.Duration // the least delivery.delay.ms that it has had
	// Internal logs are written by the broker, or are schedules: only their replicas are compared.
	Internal bool
	Replicas []Replica
}

// Replica is what one broker serves below the high watermark.
type Replica struct {
	Node      int32
	Batches   []Batch
	All       []Record // with read_uncommitted
	Committed []Record // with read_committed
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

type checker struct {
	*History
	findings map[Finding]bool
	idAt     map[position]string
	offsetOf map[string]int64
	shown    map[position]Record // to any consumer
	took     map[*Txn]bool       // some of it was shown as committed
}

// Check returns every violation, sorted. Logs must cover all that was written.
func (h *History) Check(logs []Log) []Finding {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := &checker{
		History: h, findings: map[Finding]bool{}, idAt: map[position]string{}, offsetOf: map[string]int64{},
		shown: map[position]Record{}, took: map[*Txn]bool{},
	}
	c.checkAcks()
	c.checkReads(logs)
	for _, q := range h.queues {
		c.checkDeliveries(q)
	}
	c.checkOffsetFetches()
	c.checkEnds()
	c.checkChanges()
	for _, log := range logs {
		c.compareReplicas(log)
		if !log.Internal {
			c.checkKept(log)
			c.checkSkips(log)
			c.checkDelay(log)
			c.checkSchedules(log)
		}
		for _, q := range h.queues {
			if slices.Contains(q.partitions, log.Partition) {
				c.checkDrained(q, log)
			}
		}
	}
	for _, w := range h.writes {
		if w.outcome == succeeded && !slices.ContainsFunc(logs, func(l Log) bool { return l.Partition == w.Partition && len(l.Replicas) > 0 }) {
			c.find(Unseen, "%v has acknowledged writes and no replica", w.Partition)
		}
	}
	c.checkProcessed(logs)
	return slices.SortedFunc(maps.Keys(c.findings), func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Detail, b.Detail))
	})
}

func (c *checker) find(kind Kind, format string, args ...any) {
	c.findings[Finding{kind, fmt.Sprintf(format, args...)}] = true
}

// place notes a claim, by an acknowledgement or a read, that a write is at an offset.
func (c *checker) place(w *Write, offset int64) {
	at := position{w.Partition, offset}
	if other, ok := c.idAt[at]; !ok {
		c.idAt[at] = w.ID
	} else if other != w.ID {
		c.find(OffsetConflict, "%v offset %d holds %s and %s", w.Partition, offset, other, w.ID)
	}
	if other, ok := c.offsetOf[w.ID]; !ok {
		c.offsetOf[w.ID] = offset
	} else if other != offset && !w.Weak {
		c.find(Duplicate, "%s is at offsets %d and %d of %v", w.ID, other, offset, w.Partition)
	}
}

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
		c.place(w, w.offset)
		s := stream{w.Producer, w.Partition}
		if before := last[s]; before != nil && before.offset > w.offset {
			c.find(Reordered, "%s was sent before %s, but they are at offsets %d and %d of %v", before.ID, w.ID, before.offset, w.offset, w.Partition)
		}
		last[s] = w
	}
}

func (c *checker) checkReads(logs []Log) {
	for _, consumer := range c.consumers {
		for p, reads := range consumer.reads {
			c.checkRun(consumer.name, p, consumer.committed, reads)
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
		for _, r := range log.Replicas {
			if reader := fmt.Sprintf("the reader of node %d", r.Node); !log.Internal {
				c.checkRun(reader, log.Partition, false, afterAll(r.All))
				c.checkRun(reader, log.Partition, true, afterAll(r.Committed))
			}
		}
	}
}

// checkRun judges what one reader got from one partition, in order.
func (c *checker) checkRun(reader string, p Partition, committed bool, reads []read) {
	for i, r := range reads {
		if i > 0 && r.Offset <= reads[i-1].Offset {
			c.find(Reordered, "%s got offset %d of %v after %d", reader, r.Offset, p, reads[i-1].Offset)
		}
		w := c.byID[r.ID]
		if w == nil || w.Partition != p || w.Key != r.Key || w.Tombstone != r.Tombstone || w.Cancels {
			c.find(Phantom, "%s got %+v from %v", reader, r.Record, p)
			continue
		}
		c.place(w, r.Offset)
		at := position{p, r.Offset}
		c.shown[at] = r.Record
		switch {
		case w.outcome == refused:
			c.find(AbortedRead, "%s got %s, which was refused, at offset %d of %v", reader, w.ID, r.Offset, p)
		case w.scheduled():
			c.checkFired(reader, w, r)
		case committed && w.Txn.aborted():
			c.find(AbortedRead, "%s got %s of the aborted %s at offset %d of %v", reader, w.ID, w.Txn.name, r.Offset, p)
		case committed && w.Txn != nil && r.at < w.Txn.asked:
			c.find(AbortedRead, "%s got %s at offset %d of %v before %s was committed", reader, w.ID, r.Offset, p, w.Txn.name)
		case committed:
			c.took[w.Txn] = true
		}
	}
}

// checkSkips needs no care for compaction: a record that is there at the end
// was there when the consumer passed.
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
				c.find(Skipped, "%s never got offset %d of %v", consumer.name, r.Offset, log.Partition)
			}
		}
	}
}

// commonRecords is what every replica holds: each compacts in its own time.
func commonRecords(log Log, committed bool) (common []Record) {
	copies := map[Record]int{}
	for _, replica := range log.Replicas {
		records := replica.All
		if committed {
			records = replica.Committed
		}
		for _, r := range records {
			if copies[r]++; copies[r] == len(log.Replicas) {
				common = append(common, r)
			}
		}
	}
	return common
}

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
			c.find(NotExactlyOnce, "input %s has the outputs %v", id, outputs[id])
		}
		delete(outputs, id)
	}
	for id, made := range outputs {
		c.find(NotExactlyOnce, "%v came from %s, which is no committed input", made, id)
	}
}
