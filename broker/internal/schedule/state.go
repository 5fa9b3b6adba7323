package schedule

import (
	"github.com/klamm-mq/klamm/protocol/batch"
)

// minSweep spares a small index frequent sweeps.
const minSweep = 1024

// state is what a partition's committed log says. It changes only by apply, and
// comes out the same from any start up to its floor.
type state struct {
	index
	usage  usage
	hasher idHasher

	next     int64             // the first offset not applied
	open     map[int64][]int64 // the offsets of undecided entries, by producer
	delivery delivery
	pending  int
	unswept  int   // entries finished since the last sweep
	oldest   int32 // no entry below it is unfinished
}

// delivery is the last firing, with those of its records that were still pending.
type delivery struct {
	number, producerID int64
	target             [16]byte
	entries            []entry
}

func newState(start int64) *state {
	return &state{next: start, hasher: newIDHasher(), open: map[int64][]int64{}}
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
			s.endTransaction(b.ProducerID(), commit)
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
	s.unswept, s.oldest = 0, 0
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
	e.setDue(req.dueMs)
	if e.id = s.hasher.hash(req.id); req.cancel {
		e.flags = cancels
	}
	if i := s.admit(e); b.Transactional() {
		s.open[b.ProducerID()] = append(s.open[b.ProducerID()], e.offset)
	} else {
		s.commit(i)
	}
}

func (s *state) applyControl(b batch.Batch, r batch.Record, e entry) error {
	kind, err := controlType(r.Key)
	s.usage.extend(b, kind == copyType)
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
		req, _ := requestOf(c.Record, 0) // only the ID is wanted
		e.setDue(c.dueMs)
		e.rank, e.id, e.flags = c.rank, s.hasher.hash(req.id), copied
		s.commit(s.admit(e))
		return err
	}
	return err
}

// fire leaves out a record that was cancelled or replaced while the firing was being written.
func (s *state) fire(f firing, offset int64) {
	s.delivery = delivery{number: offset, producerID: f.producerID, target: f.target}
	for _, at := range f.offsets {
		if e := s.pendingAt(at); e != nil {
			s.delivery.entries = append(s.delivery.entries, *e)
			s.finish(e)
		}
	}
}

func (s *state) endTransaction(producerID int64, commit bool) {
	for _, offset := range s.open[producerID] {
		if i := s.search(offset); commit {
			s.commit(i)
		} else {
			s.at(i).id = idHash{}
			s.finish(s.at(i))
		}
	}
	delete(s.open, producerID)
}

func (s *state) admit(e entry) int32 {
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

// floor returns the first offset that is still needed.
func (s *state) floor() int64 {
	for s.oldest < s.n && !s.at(s.oldest).is(pending|undecided) {
		s.oldest++
	}
	floor := s.next
	if s.oldest < s.n {
		floor = s.at(s.oldest).offset
	}
	for i := range s.delivery.entries {
		floor = min(floor, s.delivery.entries[i].offset)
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
func (s *state) due(nowMs int64, maxBytes int) (offsets []int64) {
	room := min(maxBytes, maxDeliveryBytes) - batch.HeaderSize
	for e := range s.inOrder {
		room -= int(e.size) + recordGrowth
		if e.dueMs() > nowMs || len(offsets) == maxDeliveryRecords || room < 0 && len(offsets) > 0 {
			break
		}
		offsets = append(offsets, e.offset)
	}
	return offsets
}
