package sharestate

import (
	"slices"
	"time"
)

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

// Rules are the time of a call, and the group's settings that say what becomes of a released record.
type Rules struct {
	Now                 time.Time
	Deliveries          int16         // share.delivery.count.limit
	LockDuration        time.Duration // share.record.lock.duration.ms
	Backoff, MaxBackoff time.Duration // share.retry.backoff.ms and share.retry.backoff.max.ms
}

// backoffAfter returns how long a record waits after that many deliveries.
func (r Rules) backoffAfter(deliveries int16) time.Duration {
	wait := r.Backoff
	for ; deliveries > 1 && wait < r.MaxBackoff; deliveries-- {
		wait *= 2
	}
	return min(wait, r.MaxBackoff)
}

// State is where a record stands. The values are stored in snapshots.
type State uint8

// The states of a record.
const (
	Available State = iota
	Finished        // It needs nothing more, or is not a record at all.
	Waiting         // Its back-off is not over.
	Rejected        // A member has rejected it.
	Exhausted       // It has had its limit of deliveries.
	Locked          // A member holds it. No snapshot has this state.
)

func (s State) dead() bool { return s == Rejected || s == Exhausted }

// lock is shared by the records that were acquired or renewed together. A waiting record has one too, for its deadline.
type lock struct {
	owner    Owner
	deadline time.Time
}

// record is the state of one offset.
type record struct {
	lock       *lock // It is nil unless the record is locked or waiting.
	deliveries int16 // How often it has been acquired, the current lock included.
	state      State
	inBatch    bool // It is dead, and in the open batch of letters.
}

func (r record) available() bool { return r.state == Available }

// backOff makes a record wait, or makes it available if the group has no back-off.
func (r *record) backOff(rules Rules) {
	r.state, r.lock = Available, nil
	if wait := rules.backoffAfter(r.deliveries); wait > 0 {
		r.state, r.lock = Waiting, &lock{deadline: rules.Now.Add(wait)}
	}
}

// Window holds the offsets from the oldest unfinished record to the newest that was handed out.
type Window struct {
	start   int64
	records []record // One for each offset from start on.
	dead    int      // How many of them are dead.
	letters Letters
}

// Restore returns the window that s describes, with no locks. A record that was waiting waits anew, so Expire must follow.
func Restore(s Snapshot, rules Rules) *Window {
	w := &Window{start: s.Start, letters: s.Letters}
	for _, span := range s.Spans {
		r := record{deliveries: span.Deliveries, state: span.State, inBatch: span.InBatch}
		if r.state == Waiting {
			r.backOff(rules)
		}
		for range min(span.Length, int64(MaxSize-len(w.records))) {
			w.records = append(w.records, r)
			if r.state.dead() {
				w.dead++
			}
		}
	}
	w.trim()
	return w
}

// Snapshot returns what the next leader needs to know. A delivery that is under way is not counted, since that leader will not
// know the lock, and must deliver the record again.
func (w *Window) Snapshot() Snapshot {
	snapshot := Snapshot{Start: w.start, Letters: w.letters}
	for rest := w.records; len(rest) > 0; {
		r, length := rest[0], 1
		for length < len(rest) && rest[length] == r {
			length++
		}
		rest = rest[length:]
		if r.state == Locked {
			r.state, r.deliveries = Available, r.deliveries-1
		}
		snapshot.add(Span{Length: int64(length), State: r.state, Deliveries: r.deliveries, InBatch: r.inBatch})
	}
	return snapshot
}

// release unlocks a record. One that has had its limit of deliveries is given up, so that it cannot block the group for ever.
func (w *Window) release(r *record, rules Rules) {
	if r.deliveries >= rules.Deliveries {
		w.giveUp(r, Exhausted)
	} else {
		r.backOff(rules)
	}
}

func (w *Window) giveUp(r *record, cause State) {
	r.state, r.lock = cause, nil
	w.dead++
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
	for len(w.records) > 0 && w.records[0].state == Finished {
		w.start, w.records = w.start+1, w.records[1:]
	}
}

// Advance finishes the offsets below the log's start, and reports whether there were any. A dead record is still owed its letter,
// so it keeps Start below the log's.
func (w *Window) Advance(logStart int64) (changed bool) {
	if logStart <= w.start {
		return false
	}
	gone := w.between(w.start, logStart)
	for i, r := range gone {
		if r.state != Finished && !r.state.dead() {
			gone[i], changed = record{state: Finished}, true
		}
	}
	w.trim()
	if len(w.records) == 0 {
		w.start, changed = max(w.start, logStart), true
	}
	return changed
}

// Skip finishes offsets that hold nothing to deliver: markers, aborted records and what compaction has removed.
// It leaves locked ones to their owners, and reports whether anything changed.
func (w *Window) Skip(first, end int64) (changed bool) {
	records := w.between(first, end)
	for i, r := range records {
		if r.available() {
			records[i], changed = record{state: Finished}, true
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
		w.records, changed = append(w.records, record{state: Finished}), true
	}
	return changed
}

// Expire releases the locks and ends the waits that have run out. It returns when the next one will, or zero if none is left.
func (w *Window) Expire(rules Rules) (changed bool, next time.Time) {
	for i := range w.records {
		r := &w.records[i]
		if r.lock != nil && !r.lock.deadline.After(rules.Now) {
			changed = true
			if r.state == Locked {
				w.release(r, rules)
			} else {
				r.state, r.lock = Available, nil
			}
		}
		if r.lock != nil && (next.IsZero() || r.lock.deadline.Before(next)) {
			next = r.lock.deadline
		}
	}
	return changed, next
}

// ReleaseAll releases an owner's locks, and reports whether it had any.
func (w *Window) ReleaseAll(owner Owner, rules Rules) (changed bool) {
	for i := range w.records {
		if r := &w.records[i]; r.state == Locked && r.lock.owner == owner {
			w.release(r, rules)
			changed = true
		}
	}
	return changed
}

// HasLocks reports whether an owner holds any record.
func (w *Window) HasLocks(owner Owner) bool {
	return slices.ContainsFunc(w.records, func(r record) bool { return r.state == Locked && r.lock.owner == owner })
}

// Count returns how many of the window's records are in a state.
func (w *Window) Count(state State) (n int64) {
	for _, r := range w.records {
		if r.state == state {
			n++
		}
	}
	return n
}

// Idle reports whether no record is locked, waiting or dead, so that nothing happens until the next fetch.
func (w *Window) Idle() bool {
	return !slices.ContainsFunc(w.records, func(r record) bool { return r.state != Available && r.state != Finished })
}
