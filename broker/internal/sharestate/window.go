// Package sharestate is the state machine of one share group on one partition: which records are available, locked or
// finished, and how often each has been delivered. It has no clock, lock or I/O.
//
// Invariants:
//   - Every offset below Start is finished, and the one at Start is not.
//   - No offset from End on has been delivered.
//   - A record has at most one lock, and a finished record stays finished.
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

type record struct {
	lock       *lock
	deliveries int16
	finished   bool // accepted, rejected, given up, or not a record at all
}

func (r record) available() bool { return r.lock == nil && !r.finished }

func (r *record) release(limit int16) {
	if r.lock = nil; r.deliveries >= limit {
		*r = record{finished: true}
	}
}

// Window holds the offsets from the oldest unfinished record to the newest that was handed out.
type Window struct {
	start   int64
	records []record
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

// Snapshot returns what a successor needs to know.
func (w *Window) Snapshot() Snapshot {
	s := Snapshot{Start: w.start}
	for _, r := range w.records {
		if r.lock != nil {
			r.deliveries--
		}
		if n := len(s.Spans) - 1; n >= 0 && s.Spans[n].Finished == r.finished && s.Spans[n].Deliveries == r.deliveries {
			s.Spans[n].Length++
		} else {
			s.Spans = append(s.Spans, Span{1, r.finished, r.deliveries})
		}
	}
	return s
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

func (w *Window) trim() {
	for len(w.records) > 0 && w.records[0].finished {
		w.start, w.records = w.start+1, w.records[1:]
	}
}

// Advance gives up all below the log's start. It reports whether there was any.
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
		if l.deadline.After(now) && (next.IsZero() || l.deadline.Before(next)) {
			next = l.deadline
		}
		return !l.deadline.After(now)
	})
	return changed, next
}

// ReleaseAll releases an owner's locks, and reports whether it had any.
func (w *Window) ReleaseAll(owner Owner, limit int16) bool {
	return w.releaseIf(limit, func(l *lock) bool { return l.owner == owner })
}

func (w *Window) releaseIf(limit int16, over func(*lock) bool) (changed bool) {
	for i := range w.records {
		if r := &w.records[i]; r.lock != nil && over(r.lock) {
			r.release(limit)
			changed = true
		}
	}
	w.trim()
	return changed
}

// Locked reports whether any record is.
func (w *Window) Locked() bool {
	for _, r := range w.records {
		if r.lock != nil {
			return true
		}
	}
	return false
}
