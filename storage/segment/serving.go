package segment

import (
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/epoch"
)

// Many clients check no CRC: librdkafka does not by default, and kafka-go's Reader never does. So the broker checks batches
// before it serves them. It leaves out those that it has only just written or checked, so that for followers and consumers
// that keep up, records still go from the page cache to the socket without being read.

// trustMs is how long bytes that were written or checked are served without a check.
const trustMs = 1000

// isRecent is false if the clock has gone back, since the true age is then unknown.
func isRecent(ms, nowMs int64) bool { return 0 <= nowMs-ms && nowMs-ms < trustMs }

// writeMark says that a segment's bytes from position on were all written at ms or later.
type writeMark struct{ position, ms int64 }

// recentWrites holds two marks about half of trustMs apart. With one, nothing would be trusted just after it was renewed.
type recentWrites struct{ older, newer writeMark }

func (w *recentWrites) note(position, nowMs int64) {
	if ageMs := nowMs - w.newer.ms; ageMs < 0 || ageMs >= trustMs/2 {
		w.older, w.newer = w.newer, writeMark{position, nowMs}
	}
}

// trustedFrom returns the position from which the segment needs no check.
func (w *recentWrites) trustedFrom(nowMs int64) int64 {
	from := int64(math.MaxInt64)
	for _, mark := range [...]writeMark{w.older, w.newer} {
		if isRecent(mark.ms, nowMs) {
			from = min(from, mark.position)
		}
	}
	return from
}

// WrittenLately reports whether all batches from a boundary on were written within trustMs.
func (s *Segment) WrittenLately(from Boundary, nowMs int64) bool {
	return from.Position >= s.written.trustedFrom(nowMs)
}

// checkedRun is a run of batches that were all found intact at ms or later. Without it, a fetch that waits for more bytes
// would check the same ones again after each append.
type checkedRun struct {
	from, to Boundary
	ms       int64
}

// ServingCheck is the check of some batches that are about to be served. Segment.PlanCheck makes it, View.RunCheck does its
// I/O, and Segment.RememberCheck keeps its result.
type ServingCheck struct {
	run         checkedRun // The check extends this run.
	endPosition int64
	// Loaded, if the caller sets it, holds the file's bytes from the check's start on. They are checked in the file's place.
	Loaded []byte
}

// StartsAt reports whether the first batch to be checked is the one after a boundary.
func (c *ServingCheck) StartsAt(b Boundary) bool { return c.run.to == b }

// PlanCheck returns the check that the batches between two boundaries need, and whether they need one.
func (s *Segment) PlanCheck(from, to Boundary, nowMs int64) (check ServingCheck, needed bool) {
	check.run = checkedRun{from, from, nowMs}
	if s.readers != nil {
		last := s.readers.checked
		startsInLast := last.from.Position <= from.Position && from.Position < last.to.Position
		if startsInLast && isRecent(last.ms, nowMs) {
			check.run = last
		}
	}

	check.endPosition = min(to.Position, s.written.trustedFrom(nowMs))
	return check, check.run.to.Position < check.endPosition
}

// minPauseMs is the shortest pause of a reader in which a check is worth making ahead.
const minPauseMs = 3

// NoteSent records that a reader has been sent all up to a boundary.
func (s *Segment) NoteSent(to Boundary, nowMs int64) {
	r := s.ensureReaders()
	r.sentTo, r.sentMs = to, nowMs
}

// PausedAt reports whether a read from this boundary follows the last send after a pause that a check would fit into, and outlast.
func (s *Segment) PausedAt(from Boundary, nowMs int64) bool {
	if s.readers == nil || s.readers.sentTo != from {
		return false
	}
	pauseMs := nowMs - s.readers.sentMs
	return minPauseMs <= pauseMs && pauseMs < trustMs/2
}

// PlanCheckAhead is PlanCheck for the batches that begin within size bytes of a boundary.
func (s *Segment) PlanCheckAhead(from Boundary, size int, nowMs int64) (check ServingCheck, needed bool) {
	return s.PlanCheck(from, Boundary{Position: min(from.Position+int64(size), s.Limit().Position)}, nowMs)
}

// RunCheck verifies the CRC, length, offsets and leader epoch of each batch that the check covers.
func (v *View) RunCheck(check *ServingCheck, epochs epoch.History) error {
	s := v.scanBatches(check.run.to)
	s.readAheadTo = check.endPosition
	s.loaded, s.loadedAt = check.Loaded, s.at.Position
	defer s.close()

	for s.at.Position < check.endPosition {
		next, err := s.verify(epochs)
		if err != nil {
			return err
		}
		s.at = next
	}
	check.run.to = s.at
	return nil
}

// CanCheckInPieces reports whether CheckPiece gets on with pieces of this size. A segment with gaps needs its index for a check.
func (v *View) CanCheckInPieces(size int) bool { return v.largestBatch <= int64(size) && !v.hasGaps }

// CheckPiece is RunCheck without I/O, for a piece of the file that begins where the check has got to. It verifies the whole batches
// in the piece, of which there must be one, and returns their size.
func (v *View) CheckPiece(check *ServingCheck, piece []byte, epochs epoch.History) (int, error) {
	s := v.scanBatches(check.run.to)
	s.loaded, s.loadedAt = piece, s.at.Position
	defer s.close()

	for s.isLoaded(batch.HeaderSize) {
		header, err := s.header()
		if err != nil {
			return 0, err
		}
		if !s.isLoaded(int64(header.Size())) {
			break
		}
		s.at, err = s.verify(epochs)
		if err != nil {
			return 0, err
		}
	}
	if s.at == check.run.to {
		return 0, v.dataFault(reasonWrongLength)
	}
	check.run.to = s.at
	return int(s.at.Position - s.loadedAt), nil
}

// RememberCheck spares the next read from repeating a check that has passed. There must have been no truncation since.
func (s *Segment) RememberCheck(check ServingCheck) { s.ensureReaders().checked = check.run }
