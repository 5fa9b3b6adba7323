package storage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// keptBatches is how many requests an idempotent producer may have in flight.
const keptBatches = 5

type keptBatch struct {
	firstSequence, lastSequence int32
	firstOffset, timestamp      int64
}

func (k keptBatch) endOffset() int64 {
	return k.firstOffset + int64((k.lastSequence-k.firstSequence)&(1<<31-1)) + 1
}

// producer is what the log's batches say about one producer ID.
type producer struct {
	id               int64
	epoch            int16
	count            int8
	coordinatorEpoch int32
	batches          [keptBatches]keptBatch // of this epoch, oldest first
	lastDataOffset   int64                  // of this epoch, or -1
	markerOffset     int64
	txnFirstOffset   int64
	timestamp        int64
	activeMs         int64 // by this broker's clock, since a client's may be anything
	decision         int64 // of its last marker; in memory only
}

func newProducer(id int64) producer {
	return producer{id: id, epoch: -1, coordinatorEpoch: -1, lastDataOffset: -1, markerOffset: -1, txnFirstOffset: -1, timestamp: noTimestamp, decision: -1}
}

func (p *producer) lastSequence() int32 {
	if p.count == 0 {
		return -1
	}
	return p.batches[p.count-1].lastSequence
}

// marker is a control batch's content.
type marker struct {
	present, commit  bool
	coordinatorEpoch int32
	decision         int64
}

// markerOf needs the whole batch if it is a control batch.
func markerOf(b batch.Batch, decision int64) marker {
	if !b.Control() || b.Count() == 0 {
		return marker{}
	}
	commit, coordinatorEpoch, err := b.Marker()
	return marker{err == nil, commit, coordinatorEpoch, decision}
}

func (p *producer) apply(b batch.Batch, m marker, nowMs int64) {
	if b.ProducerEpoch() != p.epoch {
		p.epoch, p.count, p.lastDataOffset = b.ProducerEpoch(), 0, -1
	}
	p.timestamp, p.activeMs = b.MaxTimestamp(), nowMs
	if m.present {
		p.coordinatorEpoch, p.decision = m.coordinatorEpoch, m.decision
		p.markerOffset, p.txnFirstOffset = b.BaseOffset(), -1
	}
	if b.Control() {
		return
	}
	p.lastDataOffset = b.LastOffset()
	if b.Transactional() && p.txnFirstOffset < 0 {
		p.txnFirstOffset = b.BaseOffset()
	}
	if b.BaseSequence() < 0 {
		return
	}
	if p.count == keptBatches {
		p.count = int8(copy(p.batches[:], p.batches[1:]))
	}
	p.batches[p.count] = keptBatch{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.MaxTimestamp()}
	p.count++
}

// endedTxn is a transaction whose marker may not be committed yet.
type endedTxn struct{ firstOffset, markerOffset int64 }

// producers is the state of every producer after some prefix of a log.
type producers struct {
	byID      map[int64]*producer
	schedules []int64 // the IDs that never expire
	open      []int64 // first offsets of open transactions, rising
	// ended has both fields rising: a transaction that began after and ended
	// before another never decides the last stable offset, and is left out.
	ended []endedTxn
}

// abortRow describes an aborted transaction. Every transaction that began below
// stable had ended by the time of its marker.
func abortRow(producerID, firstOffset, markerOffset, stable int64) row {
	return row{producerID, firstOffset, markerOffset, stable}
}

func (r row) producerID() int64  { return r[0] }
func (r row) firstOffset() int64 { return r[1] }

// names reports whether b is the abort marker that the row stands for. Compaction may have left only its header.
func (r row) names(b batch.Batch) bool {
	commit, _, _ := b.Marker()
	return b.Control() && !commit && b.BaseOffset() == r.markerOffset() && b.ProducerID() == r.producerID()
}

func (r row) markerOffset() int64 { return r[2] }
func (r row) stableOffset() int64 { return r[3] }

// apply takes in the next batch, and reports the transaction that it aborts, if any.
func (ps *producers) apply(b batch.Batch, m marker, nowMs int64) (abort row, aborted bool) {
	id := b.ProducerID()
	if id < 0 {
		return abort, false
	}
	p := ps.byID[id]
	if p == nil {
		p = ps.insert(newProducer(id))
	}
	first := p.txnFirstOffset
	p.apply(b, m, nowMs)
	if first < 0 && p.txnFirstOffset >= 0 {
		ps.open = append(ps.open, p.txnFirstOffset)
	}
	if first < 0 || p.txnFirstOffset >= 0 {
		return abort, false
	}
	if i, found := slices.BinarySearch(ps.open, first); found {
		ps.open = slices.Delete(ps.open, i, i+1)
	}
	for len(ps.ended) > 0 && ps.ended[len(ps.ended)-1].firstOffset > first {
		ps.ended = ps.ended[:len(ps.ended)-1]
	}
	ps.ended = append(ps.ended, endedTxn{first, b.BaseOffset()})
	stable := b.LastOffset() + 1
	if len(ps.open) > 0 {
		stable = ps.open[0]
	}
	return abortRow(id, first, b.BaseOffset(), stable), !m.commit
}

func (ps *producers) insert(p producer) *producer {
	if ps.byID == nil {
		ps.byID = map[int64]*producer{}
	}
	ps.byID[p.id] = &p
	ps.noteSchedule(p.id)
	return &p
}

// settle forgets the transactions whose markers are committed.
func (ps *producers) settle(highWatermark int64) {
	n := 0
	for n < len(ps.ended) && ps.ended[n].markerOffset < highWatermark {
		n++
	}
	if n == len(ps.ended) {
		ps.ended = ps.ended[:0]
	} else {
		ps.ended = ps.ended[n:]
	}
}

func (ps *producers) lastStable(highWatermark int64) int64 {
	stable := highWatermark
	if len(ps.open) > 0 {
		stable = min(stable, ps.open[0])
	}
	if len(ps.ended) > 0 {
		stable = min(stable, ps.ended[0].firstOffset)
	}
	return stable
}

// expire forgets producers with no open transaction that were last active before cutoffMs,
// but no schedule.
func (ps *producers) expire(cutoffMs int64) (changed bool) {
	before := len(ps.byID)
	maps.DeleteFunc(ps.byID, func(_ int64, p *producer) bool {
		return p.txnFirstOffset < 0 && p.activeMs <= cutoffMs && !IsScheduleProducer(p.id)
	})
	if len(ps.byID) == 0 {
		ps.byID = nil
	}
	return len(ps.byID) != before
}

func (ps *producers) encode() []byte {
	var e encoder
	e.count(len(ps.byID))
	for _, id := range slices.Sorted(maps.Keys(ps.byID)) {
		p := ps.byID[id]
		e.ints(id, int64(p.epoch), int64(p.coordinatorEpoch), p.lastDataOffset, p.markerOffset, p.txnFirstOffset, p.timestamp, p.activeMs, int64(p.count))
		for _, k := range p.batches[:p.count] {
			e.ints(int64(k.firstSequence), int64(k.lastSequence), k.firstOffset, k.timestamp)
		}
	}
	e.count(len(ps.ended))
	for _, t := range ps.ended {
		e.ints(t.firstOffset, t.markerOffset)
	}
	return e
}

func decodeProducers(data []byte) (ps producers, err error) {
	d := decoder{rest: data}
	for n := d.count(); n > 0 && !d.bad; n-- {
		p := newProducer(d.int())
		p.epoch, p.coordinatorEpoch = int16(d.int()), int32(d.int())
		d.ints(&p.lastDataOffset, &p.markerOffset, &p.txnFirstOffset, &p.timestamp, &p.activeMs)
		count := d.count()
		d.require(count <= keptBatches && ps.byID[p.id] == nil)
		for ; int(p.count) < count && !d.bad; p.count++ {
			p.batches[p.count] = keptBatch{int32(d.int()), int32(d.int()), d.int(), d.int()}
		}
		if ps.insert(p); p.txnFirstOffset >= 0 {
			ps.open = append(ps.open, p.txnFirstOffset)
		}
	}
	slices.Sort(ps.open)
	for n := d.count(); n > 0 && !d.bad; n-- {
		ps.ended = append(ps.ended, endedTxn{d.int(), d.int()})
	}
	return ps, d.finish()
}

// Producers returns the state of every producer, in order of ID.
func (l *Log) Producers() []ProducerState {
	l.mu.Lock()
	defer l.mu.Unlock()
	states := make([]ProducerState, 0, len(l.producers.byID))
	for _, p := range l.producers.byID {
		states = append(states, ProducerState{p.id, p.epoch, p.lastSequence(), p.timestamp, p.coordinatorEpoch, p.txnFirstOffset})
	}
	slices.SortFunc(states, func(a, b ProducerState) int { return cmp.Compare(a.ProducerID, b.ProducerID) })
	return states
}

// HasProducer reports whether the log has any state for a producer.
func (l *Log) HasProducer(pid int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers.byID[pid] != nil
}
