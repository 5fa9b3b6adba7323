package segment

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
)

// An index can be wrong in two ways. A damaged row fails its checksum. An old copy of the file, from before a truncation or
// a compaction, has sound rows that describe other batches, so it has to be compared with the .log file.

// IndexBytes returns the length of the stored part of both indexes, which is what CheckIndexes reads.
func (v *View) IndexBytes() int64 { return (v.index.stored + v.aborts.stored) * RowSize }

// CheckIndexes reads both index files in full, and returns a Fault if one is bad.
func (v *View) CheckIndexes() error {
	index, aborts := v.readIndex(), v.readAborts()
	defer index.close()
	defer aborts.close()

	previous, last := IndexEntry{}, IndexEntry{Boundary: v.Head()}
	for slot := range index.stored {
		previous, last = last, index.at(slot, pageRows).entry()
		if !last.Sum.FitsGeneration(v.generation) {
			return v.indexFault()
		}
	}
	for slot := range aborts.stored {
		aborts.at(slot, pageRows)
	}
	if err := cmp.Or(index.err, aborts.err); err != nil {
		return err
	}

	// A truncation changes the end of an index, so the last entry is the one that gives an old copy away.
	if last.Sum == UnknownSum || len(v.damage) > 0 {
		return nil
	}
	s := v.scanHeaders(previous.Boundary)
	defer s.close()
	err := s.compareSum(previous.Boundary, last)
	if AsFault(err) != nil {
		return v.indexFault()
	}
	return err
}

// AbortsNeedCheck reports whether the .txnindex file comes from an earlier run, and has yet to pass CheckAborts. In a
// damaged segment the check could not tell which file is at fault.
func (v *View) AbortsNeedCheck() bool {
	return v.abortsUnchecked && v.aborts.stored > 0 && len(v.damage) == 0
}

// CheckAborts returns a Fault if the .txnindex file is an old copy, which would let aborted records pass for committed. Such
// a copy is too long, or its last row names a marker that the segment does not have.
func (v *View) CheckAborts() error {
	aborts := v.readAborts()
	defer aborts.close()
	last := aborts.at(aborts.stored-1, 1).abort()
	if aborts.err != nil {
		return aborts.err
	}

	fileSize, err := v.disk.fs.Size(v.aborts.file.Path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	found, err := v.hasMarkerOf(last)
	if err != nil {
		return err
	}

	if !found || fileSize > aborts.len()*RowSize {
		return v.indexFault()
	}
	return nil
}

// MarkAbortsChecked notes that a view has passed CheckAborts.
func (s *Segment) MarkAbortsChecked() { s.abortsUnchecked = false }

func (v *View) hasMarkerOf(txn producer.AbortedTxn) (bool, error) {
	at, next, err := v.Seek(v.Head(), UpTo(txn.MarkerOffset))
	if err != nil || at == next {
		return false, err
	}

	s := v.scanHeaders(at)
	defer s.close()
	header, err := s.header()
	if err != nil {
		return false, err
	}
	b, err := s.whole(header)
	return err == nil && txn.IsEndedBy(b), err
}

// RebuiltSince reports whether the indexes have been rebuilt since a reader found the fault.
func (v *View) RebuiltSince(fault *Fault) bool { return v.indexVersion != fault.indexVersion }

// Indexes are both indexes of a segment, made anew and all in memory. The next checkpoint writes them over the old files.
type Indexes struct{ scratch *Segment }

// RebuildIndexes makes both indexes anew from the batches. Producers is their state at the segment's base, and is changed.
func (v *View) RebuildIndexes(producers *producer.Table, indexInterval int, nowMs int64) (Indexes, error) {
	scratch := v.disk.NewSegment(v.base, nil)
	scratch.generation = v.generation

	err := v.Replay(v.Head(), v.end, func(b batch.Batch, at Boundary) {
		// No sum can cover the batches of a damaged stretch that the replay has passed over.
		if at.Position != scratch.size {
			scratch.unindexedSum = UnknownSum
		}
		scratch.end, scratch.size = at.Offset, at.Position

		scratch.add(b, indexInterval, nowMs)
		if txn, aborted := producers.Apply(b, producer.MarkerOf(b, producer.NoDecision), nowMs); aborted {
			scratch.AppendAbort(txn)
		}
	})
	if scratch.size != v.size {
		scratch.unindexedSum = UnknownSum
	}
	return Indexes{scratch}, err
}

// ReplaceIndexes puts rebuilt indexes in place. There must have been no append since the view that they were made from was
// taken. The caller then calls that view's RetireIndexes.
func (s *Segment) ReplaceIndexes(rebuilt Indexes) {
	scratch := rebuilt.scratch
	s.index, s.aborts, s.indexedAt = scratch.index, scratch.aborts, scratch.indexedAt
	s.unindexedSum, s.hasUnindexedGap = scratch.unindexedSum, s.hasGaps
	s.abortsUnchecked = false
	s.indexVersion++
}

// RetireIndexes makes readers of the view's index files start over. The log's mutex must not be held.
func (v *View) RetireIndexes() {
	v.index.file.Retire()
	v.aborts.file.Retire()
}
