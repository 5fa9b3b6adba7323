package sharestate

import "time"

// Range is a run of acquired offsets, both ends included.
type Range struct {
	First, Last int64
	Deliveries  int16 // this one included
}

// Acquisition is what one fetch takes from one window.
type Acquisition struct {
	Limits
	Owner    Owner
	Deadline time.Time
	// Wanted is how many more records to take. Unless Exact, a batch that was begun is taken to its end.
	Wanted int64
	Exact  bool
	// RangeSize is the length from which a Range does not grow into another batch.
	RangeSize int64

	Ranges []Range
	Count  int64

	lock *lock
}

// Next returns the first run of offsets, at from or above, that may be acquired. It is empty if the window is full.
func (w *Window) Next(from int64, limits Limits) (first, end int64) {
	first = min(max(from, w.start), w.End())
	for first < w.End() && !w.records[first-w.start].available() {
		first++
	}
	for end = first; end < w.End(); end++ {
		if !w.records[end-w.start].available() {
			return first, end
		}
	}
	return first, max(end, w.start+min(limits.Locks, MaxSize))
}

// Acquire locks what a may have of the batch that holds the offsets from first up to end, and reports whether that
// is anything.
//
// A record that keeps coming back may be crashing its consumers, and those delivered with it would use up their
// deliveries too. So, as in Kafka, such records go out in ever smaller lots, and alone the last time.
func (w *Window) Acquire(a *Acquisition, first, end int64) bool {
	before, wary := a.Count, false
	for offset := max(first, w.start); offset < end && offset <= w.End(); offset++ {
		finishing := a.Count > before && !a.Exact && !wary
		if a.Wanted <= 0 && !finishing || offset == w.End() && !w.grow(a.Locks, finishing) {
			break
		}
		r := &w.records[offset-w.start]
		if !r.available() {
			continue
		}
		if lot, limited := a.lot(r.deliveries, end-first); limited {
			if a.Count > 0 && (!wary || lot == 1) {
				a.Wanted = 0
				break
			}
			a.Wanted, wary = min(a.Wanted, lot), true
		}
		a.take(r, offset, a.Count > before)
	}
	if wary {
		a.Wanted = 0
	}
	return a.Count > before
}

func (w *Window) grow(locks int64, finishingBatch bool) bool {
	if size := int64(len(w.records)); size >= MaxSize || size >= locks && !finishingBatch {
		return false
	}
	w.records = append(w.records, record{})
	return true
}

// lot returns how many records may go out together, from one that has been delivered so often.
func (l Limits) lot(deliveries int16, batchLength int64) (n int64, limited bool) {
	switch suspect := max(2, (l.Deliveries+1)/2); {
	case deliveries < suspect:
		return 0, false
	case deliveries >= l.Deliveries-1:
		return 1, true
	default:
		return max(1, batchLength>>(deliveries-suspect+1)), true
	}
}

func (a *Acquisition) take(r *record, offset int64, sameBatch bool) {
	if a.lock == nil {
		a.lock = &lock{a.Owner, a.Deadline}
	}
	r.lock, r.deliveries = a.lock, r.deliveries+1
	a.Wanted, a.Count = a.Wanted-1, a.Count+1
	if n := len(a.Ranges); n > 0 {
		last := &a.Ranges[n-1]
		if last.Last+1 == offset && last.Deliveries == r.deliveries && (sameBatch || a.Exact || offset-last.First < a.RangeSize) {
			last.Last = offset
			return
		}
	}
	a.Ranges = append(a.Ranges, Range{offset, offset, r.deliveries})
}
