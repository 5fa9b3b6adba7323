package sharestate

import "time"

// Range is a run of acquired offsets, both ends included.
type Range struct {
	First, Last int64
	Deliveries  int16 // The delivery count, this delivery included.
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

	// Acquire adds to these: what was taken, and how many records that is.
	Ranges []Range
	Count  int64

	lock *lock // It is made for the first record, and shared by the rest.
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

// Acquire locks what a fetch may have of the batch that holds the offsets from first up to end, and reports whether that
// is anything.
//
// A record that keeps coming back may be crashing its consumers, and those delivered with it would use up their
// deliveries too. So, as in Kafka, delivery is throttled: such records go out ever fewer at a time, and alone the last time.
func (w *Window) Acquire(fetch *Acquisition, first, end int64) bool {
	before, throttled := fetch.Count, false
	for offset := max(first, w.start); offset < end && offset <= w.End(); offset++ {
		// The whole batch is sent anyway, so a fetch that has begun it goes past its own limit and the window's.
		finishingBatch := fetch.Count > before && !fetch.Exact && !throttled
		if fetch.Wanted <= 0 && !finishingBatch {
			break
		}
		if offset == w.End() && !w.grow(fetch.Locks, finishingBatch) {
			break
		}
		candidate := &w.records[offset-w.start]
		if !candidate.available() {
			continue
		}

		if most, limited := fetch.throttleLimit(candidate.deliveries, end-first); limited {
			// A throttled record never joins ordinary ones, and on its last delivery it joins none at all.
			needsOwnFetch := !throttled || most == 1
			if fetch.Count > 0 && needsOwnFetch {
				fetch.Wanted = 0
				break
			}
			fetch.Wanted = min(fetch.Wanted, most)
			throttled = true
		}
		fetch.take(candidate, offset, fetch.Count > before)
	}

	if throttled {
		fetch.Wanted = 0
	}
	return fetch.Count > before
}

// grow adds one offset to the window, and reports false if the window is full.
func (w *Window) grow(locks int64, finishingBatch bool) bool {
	if size := int64(len(w.records)); size >= MaxSize || size >= locks && !finishingBatch {
		return false
	}
	w.records = append(w.records, record{})
	return true
}

// throttleLimit returns how many records may go out together with one that has been delivered so often. From half of the
// delivery limit on, that is half of its batch, and it halves with each further delivery.
func (l Limits) throttleLimit(deliveries int16, batchLength int64) (n int64, limited bool) {
	threshold := max(2, (l.Deliveries+1)/2)
	switch {
	case deliveries < threshold:
		return 0, false
	case deliveries >= l.Deliveries-1:
		return 1, true
	default:
		return max(1, batchLength>>(deliveries-threshold+1)), true
	}
}

// take locks one record, and adds its offset to the last range if that can grow, or else to a new one.
func (a *Acquisition) take(r *record, offset int64, sameBatch bool) {
	if a.lock == nil {
		a.lock = &lock{a.Owner, a.Deadline}
	}

	r.state, r.lock = Locked, a.lock
	r.deliveries++
	a.Wanted--
	a.Count++
	if n := len(a.Ranges); n > 0 {
		last := &a.Ranges[n-1]
		continues := last.Last+1 == offset && last.Deliveries == r.deliveries
		mayGrow := sameBatch || a.Exact || offset-last.First < a.RangeSize
		if continues && mayGrow {
			last.Last = offset
			return
		}
	}
	a.Ranges = append(a.Ranges, Range{offset, offset, r.deliveries})
}
