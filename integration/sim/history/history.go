package history

import (
	"fmt"
	"sync"
	"time"
)

// Partition names a partition.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Record is a record as read.
type Record struct {
	Offset      int64
	ID, Key     string
	Tombstone   bool
	TimestampMs int64
	Letter      Letter // It is zero unless the record is a dead letter.
	ForMs       int64  // It is the time that a delivery of a repeating timer is for, and otherwise 0.
}

// Write is a record as sent.
type Write struct {
	// Producer names a client that keeps its writes to a partition in order.
	Producer  string
	Partition Partition
	ID, Key   string
	Tombstone bool
	// Weak is for acks=0 and 1: the write may be lost, repeated or reordered.
	// Once a consumer has seen it, it must stay.
	Weak bool
	Txn  *Txn
	// Source is the ID of the input that a processor made this record from.
	Source string
	// Due is set on a record for a schedule. Partition is then its target, and
	// the offset of its acknowledgement means nothing.
	Due time.Time
	// Every is set on a repeating timer, whose first time is Due. With ByCalendar, that is the first multiple after its append.
	Every      time.Duration
	ByCalendar bool
	// Cancels marks a record for a schedule that is never to be delivered itself.
	Cancels bool
	// Supersedes is the same producer's last record with this ScheduleID.
	Supersedes *Write
	ScheduleID string

	outcome         outcome
	offset          int64 // It is set by the acknowledgement.
	sentAt, ackedAt time.Time
	supersededBy    *Write
	repeatsAfter    time.Time // It is set by ExpectRepeat.
}

// outcome is what the client has been told. It stays inDoubt after a timeout, a lost connection or an error that promises nothing.
type outcome int8

const (
	inDoubt outcome = iota
	succeeded
	refused
)

// Txn is a transaction. It counts as aborted unless a commit was asked for.
type Txn struct {
	name    string
	outcome outcome
	// These are ticks of History.clock, and 0 for what has not happened.
	commitSentAt, committedAt int
}

// aborted reports whether the transaction is known not to have committed. It is false for nil, a write outside any transaction.
func (t *Txn) aborted() bool { return t != nil && (t.commitSentAt == 0 || t.outcome == refused) }

// Consumer is one reader that never seeks.
type Consumer struct {
	name      string
	committed bool // It reads with read_committed.
	reads     map[Partition][]read
}

// read is a record and when a reader got it.
type read struct {
	Record
	tick int // It is the value of History.clock.
	time time.Time
}

func (h *History) readNow(r Record) read { return read{r, h.clock, time.Now()} }

// History is everything that the clients of one cluster did.
type History struct {
	mu        sync.Mutex
	clock     int // It ticks at every event, so it is above 0 for each.
	writes    []*Write
	byID      map[string]*Write
	txns      []*Txn
	consumers []*Consumer
	queues    []*Queue
	changes   []*Change
	commits   []*Commit
	fetches   []*OffsetFetch
	inputs    map[string]bool // Each record of these topics must be processed exactly once.
	ends      []end
	trimmed   map[Partition]int64 // Records below these offsets may have been deleted on purpose.
}

// New returns an empty history.
func New() *History {
	return &History{byID: map[string]*Write{}, inputs: map[string]bool{}, trimmed: map[Partition]int64{}}
}

// record runs f as one event, under the lock and at a new tick.
func (h *History) record(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	f()
}

// Send records a write before it leaves the client. It stays in doubt until
// Ack or Refuse. An empty ID is filled in.
func (h *History) Send(w Write) *Write {
	h.record(func() {
		if w.ID == "" {
			w.ID = fmt.Sprintf("%s/%d", w.Producer, len(h.writes))
		}
		if h.byID[w.ID] != nil {
			panic("history: two writes have the ID " + w.ID)
		}
		w.sentAt = time.Now()
		if w.Supersedes != nil {
			w.Supersedes.supersededBy = &w
		}
		h.writes = append(h.writes, &w)
		h.byID[w.ID] = &w
	})
	return &w
}

// Ack records that the broker acknowledged a write at an offset.
func (h *History) Ack(w *Write, offset int64) {
	h.record(func() { w.outcome, w.offset, w.ackedAt = succeeded, offset, time.Now() })
}

// Refuse records an error that promises that nothing was written.
func (h *History) Refuse(w *Write) { h.record(func() { w.outcome = refused }) }

// Begin records a new transaction.
func (h *History) Begin(producer string) *Txn {
	t := &Txn{}
	h.record(func() {
		t.name = fmt.Sprintf("%s/txn%d", producer, len(h.txns))
		h.txns = append(h.txns, t)
	})
	return t
}

// Committing records that a commit is about to be asked for.
func (h *History) Committing(t *Txn) { h.record(func() { t.commitSentAt = h.clock }) }

// Committed records that the broker confirmed the commit.
func (h *History) Committed(t *Txn) {
	h.record(func() { t.outcome, t.committedAt = succeeded, h.clock })
}

// Aborted records an answer which promises that the transaction did not commit.
func (h *History) Aborted(t *Txn) { h.record(func() { t.outcome = refused }) }

// NewConsumer adds a reader; committed means read_committed.
func (h *History) NewConsumer(name string, committed bool) *Consumer {
	c := &Consumer{name: name, committed: committed, reads: map[Partition][]read{}}
	h.record(func() { h.consumers = append(h.consumers, c) })
	return c
}

// Read records that a consumer was shown a record.
func (h *History) Read(c *Consumer, p Partition, r Record) {
	h.record(func() { c.reads[p] = append(c.reads[p], h.readNow(r)) })
}

// Trimming records that the records below offset are about to be deleted.
func (h *History) Trimming(p Partition, offset int64) {
	h.record(func() { h.trimmed[p] = max(h.trimmed[p], offset) })
}

// Trimmed returns the offset below which p's records may be gone.
func (h *History) Trimmed(p Partition) (offset int64) {
	h.record(func() { offset = h.trimmed[p] })
	return offset
}

// ExpectProcessed demands one committed output for each committed record of a topic.
func (h *History) ExpectProcessed(topic string) { h.record(func() { h.inputs[topic] = true }) }

// Stats says how much happened, so that a test can tell that its load ran.
type Stats struct{ Acked, Reads, Committed, Aborted, Commits, Fetches, Finished int }

// Stats counts the operations that have completed.
func (h *History) Stats() (s Stats) {
	h.record(func() {
		s.Acked = count(h.writes, func(w *Write) bool { return w.outcome == succeeded })
		s.Committed = count(h.txns, func(t *Txn) bool { return t.outcome == succeeded })
		s.Aborted = count(h.txns, func(t *Txn) bool { return t.outcome == refused })
		s.Commits = count(h.commits, func(c *Commit) bool { return c.answeredAt != 0 })
		s.Fetches = count(h.fetches, func(f *OffsetFetch) bool { return f.answeredAt != 0 })
		for _, q := range h.queues {
			s.Finished += count(q.deliveries, func(d *Delivery) bool { return d.finished != 0 })
		}

		for _, c := range h.consumers {
			for _, reads := range c.reads {
				s.Reads += len(reads)
			}
		}
	})
	return s
}

func count[T any](list []T, f func(T) bool) (n int) {
	for _, item := range list {
		if f(item) {
			n++
		}
	}
	return n
}
