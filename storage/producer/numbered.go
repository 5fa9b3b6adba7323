package producer

import (
	"fmt"
	"math"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// A numbered producer is a part of the broker that must get each of its batches into a log exactly once, however long it
// takes between two attempts. It gives its batches rising numbers, and sends one only when the one before is committed. The
// log therefore needs only the last number, and takes every number up to that for a duplicate.
//
// The last number is kept as the state of a producer that never expires. That way it follows truncation, snapshots and
// compaction like any other producer's state.

// numberedIDPrefix is the top byte of a numbered producer's ID. The controller counts IDs up from 0 and never gets there.
const numberedIDPrefix = 0x73

// sequenceBits is how many of a number's low bits go into the batch's base sequence. The rest go into its producer epoch.
const sequenceBits = 31

// NumberedID makes a numbered producer's ID of the low 56 bits of hash.
func NumberedID(hash uint64) int64 { return int64(numberedIDPrefix<<56 | hash<<8>>8) }

// IsNumbered reports whether a producer ID is a numbered producer's, which no client may use.
func IsNumbered(id int64) bool { return id>>56 == numberedIDPrefix }

// NumberedBatch identifies one batch of a numbered producer.
type NumberedBatch struct {
	ProducerID int64
	Number     int64 // It has 46 bits, and may skip values.
	LastOffset int64 // It is the offset of the batch's last record, once the batch is in the log.
}

// Header returns the fields of a batch header that carry the producer's ID and the number.
func (n NumberedBatch) Header() batch.Header {
	return batch.Header{
		ProducerID:    n.ProducerID,
		ProducerEpoch: int16(n.Number >> sequenceBits),
		BaseSequence:  int32(n.Number & math.MaxInt32),
	}
}

func batchNumber(epoch int16, sequence int32) int64 {
	return int64(epoch)<<sequenceBits | int64(sequence)
}

func (p *state) lastNumbered() NumberedBatch {
	if p.batchCount == 0 {
		return NumberedBatch{ProducerID: p.id, Number: none, LastOffset: none}
	}
	number := batchNumber(p.epoch, p.batches[p.batchCount-1].firstSequence)
	return NumberedBatch{ProducerID: p.id, Number: number, LastOffset: p.lastDataOffset}
}

func (p *state) validateNumbered(r *Request) (Duplicate, error) {
	b := r.Batch
	if !r.MayBeNumbered || b.Transactional() || b.Control() {
		return Duplicate{}, fmt.Errorf("%w: producer ID %d is reserved for schedules", ErrBadBatch, p.id)
	}

	last := p.lastNumbered()
	if batchNumber(b.ProducerEpoch(), b.BaseSequence()) <= last.Number {
		return Duplicate{Found: true, FirstOffset: last.LastOffset, EndOffset: last.LastOffset + 1, Timestamp: none}, nil
	}
	return Duplicate{}, nil
}

// NumberedBelow returns those of the numbered producers' last batches that lie below offset.
func (t *Table) NumberedBelow(offset int64) []NumberedBatch {
	var below []NumberedBatch
	for _, id := range t.numbered {
		if last := t.byID[id].lastNumbered(); last.LastOffset < offset {
			below = append(below, last)
		}
	}
	return below
}

// AddNumbered takes in a batch that the leader had deleted before this replica could copy it. It does nothing if the table
// has that number or a later one.
func (t *Table) AddNumbered(n NumberedBatch) (changed bool) {
	if known := t.byID[n.ProducerID]; known != nil && known.lastNumbered().Number >= n.Number {
		return false
	}

	header := n.Header()
	p := newState(n.ProducerID)
	p.epoch, p.lastDataOffset = header.ProducerEpoch, n.LastOffset
	p.remember(recentBatch{header.BaseSequence, header.BaseSequence, n.LastOffset, none})
	t.insert(p)
	return true
}
