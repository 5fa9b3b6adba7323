package sharestate

import "time"

// MaxSize bounds End less Start, and with it a Snapshot. Only a batch with very many records can reach it, since
// share.partition.max.record.locks is lower.
const MaxSize = 1 << 15

// Owner stands for a member while its share session lasts.
type Owner uint64

// Limits are a group's settings, which may change between calls.
type Limits struct {
	Deliveries int16 // share.delivery.count.limit
	Locks      int64 // share.partition.max.record.locks
}

// lock is shared by the records that were acquired or renewed together.
type lock struct {
	owner    Owner
	deadline time.Time
}

// record is the state of one offset.
type record struct {
	lock       *lock // It is nil unless a member holds the record.
	deliveries int16 // How often it has been acquired, the current lock included.
	finished   bool  // It was accepted, rejected or given up, or is not a record at all.
}

func (r record) available() bool { return r.lock == nil && !r.finished }

// release unlocks a record. One that has had its limit of deliveries is given up, so that it cannot block the group for ever.
func (r *record) release(limit int16) {
	r.lock = nil
	if r.deliveries >= limit {
		*r = record{finished: true}
	}
}

// Window holds the offsets from the oldest unfinished record to the newest that was handed out.
type Window struct {
	start   int64
	records []record // One for each offset from start on.
}

// Restore returns the window that s describes, with no locks.
func Restore(s Snapshot) *Window {
	w := &Window{start: s.Start}
	for _, span := range s.Spans {
		for range min(span.Length, int64(MaxSize-len(w.records))) {
			w.records = append(w.records, record{deliveries: span.Deliveries, finished: span.Finished})
		}
	}
	w.trim()
	return w
}

// Snapshot returns what the next leader needs to know. A delivery that is under way is not counted, since that leader will not
// know the lock, and must deliver the record again.
func (w *Window) Snapshot() Snapshot {
	snapshot := Snapshot{Start: w.start}
	for _, r := range w.records {
		if r.lock != nil {
			r.deliveries--
		}
		last := len(snapshot.Spans) - 1
		if last >= 0 && snapshot.Spans[last].Finished == r.finished && snapshot.Spans[last].Deliveries == r.deliveries {
			snapshot.Spans[last].Length++
		} else {
			snapshot.Spans = append(snapshot.Spans, Span{1, r.finished, r.deliveries})
		}
	}
	return snapshot
}

// Start is the share-partition start offset.
func (w *Window) Start() int64 { return w.start }

// End is the offset after the window.
func (w *Window) End() int64 { return w.start + int64(len(w.records)) }

// between returns the records in the window from first up to end.
func (w *Window) between(first, end int64) []record {
	index := func(offset int64) int64 { return min(max(offset, w.start), w.End()) - w.start }
	return w.records[index(first):index(max(first, end))]
}

// trim moves the start past the finished records.
func (w *Window) trim() {
	for len(w.records) > 0 && w.records[0].finished {
		w.start, w.records = w.start+1, w.records[1:]
	}
}

// Advance gives up the offsets below the log's start, and reports whether there were any.
func (w *Window) Advance(logStart int64) bool {
	if logStart <= w.start {
		return false
	}
	w.start, w.records = logStart, w.between(logStart, w.End())
	w.trim()
	return true
}

// Skip finishes offsets that hold nothing to deliver: markers, aborted records and what compaction has removed.
// It leaves locked ones to their owners, and reports whether anything changed.
func (w *Window) Skip(first, end int64) (changed bool) {
	records := w.between(first, end)
	for i, r := range records {
		if r.available() {
			records[i], changed = record{finished: true}, true
		}
	}
	w.trim()

	// The rest is for a range that reaches beyond the window. One that does not touch it is left for later.
	if first > w.End() || end <= w.End() {
		return changed
	}
	if len(w.records) == 0 {
		w.start = end
		return true
	}
	for w.End() < end && len(w.records) < MaxSize {
		w.records, changed = append(w.records, record{finished: true}), true
	}
	return changed
}

// Expire releases the locks that have run out. It returns when the next one will, or zero if none is left.
func (w *Window) Expire(now time.Time, limit int16) (changed bool, next time.Time) {
	changed = w.releaseIf(limit, func(l *lock) bool {
		if !l.deadline.After(now) {
			return true
		}
		if next.IsZero() || l.deadline.Before(next) {
			next = l.deadline
		}
		return false
	})
	return changed, next
}

// ReleaseAll releases an owner's locks, and reports whether it had any.
func (w *Window) ReleaseAll(owner Owner, limit int16) bool {
	return w.releaseIf(limit, func(l *lock) bool { return l.owner == owner })
}

// releaseIf releases each lock that isOver picks, and reports whether there was any.
func (w *Window) releaseIf(limit int16, isOver func(*lock) bool) (changed bool) {
	for i := range w.records {
		if r := &w.records[i]; r.lock != nil && isOver(r.lock) {
			r.release(limit)
			changed = true
		}
	}
	w.trim()
	return changed
}

// Locked reports whether any record is locked.
func (w *Window) Locked() bool {
	for _, r := range w.records {
		if r.lock != nil {
			return true
		}
	}
	return false
}
