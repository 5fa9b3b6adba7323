package storage

import (
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// A batch's CRC leaves out its base offset. That is known from the batch before, except where compaction has left gaps.
// So each index row carries the sum of the last offsets of the batches since the row before, and a gap is followed by a
// row before it is checkpointed. The CRCs are added in too, which tells a batch from its copy before compaction.

// offsetSum holds the segment's generation in its top 16 bits, which tells the index of an earlier one apart, and the
// sum in the others. It is 0 if it is not known, as in the rows of the first release.
type offsetSum int64

const offsetSumMask = 1<<48 - 1

func emptyOffsetSum(generation int64) offsetSum { return offsetSum(generation%math.MaxInt16+1) << 48 }

func (sum offsetSum) plus(header batch.Batch) offsetSum {
	if sum == 0 {
		return 0
	}
	return sum&^offsetSumMask | (sum+offsetSum(header.LastOffset())+offsetSum(header.CRC()))&offsetSumMask
}

// suits reports whether a row with this sum may belong to a segment of that generation.
func (sum offsetSum) suits(generation int64) bool {
	return sum == 0 || sum&^offsetSumMask == emptyOffsetSum(generation)
}

// offsetCheck is how far a scanner has held the batches against the index's sums.
type offsetCheck struct {
	rows     tableReader
	position int64 // of the row before slot
	slot     int64
}

// checkOffsets sums the batches between the two index rows around the current one. They stand or fall together.
func (s *scanner) checkOffsets() error {
	c, v, from := &s.summed, s.view, s.at
	if c.rows.view == nil {
		c.rows = tableReader{table: v.index, view: v}
	}
	if from.position != c.position {
		from = v.head()
		c.slot = c.rows.search(v.slot, func(r row) bool { return r.boundary().position <= s.at.position })
		if c.slot > 0 {
			from = c.rows.at(c.slot-1, pageRows).boundary()
		}
	}
	var closing row
	if c.slot < c.rows.len() {
		closing = c.rows.at(c.slot, pageRows)
	}
	if err := ignoreFault(c.rows.err); err != nil {
		return err
	}
	// A bad index says nothing about the batches. Whoever searches it has it rebuilt.
	if c.slot == c.rows.len() || c.rows.err != nil || !closing.offsetSum().suits(v.generation) {
		c.position = math.MaxInt64
		return nil
	}
	if closing.offsetSum() != 0 {
		if err := s.compareSum(from, closing); err != nil {
			return err
		}
	}
	c.position = closing.boundary().position
	c.slot++
	return nil
}

func (s *scanner) compareSum(from boundary, closing row) error {
	defer func(at boundary) { s.at = at }(s.at)
	sum := emptyOffsetSum(s.view.generation)
	for s.at = from; s.at.position < closing.boundary().position; {
		header, err := s.plausibleHeader()
		if err != nil {
			return err
		}
		s.at = s.after(header)
		sum = sum.plus(header)
	}
	if sum != closing.offsetSum() || s.at.position != closing.boundary().position {
		return s.view.dataFault("a batch is not the one that was indexed")
	}
	return nil
}
