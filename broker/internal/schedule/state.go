package schedule

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// minSweep is the fewest finished entries that are worth a sweep. It saves a small index from frequent ones.
	minSweep = 1024
	// A runner sweeps when it has nothing to deliver and an eighth of the entries are finished. At a quarter, deliveries wait for it.
	idleSweepShare = 8
	busySweepShare = 4

	// prefetchRecords is few enough for their slots to stay in the CPU's nearest cache.
	prefetchRecords = 128

	// movedToCopy is the end of an entry whose record lives on.
	movedToCopy private.TimerState = ""
)

// state is what a partition's committed log says. It does no I/O and reads no clock, and a replay gives the same pending records from
// any start up to the floor.
type state struct {
	index
	next int64 // It is the first offset that has not been applied.

	pending, undecided int // They count the entries with these flags.
	// openTransactions has the rising offsets of the undecided entries, by producer ID.
	openTransactions map[int64][]int64
	delivery         delivery

	runs   orderRuns
	outbox outbox
	// lastOrder is the newest order record. It applies to the batch or copy at the very next offset, and to nothing else. So an order
	// whose batch was lost in a change of leader does no harm.
	lastOrder orderRun

	usage logUsage
	// oldest is an index position below which all entries are finished. It saves floor from scanning them again.
	oldest int32
	// unswept counts the finished entries that the next sweep may drop.
	unswept int
	// pinned counts the finished entries that the last sweep had to keep, because they follow the undecided one at the offset pinnedBy.
	pinned   int
	pinnedBy int64

	correction stampCorrection
	// latestStampMs is the latest time that any deliver-after counts from.
	latestStampMs int64

	trace   *trace   // It is nil in a runner's state.
	horizon *horizon // It is nil unless the state is an early runner's.
}

// delivery is the last firing, with those of its records that were still pending when it was applied.
type delivery struct {
	number     int64 // It is the firing's offset.
	producerID int64
	target     [16]byte
	entries    []entry // These are copies, since a sweep may drop the entries of the index.
	replayFrom int64   // A replay from this offset finds them all.
	// leftSomeOut is set if the firing lists a record that was not pending.
	leftSomeOut bool
}

func newState(start int64) *state {
	return &state{next: start, openTransactions: map[int64][]int64{}}
}

// apply takes in the next committed batch. The state is of no use after an error.
func (s *state) apply(b decodedBatch) (err error) {
	switch {
	case !b.Control():
		s.applyClientBatch(b)
	case b.ProducerID() < 0: // A transaction's marker has a producer, and the schedule's own records have none.
		err = s.applyControlBatch(b.Batch)
	default:
		s.applyMarker(b.Batch)
	}
	s.next = b.LastOffset() + 1
	s.maybeSweep(busySweepShare)
	if s.horizon != nil && s.count > maxEarlyEntries {
		return errNeedsWholeState
	}
	return err
}

// maybeSweep waits until one in so many entries can be dropped, since a sweep takes time in proportion to the whole index.
func (s *state) maybeSweep(share int) (swept bool) {
	if s.unswept <= max(minSweep, int(s.count)/share) {
		return false
	}
	s.forgetFinished()
	return true
}

func (s *state) applyClientBatch(b decodedBatch) {
	s.usage.beginBatch(b.Batch, false)
	run, transactional, baseOffset := s.runStartingAt(b.BaseOffset()), b.Transactional(), b.BaseOffset()
	for records := range slices.Chunk(b.records, prefetchRecords) {
		s.prefetchSlots(records)
		for n := range records {
			r := &records[n]
			if r.waitMs == invalidWait {
				// Produce refuses such a record, so it was written before the topic became a schedule.
				s.usage.addWaste(int(r.size))
				continue
			}
			if s.horizon != nil && !s.horizon.keepsRecord(r, b.Batch) {
				continue
			}
			s.correctDue(&r.entry, r.waitMs)
			if run.order.isSet() {
				s.outbox.end = b.LastOffset() + 1
			}

			i := s.addUndecided(&r.entry, run)
			if transactional {
				s.openTransactions[b.ProducerID()] = append(s.openTransactions[b.ProducerID()], r.offset)
				s.undecided++
				continue
			}
			s.outbox.maybeAdd(r.id, run, baseOffset)
			s.takeEffect(i)
		}
	}
}

// applyControlBatch passes over the records that have been applied. A replay may start in the middle of a batch.
func (s *state) applyControlBatch(b batch.Batch) error {
	locator := newLocator(b)
	return b.EachEncoded(func(r batch.Record, encoded []byte) error {
		e := locator.next(r.Offset, encoded)
		e.checksum = checksum(encoded)
		if r.Offset < s.next {
			return nil
		}
		return s.applyControlRecord(b, r, e)
	})
}

// runStartingAt returns the run of the batch or the copy that begins at offset.
func (s *state) runStartingAt(offset int64) orderRun {
	if s.lastOrder.order.isSet() && s.lastOrder.offset == offset-1 {
		return s.lastOrder
	}
	return orderRun{offset: offset}
}

// applyControlRecord passes over the types that it does not know.
func (s *state) applyControlRecord(b batch.Batch, r batch.Record, e entry) error {
	kind, err := controlType(r.Key)
	// An order that is not alone in its batch belongs to a copy.
	holdsCopies := kind == copyType || kind == orderType && b.Count() > 1
	s.usage.beginBatch(b, holdsCopies)

	switch kind {
	case firingType:
		firing, err := decodeFiring(r)
		s.usage.addWaste(b.Size())
		s.applyFiring(firing, r.Offset)
		return err
	case copyType:
		stored, err := decodeCopy(r)
		s.applyCopy(stored, e)
		return err
	case orderType:
		// An order does not count as waste, since a copy would need it again.
		order, err := decodeValue(r.Value, readOrder)
		s.lastOrder = orderRun{offset: r.Offset, order: order}
		return err
	case noticesType:
		notices, err := decodeValue(r.Value, readNotices)
		s.usage.addWaste(b.Size())
		s.applyNotices(notices)
		return err
	case sentType:
		sent, err := decodeValue(r.Value, (*kbin.Reader).Int64)
		s.usage.addWaste(b.Size())
		s.outbox.dropSent(sent)
		s.outbox.recorded = sent
		return err
	}
	return err
}

// applyFiring starts a delivery, which ends the one before. It leaves out a record that was cancelled or replaced between the
// runner's decision and the firing's place in the log. A repeating timer stays pending, with the time that the firing gives it.
func (s *state) applyFiring(f firing, firingOffset int64) {
	s.delivery = delivery{number: firingOffset, producerID: f.producerID, target: f.target, replayFrom: firingOffset}
	var repeated []postponement
	for i, offset := range f.offsets {
		e := s.pendingAt(offset)
		if e == nil {
			s.delivery.leftSomeOut = true
			continue
		}
		delivered := *e
		if f.nextDueMs != nil && f.nextDueMs[i] != 0 {
			e.flags &^= corrected
			repeated = append(repeated, postponement{e, f.nextDueMs[i]})
		} else {
			delivered.flags &^= repeats
			s.finish(e, private.TimerDelivered)
		}
		s.delivery.entries = append(s.delivery.entries, delivered)
		s.delivery.replayFrom = min(s.delivery.replayFrom, s.runs.replayFrom(offset))
	}
	s.postpone(repeated)
}

// applyCopy puts a copy in its original's place. The original is missing if the replay began after it. A copy sends no notice,
// since its original has.
func (s *state) applyCopy(stored recordCopy, e entry) {
	e.rank = stored.rank
	if s.trace != nil && !s.trace.open[e.originalOffset()] {
		return
	}
	if original := s.pendingAt(stored.from); original != nil {
		s.finish(original, movedToCopy)
	}

	headers := headersOf(stored.Record)
	e.flags = copied
	e.setDue(stored.dueMs)
	if headers.repeat.count > 0 {
		// Its time may be from a firing, and then has nothing to do with its stamp.
		e.flags |= repeats
	} else {
		req, _ := parseRequest(stored.Record, 0) // Only the wait is wanted, and the original was valid.
		s.correctDue(&e, req.waitMs)
	}
	if s.horizon != nil && !s.horizon.keeps(&e, s.horizon.markOf(headers.id.value)) {
		return
	}
	e.id = hashID(headers.id.value)
	s.takeEffect(s.addUndecided(&e, s.runStartingAt(e.offset)))
}

// applyMarker ends a transaction: its records take effect now, or never.
func (s *state) applyMarker(b batch.Batch) {
	s.usage.beginBatch(b, false)
	s.usage.addWaste(b.Size())
	commit, _, err := b.Marker()
	if err != nil {
		return // Compaction has emptied the batch, before the topic became a schedule.
	}

	offsets := s.openTransactions[b.ProducerID()]
	for _, offset := range offsets {
		if offset == s.pinnedBy {
			s.unswept += s.pinned
			s.pinned = 0
		}

		i := s.search(offset)
		e := s.at(i)
		if commit {
			s.outbox.maybeAdd(e.id, s.runs.at(offset), b.BaseOffset())
			s.takeEffect(i)
		} else {
			e.id = idHash{}
			s.finish(e, private.TimerAborted)
		}
	}
	s.undecided -= len(offsets)
	delete(s.openTransactions, b.ProducerID())
}

// addUndecided puts an entry into the index and returns its position. It has no effect on other entries until takeEffect.
func (s *state) addUndecided(e *entry, run orderRun) int32 {
	s.runs.extend(run)
	s.usage.addNeeded(int(e.size))
	e.flags |= undecided
	return s.add(e)
}

// takeEffect makes an undecided entry pending, or carries out its cancellation. Of two entries with one ID the later in the log
// wins, whichever committed first. So the entry that is finished here may be the one that takes effect.
func (s *state) takeEffect(i int32) {
	e := s.at(i)
	if loser := s.claimID(i); loser != nil {
		s.finish(loser, private.TimerReplaced)
	}

	switch {
	case e.is(cancels):
		s.finish(e, private.TimerCancellation)
	case e.is(undecided):
		e.flags = e.flags&^undecided | pending
		s.pending++
		s.enqueue(i)
	}
}

// finish does nothing to an entry that is finished already. Only a trace keeps how the entry ended.
func (s *state) finish(e *entry, end private.TimerState) {
	if e.finished() {
		return
	}
	if s.trace != nil {
		s.trace.noteEnd(s, e, end)
	}
	if e.is(pending) {
		s.pending--
	}
	e.flags &^= pending | undecided
	s.usage.release(e)
	s.unswept++
}

// forgetFinished frees the memory of finished entries, as far as open transactions allow.
func (s *state) forgetFinished() {
	s.sweep()
	s.runs = s.runs.stillUsedBy(&s.index)
	s.unswept = 0
	s.oldest = 0

	s.pinned = int(s.count) - s.pending - s.undecided
	s.pinnedBy = s.next
	for _, offsets := range s.openTransactions {
		s.pinnedBy = min(s.pinnedBy, offsets[0])
	}
}

// undecidedEntries yields the entries of all open transactions.
func (s *state) undecidedEntries(yield func(*entry) bool) {
	for _, offsets := range s.openTransactions {
		for _, offset := range offsets {
			if !yield(s.at(s.search(offset))) {
				return
			}
		}
	}
}

// held returns how many records count against schedule.max.pending.records.
func (s *state) held() int { return s.pending + s.undecided + s.backlog() }

// backlog returns the part of held that cancellations add to as well: IDs that wait in the outbox, and pinned entries.
func (s *state) backlog() int { return s.outbox.ids + s.pinned }
