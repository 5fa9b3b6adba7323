package storage

import (
	"fmt"
	"math"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// A schedule delivers numbered batches to its target's log, which takes each
// number once. The last number is kept as the state of a producer that never
// expires, so it follows truncation, snapshots and compaction like any other.

// scheduleIDs is the top byte of a schedule's producer ID. Allocation counts up
// from 0 and never gets there.
const scheduleIDs = 0x73

// ScheduleProducerID makes a schedule's producer ID of the low 56 bits of hash.
func ScheduleProducerID(hash uint64) int64 { return int64(scheduleIDs<<56 | hash<<8>>8) }

// IsScheduleProducer reports whether only a schedule may write with this producer ID.
func IsScheduleProducer(id int64) bool { return id>>56 == scheduleIDs }

// Delivery is one batch from a schedule.
type Delivery struct {
	ProducerID int64
	Number     int64 // rises, with gaps; 46 bits
	LastOffset int64 // in the target's log
}

// Header returns the fields that carry d's number.
func (d Delivery) Header() batch.Header {
	return batch.Header{ProducerID: d.ProducerID, ProducerEpoch: int16(d.Number >> 31), BaseSequence: int32(d.Number & math.MaxInt32)}
}

func deliveryNumber(epoch int16, sequence int32) int64 { return int64(epoch)<<31 | int64(sequence) }

func (p *producer) lastDelivery() Delivery {
	if p.count == 0 {
		return Delivery{p.id, -1, -1}
	}
	return Delivery{p.id, deliveryNumber(p.epoch, p.batches[p.count-1].firstSequence), p.lastDataOffset}
}

// admitDelivery takes any number up to the last for a duplicate: a schedule
// sends a delivery only when the one before is committed.
func (c *candidate) admitDelivery(a *Append) error {
	b := a.Batch
	if a.Origin != Schedule || b.Transactional() || b.Control() {
		return fmt.Errorf("%w: producer ID %d is reserved for schedules", ErrBadBatch, c.id)
	}
	if last := c.lastDelivery(); deliveryNumber(b.ProducerEpoch(), b.BaseSequence()) <= last.Number {
		a.Duplicate, a.FirstOffset, a.EndOffset = true, last.LastOffset, last.LastOffset+1
	}
	return nil
}

// ScheduleState is what a follower cannot learn from the batches alone.
type ScheduleState struct {
	// Floor is for a schedule's own log: nothing below it is pending.
	Floor int64
	// Trimmed is for a target's log: the schedules' last deliveries that lie below its start.
	Trimmed []Delivery
}

// ScheduleState returns what the leader tells its followers.
func (l *Log) ScheduleState() ScheduleState {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := ScheduleState{Floor: l.floor}
	for _, id := range l.producers.schedules {
		if d := l.producers.byID[id].lastDelivery(); d.LastOffset < l.start {
			s.Trimmed = append(s.Trimmed, d)
		}
	}
	return s
}

// NoteDeliveries gives a follower deliveries that it may never have seen. The
// caller keeps appends out.
func (l *Log) NoteDeliveries(trimmed []Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range trimmed {
		known := l.producers.byID[d.ProducerID]
		if known != nil && known.lastDelivery().Number >= d.Number || d.LastOffset >= l.end {
			continue
		}
		h, p := d.Header(), newProducer(d.ProducerID)
		p.epoch, p.lastDataOffset, p.count = h.ProducerEpoch, d.LastOffset, 1
		p.batches[0] = keptBatch{h.BaseSequence, h.BaseSequence, d.LastOffset, noTimestamp}
		l.producers.insert(p)
		l.markDirtyLocked()
	}
}

func (ps *producers) noteSchedule(id int64) {
	if IsScheduleProducer(id) && !slices.Contains(ps.schedules, id) {
		ps.schedules = append(ps.schedules, id)
	}
}

// Floor returns the offset from which a schedule's log may hold pending records.
func (l *Log) Floor() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.start, l.floor)
}

// RaiseFloor lets retention have what lies below offset. The records that
// finished it must be in this log, and committed.
func (l *Log) RaiseFloor(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.floor {
		l.floor = offset
		l.markDirtyLocked()
	}
}

// Suspect has the segment that holds offset checked for damage.
func (l *Log) Suspect(offset int64) {
	if v, ok := l.nextView(offset, nil); ok {
		l.store.suspect(l, v.origin)
	}
}
