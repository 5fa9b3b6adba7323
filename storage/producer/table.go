package producer

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// Table is the state of every producer after some prefix of a log. The zero value is that of an empty log.
type Table struct {
	byID map[int64]*state // It is nil while it is empty, so that an idle log holds no map.
	// numbered lists the IDs in byID for which IsNumbered holds, so that they can be found without a scan.
	numbered []int64

	// openTxns holds the first offset of each open transaction, in rising order.
	openTxns []int64
	// endedTxns holds the transactions whose markers are not committed yet. They still hold the last stable offset back,
	// since a truncation could remove the marker. Both fields rise: a transaction that began after another and ended
	// before it never decides the last stable offset, and is left out.
	endedTxns []endedTxn
}

type endedTxn struct{ firstOffset, markerOffset int64 }

// AbortedTxn describes a transaction whose records a read_committed consumer must drop.
type AbortedTxn struct {
	ProducerID, FirstOffset, MarkerOffset int64
	// StableOffset is the first offset that was still undecided after the marker. Every transaction that began below it had
	// ended by then, so a search for the aborts that overlap lower offsets can stop here.
	StableOffset int64
}

// IsEndedBy reports whether b is this transaction's abort marker. Compaction may have left only the marker's header.
func (t AbortedTxn) IsEndedBy(b batch.Batch) bool {
	commit, _, _ := b.Marker()
	isAbort := b.Control() && !commit
	return isAbort && b.BaseOffset() == t.MarkerOffset && b.ProducerID() == t.ProducerID
}

// Apply takes in the log's next batch, and reports the transaction that it aborts, if any.
func (t *Table) Apply(b batch.Batch, marker Marker, nowMs int64) (txn AbortedTxn, aborted bool) {
	id := b.ProducerID()
	if id < 0 {
		if b.ResetsProducers() {
			// The ended transactions stay, since their markers may not be committed yet.
			*t = Table{endedTxns: t.endedTxns}
		}
		return AbortedTxn{}, false
	}
	p := t.byID[id]
	if p == nil {
		p = t.insert(newState(id))
	}

	wasOpen, firstOffset := p.inTransaction(), p.txnFirstOffset
	p.apply(b, marker, nowMs)

	switch {
	case !wasOpen && p.inTransaction():
		t.openTxns = append(t.openTxns, p.txnFirstOffset)
	case wasOpen && !p.inTransaction():
		t.endTxn(firstOffset, b.BaseOffset())
		txn = AbortedTxn{ProducerID: id, FirstOffset: firstOffset, MarkerOffset: b.BaseOffset(), StableOffset: b.LastOffset() + 1}
		if len(t.openTxns) > 0 {
			txn.StableOffset = t.openTxns[0]
		}
		return txn, !marker.commit
	}
	return AbortedTxn{}, false
}

// endTxn moves a transaction from the open ones to the ended ones.
func (t *Table) endTxn(firstOffset, markerOffset int64) {
	if i, found := slices.BinarySearch(t.openTxns, firstOffset); found {
		t.openTxns = slices.Delete(t.openTxns, i, i+1)
	}

	keep := len(t.endedTxns)
	for keep > 0 && t.endedTxns[keep-1].firstOffset > firstOffset {
		keep--
	}
	t.endedTxns = append(t.endedTxns[:keep], endedTxn{firstOffset, markerOffset})
}

// insert adds a producer's state, in place of any that the table has for its ID.
func (t *Table) insert(p state) *state {
	if t.byID == nil {
		t.byID = map[int64]*state{}
	}
	t.byID[p.id] = &p

	if IsNumbered(p.id) && !slices.Contains(t.numbered, p.id) {
		t.numbered = append(t.numbered, p.id)
	}
	return &p
}

// OnHighWatermark forgets the ended transactions whose markers are now committed.
func (t *Table) OnHighWatermark(highWatermark int64) {
	committed := 0
	for committed < len(t.endedTxns) && t.endedTxns[committed].markerOffset < highWatermark {
		committed++
	}

	if committed == len(t.endedTxns) {
		t.endedTxns = t.endedTxns[:0] // The next transaction reuses the memory.
	} else {
		t.endedTxns = t.endedTxns[committed:]
	}
}

// LastStableOffset returns the offset below which every transaction is decided, and its marker committed.
func (t *Table) LastStableOffset(highWatermark int64) int64 {
	stable := highWatermark
	if len(t.openTxns) > 0 {
		stable = min(stable, t.openTxns[0])
	}
	if len(t.endedTxns) > 0 {
		stable = min(stable, t.endedTxns[0].firstOffset)
	}
	return stable
}

// Expire forgets the producers that have not written since cutoffMs, other than numbered ones and those in a transaction.
func (t *Table) Expire(cutoffMs int64) (changed bool) {
	before := len(t.byID)
	maps.DeleteFunc(t.byID, func(id int64, p *state) bool {
		return p.activeMs <= cutoffMs && !p.inTransaction() && !IsNumbered(id)
	})

	if len(t.byID) == 0 {
		t.byID = nil
	}
	return len(t.byID) != before
}

// Len returns the number of producers.
func (t *Table) Len() int { return len(t.byID) }

// Has reports whether the table has any state for a producer.
func (t *Table) Has(id int64) bool { return t.byID[id] != nil }

// OpenTransaction returns the first offset of a producer's open transaction, if it has one.
func (t *Table) OpenTransaction(id int64) (firstOffset int64, open bool) {
	p := t.byID[id]
	if p == nil {
		return none, false
	}
	return p.txnFirstOffset, p.inTransaction()
}

// LastOffsets yields for each producer an offset in the batch that carries its state: its last data batch, or its last
// marker if its epoch has no data. Compaction keeps those batches, so that a new replica learns of every producer.
func (t *Table) LastOffsets() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for _, p := range t.byID {
			offset := p.lastDataOffset
			if offset == none {
				offset = p.markerOffset
			}
			if !yield(offset) {
				return
			}
		}
	}
}

// Description is what DescribeProducers reports of one producer (KIP-664).
type Description struct {
	ProducerID       int64
	ProducerEpoch    int16
	LastSequence     int32 // It is -1 if the producer has no batch in this epoch.
	LastTimestamp    int64
	CoordinatorEpoch int32 // It is -1 before the producer's first marker.
	TxnFirstOffset   int64 // It is -1 if the producer has no open transaction.
}

// Describe returns every producer, in order of ID.
func (t *Table) Describe() []Description {
	all := make([]Description, 0, len(t.byID))
	for _, p := range t.byID {
		all = append(all, Description{p.id, p.epoch, p.lastSequence(), p.timestamp, p.coordinatorEpoch, p.txnFirstOffset})
	}
	slices.SortFunc(all, func(a, b Description) int { return cmp.Compare(a.ProducerID, b.ProducerID) })
	return all
}

// BelowStart returns a table of only the recent batches that lie below the log's start. It leaves out the producers that
// have not written since sinceMs, and keeps at most limit of the others, those that wrote last.
//
// The result has no transactions: if one still matters, a batch from the start on opens it again.
func (t *Table) BelowStart(start, sinceMs int64, limit int) Table {
	var found []state
	for _, p := range t.byID {
		if p.activeMs >= sinceMs && p.batchCount > 0 && p.batches[0].endOffset() <= start {
			found = append(found, p.belowStart(start))
		}
	}
	slices.SortFunc(found, func(a, b state) int { return cmp.Compare(b.lastDataOffset, a.lastDataOffset) })

	var below Table
	for _, p := range found[:min(len(found), limit)] {
		below.insert(p)
	}
	return below
}

func (p *state) belowStart(start int64) state {
	below := newState(p.id)
	below.epoch, below.activeMs = p.epoch, p.activeMs
	for _, b := range p.recentBatches() {
		if b.endOffset() <= start {
			below.remember(b)
			below.lastDataOffset, below.timestamp = b.endOffset()-1, b.timestamp
		}
	}
	return below
}
