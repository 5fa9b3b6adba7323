package segment

import (
	"errors"
	"io/fs"
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/epoch"
)

// FindDamage checks every batch, whatever is known of the segment's damage, and returns the stretches that are bad. If
// throttle is not nil, it is told of the bytes that were read, and its error ends the check.
func (v *View) FindDamage(epochs epoch.History, throttle func(bytes int64) error) ([]Damage, error) {
	// An open file outlives its name, so reading it would not show the loss.
	if v.size > 0 && !v.file.AwaitsRename() {
		if _, err := v.disk.fs.Size(v.file.Path()); errors.Is(err, fs.ErrNotExist) {
			return []Damage{{v.Head(), v.Limit(), reasonMissing}}, nil
		}
	}

	s := v.scanBatches(v.Head())
	defer s.close()

	var found []Damage
	for s.at.Position < v.size {
		from := s.at
		next, err := s.verify(epochs)
		if fault := AsFault(err); fault != nil {
			next, err = s.skipBadBatch(epochs)
			found = appendDamage(found, Damage{from, next, fault.Reason})
		}
		if err == nil && throttle != nil {
			err = throttle(next.Position - from.Position)
		}
		if err != nil {
			return nil, err
		}
		s.at = next
	}
	return found, nil
}

// appendDamage merges a stretch into the one before it, if they touch.
func appendDamage(found []Damage, next Damage) []Damage {
	if last := len(found) - 1; last >= 0 && found[last].To == next.From {
		found[last].To = next.To
		return found
	}
	return append(found, next)
}

// CheckBatches checks the batches from a boundary up to the offset end, other than known damage. It returns the first Fault.
func (v *View) CheckBatches(from Boundary, end int64, epochs epoch.History) error {
	s := v.scanBatches(from)
	defer s.close()
	return s.each(func(header batch.Batch) error {
		if s.at.Offset >= end {
			return ErrStop
		}
		return v.checkEpoch(header, epochs)
	})
}

// verify checks the current batch in full, and returns the boundary after it.
func (s *scanner) verify(epochs epoch.History) (Boundary, error) {
	header, err := s.intactHeader()
	if err != nil {
		return Boundary{}, err
	}
	return s.after(header), s.view.checkEpoch(header, epochs)
}

func (v *View) checkEpoch(header batch.Batch, epochs epoch.History) error {
	if want := epochs.At(header.BaseOffset()); want != epoch.None && want != header.LeaderEpoch() {
		return v.dataFault(reasonWrongEpoch)
	}
	return nil
}

// skipBadBatch returns where good data may go on after the current batch, which is bad. That is where the batch's length
// points, if a good batch is there, and otherwise the next index entry. It leaves the scanner anywhere.
func (s *scanner) skipBadBatch(epochs epoch.History) (Boundary, error) {
	bad := s.at
	indexed, err := s.view.nextIndexedBoundary(bad.Position)
	if err != nil {
		return indexed, err
	}

	raw, err := s.peek(batch.HeaderSize)
	if err != nil {
		return indexed, unlessFault(err)
	}
	s.at.Position += int64(batch.Batch(raw).Size())
	if s.at.Position <= bad.Position || s.at.Position >= indexed.Position {
		return indexed, nil
	}

	// The bad batch cannot say which offset comes next, so the candidate's own is taken if it is higher.
	raw, err = s.peek(batch.HeaderSize)
	if err != nil {
		return indexed, unlessFault(err)
	}
	s.at.Offset = batch.Batch(raw).BaseOffset()
	_, err = s.verify(epochs)
	if err != nil || s.at.Offset <= bad.Offset {
		return indexed, unlessFault(err)
	}
	return s.at, nil
}

// nextIndexedBoundary returns the first index entry after position. If there is none, or the index is bad too, it returns
// the segment's end.
func (v *View) nextIndexedBoundary(position int64) (Boundary, error) {
	index := v.readIndex()
	defer index.close()

	slot := index.search(0, func(r row) bool { return r.entry().Position <= position })
	if slot < index.len() {
		if found := index.at(slot, 1).entry(); index.err == nil {
			return found.Boundary, nil
		}
	}
	return v.Limit(), unlessFault(index.err)
}

// Tail is the part of a file beyond what its segment describes, which recovery finds after a crash.
type Tail struct {
	FileSize int64
	// MinEpoch is the leader epoch of the batch before the tail.
	MinEpoch int32
	// MayHaveGaps lets a batch skip offsets. Otherwise that counts as a Fault, since a damaged base offset looks the same.
	MayHaveGaps bool
}

// ReadTail calls f with each whole batch in the tail, and returns the Fault of the first that is bad or does not follow on.
func (v *View) ReadTail(tail Tail, f func(batch.Batch)) error {
	// The scanner holds batches to the description, so it gets one that allows whatever the file could hold.
	widened := *v
	widened.size, widened.largestBatch = tail.FileSize, tail.FileSize
	widened.end, widened.hasGaps = math.MaxInt64, tail.MayHaveGaps
	s := widened.scanBatches(v.Limit())
	defer s.close()

	for minEpoch := tail.MinEpoch; s.at.Position < tail.FileSize; {
		header, err := s.header()
		if err != nil {
			return err
		}
		b, err := s.whole(header)
		if err != nil {
			return err
		}
		if b.LeaderEpoch() < minEpoch {
			return v.dataFault(reasonWrongEpoch)
		}

		f(b)
		s.at, minEpoch = s.after(b), b.LeaderEpoch()
	}
	return nil
}
