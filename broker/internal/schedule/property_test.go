package schedule

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// wish is a client's record, as the model knows it.
type wish struct {
	id, value        string
	cancel, aborted  bool
	producer         int64 // -1 outside a transaction
	offset, dueMs    int64
	decidedAt, ackMs int64 // the offset that commits it, and when the watermark passed that; -1 before
}

// history is a rig under random writes and faults.
type history struct {
	*rig
	t      *rapid.T
	wishes []*wish
	serial int
	early  *runner // While it is set, it takes the steps.
}

// stepOnce lets an early runner go on for as long as it can, or as chance has it.
func (h *history) stepOnce() {
	if h.early == nil {
		h.rig.stepOnce()
		return
	}
	_, err := h.early.stepEarly(h.t.Context(), h.now())
	if !errors.Is(err, errNeedsWholeState) {
		h.compareWithEarly()
	}
	if errors.Is(err, errNeedsWholeState) || h.draw(0, 15) == 15 {
		h.endEarly()
	}
}

// compareWithEarly loads the whole state, which must have the same near timers as the early runner's.
func (h *history) compareWithEarly() {
	until := h.early.state.horizon.untilMs
	near := func(r *runner) (entries []entry) {
		err := r.withState(h.t.Context(), func(s *state) {
			for e := range s.byDueTime {
				if e.dueMs() <= until {
					entries = append(entries, *e)
				}
			}
		})
		if err != nil {
			h.t.Fatal(err)
		}
		return entries
	}
	if got, want := near(h.early), near(h.runner); !slices.Equal(got, want) {
		h.t.Fatalf("the early runner has %+v, want %+v", got, want)
	}
}

func (h *history) endEarly() {
	if h.early != nil {
		h.takeOverFrom(h.early)
		h.early = nil
	}
}

func (h *history) draw(lo, hi int) int { return rapid.IntRange(lo, hi).Draw(h.t, "n") }

func (h *history) produce() {
	header := batch.NoProducer()
	if h.draw(0, 2) == 0 {
		header = batch.Header{ProducerID: int64(h.draw(0, 1)), Transactional: true}
	}
	var records []batch.Record
	for i := range h.draw(1, 3) {
		h.serial++
		w := &wish{value: strconv.Itoa(h.serial), producer: header.ProducerID, offset: h.log.end + int64(i), decidedAt: -1, ackMs: -1}
		w.dueMs = (h.log.nowMs/1000 + rapid.SampledFrom([]int64{0, 1, 3, 1000}).Draw(h.t, "seconds")) * 1000
		headers := []string{headerAt, at(w.dueMs - startMs)}
		w.id = rapid.SampledFrom([]string{"a", "b", "c", ""}).Draw(h.t, "id")
		if w.id != "" {
			headers, w.cancel = append(headers, headerID, w.id), h.draw(0, 2) == 0
		}
		r := record(w.value, headers...)
		if w.cancel {
			r.Value = nil
		}
		if !header.Transactional {
			w.decidedAt = w.offset
		}
		records, h.wishes = append(records, r), append(h.wishes, w)
	}
	h.log.add(batch.Build(header, records))
}

func (h *history) endTransaction(producer int64, commit bool) {
	for _, w := range h.wishes {
		if w.producer == producer && w.decidedAt < 0 {
			w.decidedAt, w.aborted = h.log.end, !commit
		}
	}
	h.log.add(batch.BuildMarker(producer, 0, 0, commit, h.log.nowMs))
}

// boundary picks the start of a batch, or the log's end, from lo up to hi.
func (h *history) boundary(lo, hi int64) int64 {
	choices := []int64{lo}
	for _, b := range h.log.batches {
		if end := b.LastOffset() + 1; lo < end && end <= hi {
			choices = append(choices, end)
		}
	}
	return rapid.SampledFrom(choices).Draw(h.t, "boundary")
}

func (h *history) commitTo(watermark int64) {
	h.log.watermark = watermark
	for _, w := range h.wishes {
		if w.ackMs < 0 && 0 <= w.decidedAt && w.decidedAt < watermark {
			w.ackMs = h.log.nowMs
		}
	}
}

// failOver elects a replica that has all that was committed, but may know an
// older watermark and floor.
func (h *history) failOver() {
	l := h.log
	l.end = h.boundary(l.watermark, l.end)
	l.batches = l.batches[:l.find(l.end)]
	h.wishes = slices.DeleteFunc(h.wishes, func(w *wish) bool { return w.offset >= l.end })
	for _, w := range h.wishes {
		if w.decidedAt >= l.end {
			w.decidedAt, w.aborted = -1, false
		}
	}
	committed := l.watermark
	l.floor = rapid.Int64Range(l.start, l.Floor()).Draw(h.t, "floor")
	l.watermark = h.boundary(l.floor, committed)
	h.takeOver()
	h.early = nil
	if h.draw(0, 2) > 0 {
		h.early = h.newEarlyRunner(h.now().Add(time.Duration(h.draw(1, 3000)) * time.Millisecond))
	}
	h.stepOnce()
	l.watermark = committed
}

func (h *history) act() {
	switch n := h.draw(0, 19); {
	case n < 3:
		h.produce()
	case n < 4:
		h.endTransaction(int64(h.draw(0, 1)), h.draw(0, 2) > 0)
	case n < 5:
		h.commitTo(h.boundary(h.log.watermark, h.log.end))
	case n < 6:
		h.failOver()
	case n < 7:
		h.log.start = h.boundary(h.log.start, h.log.Floor())
	case n < 8:
		h.state.forgetFinished()
	case n < 10:
		h.target.down, h.target.losesReply = h.draw(0, 4) == 4, h.draw(0, 2) == 2
	case n < 13:
		h.log.nowMs += rapid.SampledFrom([]int64{1100, 999, 1}).Draw(h.t, "ms")
	default:
		for range h.draw(1, 4) {
			h.commitTo(h.log.end)
			h.stepOnce()
		}
	}
}

// allowed returns how often the wish at index i may be delivered.
func (h *history) allowed(i int) (least, most int) {
	w := h.wishes[i]
	if w.cancel || w.aborted {
		return 0, 0
	}
	least, most = 1, 1
	for _, later := range h.wishes[i+1:] {
		if w.id != "" && later.id == w.id && !later.aborted {
			least = 0
			if later.ackMs < w.dueMs || later.decidedAt <= w.decidedAt {
				most = 0
			}
		}
	}
	return least, most
}

func (h *history) verify() {
	positions := map[string][]int{}
	for i, value := range h.target.values {
		positions[value] = append(positions[value], i)
	}
	lastOfTime := map[int64]int{}
	for i, w := range h.wishes {
		got := positions[w.value]
		delete(positions, w.value)
		if least, most := h.allowed(i); len(got) < least || len(got) > most {
			h.t.Fatalf("%+v came %d times, want %d to %d", *w, len(got), least, most)
		}
		if len(got) == 0 {
			continue
		}
		if stamp := h.target.stamps[got[0]]; stamp < max(w.dueMs, w.ackMs) {
			h.t.Fatalf("%+v came early, at %d", *w, stamp)
		}
		if w.producer < 0 {
			if got[0] < lastOfTime[w.dueMs] {
				h.t.Fatalf("%+v overtook an earlier record with its time", *w)
			}
			lastOfTime[w.dueMs] = got[0]
		}
	}
	if len(positions) > 0 {
		h.t.Fatalf("records that never committed came: %v", positions)
	}
}

func TestRandomHistoriesDeliverEachRecordOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &history{rig: newRig(t), t: t}
		h.target.keep, h.target.maxBytes = 0, h.draw(100, 400)
		h.log.beforeAppend = func() {
			if h.draw(0, 1) == 0 {
				h.produce()
			}
		}
		for range 150 {
			h.act()
		}
		h.endEarly()
		h.log.beforeAppend, h.target.down, h.target.losesReply = nil, false, false
		h.endTransaction(0, true)
		h.endTransaction(1, false)
		h.commitTo(h.log.end)
		for _, d := range []time.Duration{0, time.Hour, time.Minute, time.Minute} {
			h.pass(d)
		}
		h.verify()
		if stats := h.stats(); stats.pending != 0 || h.log.Floor() != h.log.end {
			t.Fatalf("at rest: %+v, floor %d, end %d", stats, h.log.Floor(), h.log.end)
		}
	})
}
