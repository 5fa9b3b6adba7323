package schedule

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

func (r *rig) list(args private.ListTimersArgs) private.TimerPage {
	r.t.Helper()
	search := newTimerSearch(args)
	if err := search.search(context.Background(), r.runner, 0); err != nil {
		r.t.Fatalf("search: %v", err)
	}
	page, err := search.readPage()
	if err != nil {
		r.t.Fatalf("read the page: %v", err)
	}
	return page
}

func TestPagesListEachPendingRecordOnceByTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		r.target.keep = 0
		model := map[string]private.TimerPosition{}
		for range rapid.IntRange(0, 60).Draw(t, "records") {
			id, dueMs := strconv.Itoa(rapid.IntRange(0, 30).Draw(t, "id")), rapid.Int64Range(1e9, 1e9+9).Draw(t, "due")
			model[id] = private.TimerPosition{DueMs: startMs + dueMs, Offset: r.log.end}
			if rapid.Bool().Draw(t, "cancels") {
				delete(model, id)
				r.write(cancellation(id))
			} else {
				r.write(record("v", headerID, id, headerAt, at(dueMs)))
			}
		}

		var got []private.TimerPosition
		args := private.ListTimersArgs{Limit: rapid.IntRange(1, 5).Draw(t, "limit")}
		for more := true; more; {
			r.pass(time.Minute) // Records are copied forward between pages.
			page := r.list(args)
			for _, timer := range page.Timers {
				got, args.After = append(got, timer.TimerPosition), &timer.TimerPosition
				if byID := r.list(private.ListTimersArgs{ID: timer.ID, Limit: 9}).Timers; len(byID) != 1 || byID[0].Offset != timer.Offset {
					t.Fatalf("the look-up of %+v found %+v", timer, byID)
				}
			}
			more = page.More
		}
		if want := slices.SortedFunc(maps.Values(model), private.TimerPosition.Compare); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestATraceTellsHowEachRecordEnded(t *testing.T) {
	r := newRig(t)
	r.target.keep = 0
	want := map[int64]private.TimerState{}
	write := func(state private.TimerState, producer int64, record batch.Record) {
		want[r.log.end] = state
		r.log.add(batch.Build(batch.Header{ProducerID: producer, Transactional: producer >= 0}, []batch.Record{record}))
	}
	timer := func(id string, dueMs int64) batch.Record { return record("v", headerID, id, headerAt, at(dueMs)) }

	write(private.TimerPending, -1, record("v", headerAt, at(1e9)))
	write(private.TimerCancelled, -1, timer("a", 1e9))
	write(private.TimerReplaced, -1, timer("b", 1e9))
	write(private.TimerDelivered, -1, timer("c", 0))
	write(private.TimerDelivered, -1, timer("d", 300_000))
	write(private.TimerCancelled, -1, record("v", headerID, "e", headerEvery, "1m"))
	write(private.TimerIgnored, -1, record(string(make([]byte, 2000))))
	write(private.TimerAborted, 1, cancellation("d"))
	r.log.add(batch.BuildMarker(1, 0, 0, false, startMs))
	write(private.TimerSuperseded, -1, timer("f", 1e9))
	for range 3 {
		r.pass(time.Minute)
	}
	if r.log.Floor() == 0 {
		t.Fatal("nothing was copied forward")
	}

	write(private.TimerCancellation, -1, cancellation("a"))
	write(private.TimerPending, -1, timer("b", 1e9))
	write(private.TimerCancellation, -1, cancellation("c"))
	write(private.TimerCancellation, -1, cancellation("e"))
	write(private.TimerUncommitted, 2, timer("g", 0))
	r.log.add(noticesBatch([]notice{{order: order{tick: 1}, ids: []idHash{hashID([]byte("f"))}}}))
	r.pass(time.Hour)
	r.target.losesReply = true
	write(private.TimerDelivering, -1, timer("h", 0))
	r.pass(0)

	var all []int64
	for offset := range r.log.end + 1 {
		all = append(all, offset)
	}
	traces, err := r.traceRecords(t.Context(), all, maxTraceBytes)
	got := map[int64]private.TimerState{}
	for offset, trace := range traces {
		got[offset] = trace.State
	}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v\nwant %v", got, err, want)
	}

	traces, err = r.traceRecords(t.Context(), []int64{0, 1}, 1)
	if err != nil || traces[0].State != private.TimerPending || traces[1].State != private.TimerFinished {
		t.Errorf("a trace that is cut short gave %v, %v", traces, err)
	}
}

func TestARunnerThatCannotLoadItsLogSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.write(record("v", headerAt, at(0)))
		r.log.add(batch.BuildControl([]batch.Record{{Key: controlKey(firingType), Value: []byte("short")}}))
		r.log.watermark = r.log.end
		if p := r.describe(r.now()); !p.Loading || p.Obstacle != "" {
			t.Errorf("before its first step: %+v", p)
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r.run(ctx, new(clock.Clock), nil)
		if p := r.describe(r.now()); !p.Loading || p.Obstacle == "" {
			t.Errorf("after it has failed: %+v", p)
		}
	})
}
