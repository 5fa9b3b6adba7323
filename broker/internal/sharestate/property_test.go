package sharestate

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const (
	modelBatch = 4  // offsets in each batch of the model's log
	modelEnd   = 80 // of that log
	lockTime   = 10 * time.Second
)

// fate is what the members and the log have been told of one offset.
type fate struct {
	deliveries int16
	owner      Owner // 0 for none
	deadline   time.Time
	waitsUntil time.Time // zero unless it backs off
	dead       State     // Rejected or Exhausted while it is owed a letter
	inBatch    bool
	finished   bool
}

// model follows a Window from outside, offset by offset.
type model struct {
	w        *Window
	limits   Limits
	now      time.Time
	backoff  time.Duration // the first, which doubles up to four times that
	letters  Letters
	logStart int64
	fates    [modelEnd + 1]fate // the last is never delivered
	empty    [modelEnd / modelBatch]bool
}

func (m *model) release(f *fate) {
	f.owner = 0
	if f.deliveries >= m.limits.Deliveries {
		f.dead = Exhausted
	} else if m.backoff > 0 {
		f.waitsUntil = m.now.Add(m.backoff << min(f.deliveries-1, 2))
	}
}

func (m *model) rules() Rules {
	return Rules{Now: m.now, Deliveries: m.limits.Deliveries, LockDuration: lockTime, Backoff: m.backoff, MaxBackoff: 4 * m.backoff}
}

func (m *model) listDead(inBatch bool) (list []DeadRecord) {
	for offset, f := range m.fates {
		if f.dead != 0 && f.inBatch == inBatch {
			list = append(list, DeadRecord{int64(offset), f.deliveries, f.dead})
		}
	}
	return list
}

// writeLetters opens a batch, or else ends the open one in either way.
func (m *model) writeLetters(t *rapid.T) {
	open, unbatched := m.listDead(true), m.listDead(false)
	switch {
	case len(open) > 0 && rapid.Bool().Draw(t, "written"):
		m.w.FinishBatch()
		m.letters.Written += int64(len(open))
		for _, r := range open {
			m.fates[r.Offset] = fate{finished: true}
		}
	case len(open) > 0:
		m.w.AbandonBatch()
		for _, r := range open {
			m.fates[r.Offset].inBatch = false
		}
	case len(unbatched) > 0:
		m.letters.Batch = Batch{9, m.letters.Batch.Number + 1, [16]byte{200, 15: 1}, 2, true}
		chosen := unbatched[:rapid.IntRange(1, len(unbatched)).Draw(t, "letters")]
		m.w.OpenBatch(m.letters.Batch, chosen)
		for _, r := range chosen {
			m.fates[r.Offset].inBatch = true
		}
	}
}

func (m *model) dropDead(*rapid.T) {
	m.w.DropUnbatched()
	for _, r := range m.listDead(false) {
		m.fates[r.Offset] = fate{finished: true}
		m.letters.Dropped++
	}
}

func (m *model) start() (offset int64) {
	for m.fates[offset].finished {
		offset++
	}
	return offset
}

// fetch goes through the log as a leader does.
func (m *model) fetch(t *rapid.T, a *Acquisition) {
	a.Limits, a.Deadline = m.limits, m.now.Add(lockTime)
	wanted := a.Wanted
	for from := int64(0); a.Wanted > 0; {
		m.w.Advance(m.logStart)
		first, end := m.w.Next(from, m.limits)
		if first >= min(end, modelEnd) || first < max(from, m.logStart) {
			break
		}
		first -= first % modelBatch
		from = first + modelBatch
		if !m.empty[first/modelBatch] {
			m.w.Acquire(a, first, from)
			continue
		}
		m.w.Skip(first, from)
		for offset := first; offset < from; offset++ {
			m.fates[offset].finished = true
		}
	}
	count := int64(0)
	for _, r := range a.Ranges {
		for offset := r.First; offset <= r.Last; offset++ {
			f := &m.fates[offset]
			isHeld := f.owner != 0 || f.dead != 0 || !f.waitsUntil.IsZero()
			if f.finished || isHeld || r.Deliveries != f.deliveries+1 || r.Deliveries > m.limits.Deliveries {
				t.Fatalf("offset %d, which is %+v, is in %+v", offset, *f, r)
			}
			if r.Deliveries == m.limits.Deliveries && r.Deliveries > 2 && a.Count > 1 {
				t.Fatalf("the last delivery of offset %d is not alone in %v", offset, a.Ranges)
			}
			*f, count = fate{deliveries: r.Deliveries, owner: a.Owner, deadline: a.Deadline}, count+1
		}
	}
	if count != a.Count || a.Exact && count > wanted || count >= wanted+modelBatch {
		t.Fatalf("%d records were wanted, and %d counted in %v", wanted, a.Count, a.Ranges)
	}
}

func (m *model) acknowledge(t *rapid.T, owner Owner, acks []Ack) {
	start, allowed := m.start(), true
	for _, a := range acks {
		for offset := max(a.First, start); offset <= a.Last; offset++ {
			allowed = allowed && m.fates[offset].owner == owner
		}
	}
	if _, err := m.w.Acknowledge(owner, acks, m.rules()); Validate(acks) != nil || (err == nil) != allowed {
		t.Fatalf("%v from %d: got %v", acks, owner, err)
	}
	for _, a := range acks {
		for offset := max(a.First, start); allowed && offset <= a.Last; offset++ {
			f := &m.fates[offset]
			switch a.Types[int(offset-a.First)%len(a.Types)] {
			case Renew:
				f.deadline = m.now.Add(lockTime)
			case Release:
				m.release(f)
			case Reject:
				f.owner, f.dead = 0, Rejected
			default:
				f.owner, f.finished = 0, true
			}
		}
	}
}

func (m *model) drawAcks(t *rapid.T) {
	first := min(max(0, m.start()+rapid.Int64Range(-1, 12).Draw(t, "first")), modelEnd)
	owner := max(m.fates[first].owner, 1)
	var acks []Ack
	for range rapid.IntRange(1, 2).Draw(t, "acks") {
		if last := first + rapid.Int64Range(0, 3).Draw(t, "length"); last <= modelEnd {
			n := rapid.SampledFrom([]int{1, int(last - first + 1)}).Draw(t, "types")
			types := rapid.SliceOfN(rapid.SampledFrom([]int8{Release, Accept, Renew, Release, Reject, Gap}), n, n).Draw(t, "type")
			acks, first = append(acks, Ack{first, last, types}), last+1
		}
	}
	m.acknowledge(t, owner, acks)
}

func (m *model) pass(t *rapid.T, d time.Duration) {
	m.now = m.now.Add(d)
	var want time.Time
	for i := range m.fates {
		f := &m.fates[i]
		if !f.waitsUntil.After(m.now) {
			f.waitsUntil = time.Time{}
		}
		if f.owner != 0 && !f.deadline.After(m.now) {
			m.release(f)
		}
		due := f.waitsUntil
		if f.owner != 0 {
			due = f.deadline
		}
		if !due.IsZero() && (want.IsZero() || due.Before(want)) {
			want = due
		}
	}
	if _, next := m.w.Expire(m.rules()); !next.Equal(want) || m.w.Idle() != (want.IsZero() && m.w.Dead() == 0) {
		t.Fatalf("the next lock runs out at %v, not %v", want, next)
	}
}

func (m *model) leave(t *rapid.T) {
	owner := Owner(rapid.Uint64Range(1, 3).Draw(t, "owner"))
	m.w.ReleaseAll(owner, m.rules())
	for i := range m.fates {
		if m.fates[i].owner == owner {
			m.release(&m.fates[i])
		}
	}
}

func (m *model) failOver(t *rapid.T) {
	s, err := ParseSnapshot(m.w.Snapshot().AppendTo(nil))
	if err != nil {
		t.Fatal(err)
	}
	m.w = Restore(s, m.rules())
	for i := range m.fates {
		if f := &m.fates[i]; f.owner != 0 {
			f.owner, f.deliveries = 0, f.deliveries-1
		} else if !f.waitsUntil.IsZero() {
			m.release(f)
		}
	}
}

func (m *model) deleteRecords(t *rapid.T) {
	start := min(m.start()+rapid.Int64Range(-2, 6).Draw(t, "start"), modelEnd)
	m.w.Advance(start)
	for offset := range start {
		if m.fates[offset].dead == 0 {
			m.fates[offset] = fate{finished: true}
		}
	}
	m.logStart = max(m.logStart, start)
}

func (m *model) check(t *rapid.T) {
	m.w.Advance(m.logStart)
	start, finished := m.start(), int64(0)
	for _, f := range m.fates[start:m.w.End()] {
		if f.finished {
			finished++
		}
	}
	if s := m.w.Snapshot(); s.Start != start || s.Finished() != finished {
		t.Fatalf("got %+v, want the start at %d and %d finished", s, start, finished)
	}
	_, open := m.w.Batch()
	sameDead := slices.Equal(open, m.listDead(true)) && slices.Equal(m.w.Unbatched(), m.listDead(false))
	if s := m.w.Snapshot(); !sameDead || s.Letters != m.letters || s.Dead() != int64(m.w.Dead()) {
		t.Fatalf("got %+v, want %+v with %v in the batch and %v besides", s, m.letters, m.listDead(true), m.listDead(false))
	}
	if size := m.w.End() - start; size >= m.limits.Locks+modelBatch {
		t.Fatalf("the window holds %d offsets", size)
	}
}

func TestWindowAgreesWithItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{w: Restore(Snapshot{}, Rules{}), now: time.Unix(1, 0)}
		m.limits = Limits{rapid.Int16Range(2, 7).Draw(t, "deliveries"), rapid.Int64Range(1, 30).Draw(t, "locks")}
		m.backoff = time.Duration(rapid.IntRange(0, 2).Draw(t, "back-off")) * time.Second
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(m.empty)-1), 0, 4).Draw(t, "markers") {
			m.empty[i] = true
		}
		fetch := func(t *rapid.T) {
			m.fetch(t, &Acquisition{
				Owner: Owner(rapid.Uint64Range(1, 3).Draw(t, "owner")), Wanted: rapid.Int64Range(1, 12).Draw(t, "wanted"),
				Exact: rapid.Bool().Draw(t, "exact"), RangeSize: rapid.Int64Range(0, 8).Draw(t, "range"),
			})
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "fetch": fetch, "fetch again": fetch, "acknowledge": m.drawAcks, "acknowledge again": m.drawAcks,
			"leave": m.leave, "fail over": m.failOver, "delete records": m.deleteRecords,
			"write letters": m.writeLetters, "drop": m.dropDead,
			"wait": func(t *rapid.T) { m.pass(t, time.Duration(rapid.IntRange(1, 10).Draw(t, "seconds"))*time.Second) },
		})
		// Whatever came before, each fetch of a consumer that never answers gets on, until all is given up.
		for len(m.listDead(true)) > 0 {
			m.writeLetters(t)
		}
		for round := 0; m.start() < modelEnd; round++ {
			if round > modelEnd*int(m.limits.Deliveries) {
				t.Fatalf("stuck at %+v", m.w.Snapshot())
			}
			m.fetch(t, &Acquisition{Owner: 1, Wanted: 10})
			m.pass(t, lockTime)
			m.pass(t, 4*m.backoff)
			m.dropDead(t)
		}
		m.check(t)
	})
}
