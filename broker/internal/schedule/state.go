package schedule

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// minSweep spares a small index frequent sweeps.
const minSweep = 1024

// state is what a partition's committed log says. It changes only by apply, and
// comes out the same from any start up to its floor.
type state struct {
	index
	usage  usage
	runs   runs
	outbox outbox
	// lastOrder is the newest order record. It applies to what begins at the next offset, and to nothing else.
	lastOrder run

	rebase        rebase
	latestStampMs int64 // the latest time that a deliver-after counts from

	next     int64             // the first offset not applied
	open     map[int64][]int64 // the offsets of undecided entries, by producer
	delivery delivery
	pending  int
	inOpen   int // undecided entries
	unswept  int // entries finished since the last sweep
	// pinned counts the finished entries that the last sweep kept, because they follow the undecided one at pinnedBy.
	pinned   int
	pinnedBy int64
	oldest   int32 // no entry below it is unfinished
}

// delivery is the last firing, with those of its records that were still pending.
type delivery struct {
	number, producerID int64
	target             [16]byte
	entries            []entry
	floor              int64 // a replay from here finds them all
}

func newState(start int64) *state {
	return &state{next: start, open: map[int64][]int64{}}
}

// apply takes in the next committed batch. The state is of no use after an error.
func (s *state) apply(b batch.Batch) (err error) {
	switch {
	case !b.Control():
		s.usage.extend(b, false)
		err = s.eachRecord(b, func(r batch.Record, e entry) error { s.applyRecord(b, r, e); return nil })
	case b.ProducerID() < 0:
		err = s.eachRecord(b, func(r batch.Record, e entry) error { return s.applyControl(b, r, e) })
	default:
		s.usage.extend(b, false)
		s.usage.add(b.Size(), false)
		if commit, _, err := b.Marker(); err == nil { // compaction may have emptied it
			s.endTransaction(b.ProducerID(), commit, b.BaseOffset())
		}
	}
	s.next = b.LastOffset() + 1
	if s.unswept > max(minSweep, int(s.n)/8) {
		s.forgetFinished()
	}
	return err
}

func (s *state) forgetFinished() {
	s.sweep()
	s.runs = s.runs.of(&s.index)
	s.unswept, s.oldest = 0, 0
	s.pinned = int(s.n) - s.pending - s.inOpen
	s.pinnedBy = s.next
	for _, offsets := range s.open {
		s.pinnedBy = min(s.pinnedBy, offsets[0])
	}
}

// eachRecord gives f the records not applied yet, with entries that locate them.
func (s *state) eachRecord(b batch.Batch, f func(batch.Record, entry) error) error {
	position := batch.HeaderSize
	return b.EachEncoded(func(r batch.Record, encoded []byte) error {
		e := entry{offset: r.Offset, size: uint32(len(encoded)), rank: uint32(r.Offset), checksum: checksum(encoded)}
		if b.Codec() == batch.None {
			e.position = uint32(position)
		}
		if position += len(encoded); r.Offset < s.next {
			return nil
		}
		return f(r, e)
	})
}

func (s *state) applyRecord(b batch.Batch, r batch.Record, e entry) {
	req, err := requestOf(r, r.Timestamp)
	if err != nil { // it was written before the topic became a schedule
		s.usage.add(int(e.size), false)
		return
	}
	e.id = hashID(req.id)
	if req.cancel {
		e.flags = cancels
	}
	s.setDue(&e, req.dueMs, req.waitMs)
	in := s.runFrom(b.BaseOffset())
	if in.order != (order{}) {
		s.outbox.end = b.LastOffset() + 1
	}
	if i := s.admit(e, in); b.Transactional() {
		s.open[b.ProducerID()] = append(s.open[b.ProducerID()], e.offset)
		s.inOpen++
	} else {
		s.announce(e.id, in, b.BaseOffset())
		s.commit(i)
	}
}

// runFrom returns the run of the batch or the copy that begins at offset.
func (s *state) runFrom(offset int64) run {
	if s.lastOrder.order != (order{}) && s.lastOrder.offset == offset-1 {
		return s.lastOrder
	}
	return run{offset: offset}
}

// announce queues the notice of a client's record that takes effect.
func (s *state) announce(id idHash, in run, decidedAt int64) {
	if id != (idHash{}) && in.order != (order{}) {
		s.outbox.add(id, in, decidedAt)
	}
}

func (s *state) applyControl(b batch.Batch, r batch.Record, e entry) error {
	kind, err := controlType(r.Key)
	s.usage.extend(b, kind == copyType || kind == orderType && b.Count() > 1)
	switch kind {
	case firingType:
		f, err := decodeFiring(r.Value)
		s.usage.add(b.Size(), false)
		s.fire(f, r.Offset)
		return err
	case copyType:
		c, err := decodeCopy(r)
		if original := s.pendingAt(c.from); original != nil {
			s.finish(original)
		}
		req, _ := requestOf(c.Record, 0) // only the ID and the wait are wanted
		e.rank, e.id, e.flags = c.rank, hashID(req.id), copied
		s.setDue(&e, c.dueMs, req.waitMs)
		s.commit(s.admit(e, s.runFrom(r.Offset)))
		return err
	case orderType:
		o, err := decodeValue(r.Value, readOrder)
		s.lastOrder = run{r.Offset, o} // it counts as no waste, since a copy would need it again
		return err
	case noticesType:
		notices, err := decodeValue(r.Value, readNotices)
		s.usage.add(b.Size(), false)
		s.supersede(notices)
		return err
	case sentType:
		sent, err := decodeValue(r.Value, (*kbin.Reader).Int64)
		s.usage.add(b.Size(), false)
		s.outbox.trim(sent)
		s.outbox.recorded = sent
		return err
	}
	return err
}

// fire leaves out a record that was cancelled or replaced while the firing was being written.
func (s *state) fire(f firing, offset int64) {
	s.delivery = delivery{number: offset, producerID: f.producerID, target: f.target, floor: offset}
	for _, at := range f.offsets {
		if e := s.pendingAt(at); e != nil {
			s.delivery.entries = append(s.delivery.entries, *e)
			s.delivery.floor = min(s.delivery.floor, s.runs.replayFrom(at))
			s.finish(e)
		}
	}
}

func (s *state) endTransaction(producerID int64, commit bool, marker int64) {
	for _, offset := range s.open[producerID] {
		if offset == s.pinnedBy {
			s.unswept += s.pinned
			s.pinned = 0
		}
		if i := s.search(offset); commit {
			s.announce(s.at(i).id, s.runs.at(offset), marker)
			s.commit(i)
		} else {
			s.at(i).id = idHash{}
			s.finish(s.at(i))
		}
	}
	s.inOpen -= len(s.open[producerID])
	delete(s.open, producerID)
}

func (s *state) admit(e entry, in run) int32 {
	s.runs.extend(in)
	e.flags |= undecided
	s.usage.add(int(e.size), true)
	return s.add(e)
}

// commit lets an entry take effect. Of two with one ID the later in the log
// wins, whichever committed first.
func (s *state) commit(i int32) {
	e := s.at(i)
	if replaced := s.claimID(i); replaced != nil {
		s.finish(replaced)
	}
	if e.is(cancels) {
		s.finish(e)
	} else if e.is(undecided) {
		e.flags = e.flags&^undecided | pending
		s.pending++
		s.enqueue(i)
	}
}

func (s *state) finish(e *entry) {
	if e.is(pending) {
		s.pending--
	}
	if e.is(pending | undecided) {
		e.flags &^= pending | undecided
		s.usage.release(e)
		s.unswept++
	}
}

// leftPending bounds all that is not delivered yet, and gives overdue records the time from nowMs.
func (s *state) leftPending(nowMs int64) storage.Pending {
	left := storage.Pending{End: s.next, LastDueMs: nowMs}
	for i := range s.n {
		if e := s.at(i); e.is(pending | undecided) {
			left.LastDueMs = max(left.LastDueMs, e.dueMs())
		}
	}
	return left
}

// floor returns the first offset that is still needed.
func (s *state) floor() int64 {
	for s.oldest < s.n && !s.at(s.oldest).is(pending|undecided) {
		s.oldest++
	}
	floor := s.runFrom(s.next).offset // an order may be committed ahead of its batch
	if s.oldest < s.n {
		floor = s.runs.replayFrom(s.at(s.oldest).offset)
	}
	if len(s.delivery.entries) > 0 {
		floor = min(floor, s.delivery.floor)
	}
	for i := range s.outbox.queue {
		floor = min(floor, s.outbox.queue[i].from)
	}
	return floor
}

const (
	maxDeliveryRecords = 2000
	maxDeliveryBytes   = 1 << 20
	// recordGrowth is the most that a record's lengths and offset can grow in another batch.
	recordGrowth = 4
)

// due returns the offsets of the next delivery's records. The first need not fit maxBytes.
// Unless withIDs is set, they stop before the first with an ID.
func (s *state) due(nowMs int64, maxBytes int, withIDs bool) (offsets []int64) {
	room := min(maxBytes, maxDeliveryBytes) - batch.HeaderSize
	for e := range s.inOrder {
		room -= int(e.size) + recordGrowth
		if e.dueMs() > nowMs || len(offsets) == maxDeliveryRecords || room < 0 && len(offsets) > 0 {
			break
		}
		if e.id != (idHash{}) && !withIDs {
			break
		}
		offsets = append(offsets, e.offset)
	}
	return offsets
}
