package schedule

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

func TestRecordsComeAtTheirTimesToTheMillisecond(t *testing.T) {
	r := newRig(t)
	r.write(record("far", headerAfter, "300d"), record("second", headerAt, at(2000)), record("first", headerAfter, "1s"))
	r.pass(time.Second)
	r.wantDelivered()
	if sleep, _ := r.step(context.Background(), r.now()); sleep != time.Millisecond {
		t.Fatalf("the runner sleeps %v, want 1ms", sleep)
	}
	r.pass(time.Millisecond)
	r.wantDelivered("first")
	r.pass(998 * time.Millisecond)
	r.wantDelivered("first")
	r.pass(time.Millisecond)
	r.wantDelivered("first", "second")
}

func TestAnOpenTransactionHoldsNothingUp(t *testing.T) {
	r := newRig(t)
	r.log.add(batch.Build(batch.Header{Transactional: true}, []batch.Record{record("undecided", headerAt, "0")}))
	r.write(record("plain", headerAt, "0"))
	r.pass(0)
	r.wantDelivered("plain")
}

func TestABacklogFitsTheTargetsBatchSize(t *testing.T) {
	r := newRig(t)
	r.target.maxBytes = 5000
	var want []string
	for i := range 3000 {
		want = append(want, strconv.Itoa(i))
		r.write(record(want[i], headerAt, at(0)))
	}
	r.pass(0)
	r.wantDelivered(want...)
	if sizes := r.target.batchSize; slices.Max(sizes) > 5000 || len(sizes) > 50 {
		t.Fatalf("batches of %v bytes", sizes)
	}
}

func TestOneFarOffRecordIsCopiedOnceAndFreesTheRest(t *testing.T) {
	r := newRig(t)
	r.write(record("far", headerAfter, "1d"))
	for range 3 {
		r.write(record(strings.Repeat("x", 500<<10), headerAt, "0"))
	}
	for range 4 {
		r.pass(time.Minute)
	}
	if r.log.Floor() < 4 {
		t.Fatalf("the floor is %d, which holds finished records", r.log.Floor())
	}
	r.target.keep, r.target.values = 0, nil
	r.pass(time.Minute)
	end := r.log.end
	for range 4 {
		r.pass(time.Minute)
	}
	if r.log.end != end {
		t.Fatalf("an idle schedule grew from %d to %d", end, r.log.end)
	}
	r.log.start = r.log.Floor()
	r.takeOver()
	r.pass(day)
	r.wantDelivered("far")
}

func TestRecordsFromBeforeTheSettingFireIfTheyHaveATime(t *testing.T) {
	r := newRig(t)
	header := batch.NoProducer()
	header.Codec = batch.Snappy
	r.log.add(batch.Build(header, []batch.Record{record("plain"), record("one", headerAt, "1"), record("two", headerAt, "2")}))
	r.pass(0)
	r.wantDelivered("one", "two")
}

func TestARecordThatChangedOnDiskIsNotDelivered(t *testing.T) {
	r := newRig(t)
	r.write(record("value", headerAfter, "1s"))
	r.pass(0)
	stored := r.log.batches[0]
	stored[strings.Index(string(stored), "value")] ^= 1
	r.log.nowMs += 2000
	var err error
	for i := 0; err == nil && i < 10; i++ {
		r.log.watermark = r.log.end
		_, err = r.step(context.Background(), r.now())
	}
	r.wantDelivered()
	if err == nil || !r.log.suspected {
		t.Fatalf("got %v, and suspected is %v", err, r.log.suspected)
	}
}

func TestStatsCountWhatIsPendingAndLate(t *testing.T) {
	r := newRig(t)
	want := func(want stats) {
		t.Helper()
		if got := r.stats(); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	r.write(record("a", headerAt, at(0)), record("b", headerAt, at(1000)), record("c", headerAt, at(2500)), record("d", headerAt, at(9000)))
	want(stats{loading: 1})
	r.target.losesReply = true
	r.pass(0)
	r.pass(3 * time.Second)
	want(stats{pending: 4, late: 2, lateness: 3 * time.Second, firstDueMs: startMs})
	r.target.losesReply = false
	r.pass(0)
	want(stats{pending: 1, firstDueMs: startMs + 9000, delivered: 3})
}

// cost is the most memory that s can take. Garbage may grow to the size of the live heap.
func cost(s *state) (bytes int) {
	for _, p := range s.pages {
		bytes += len(p.mapping)
	}
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only marks what pools hold
	runtime.ReadMemStats(&m)
	return bytes + len(s.byID.mapping) + 2*int(m.HeapAlloc)
}

// timers applies count records with IDs from first on.
func timers(t fataler, s *state, first, count int) {
	records := make([]batch.Record, count)
	for i := range records {
		records[i] = record("v", headerAt, strconv.Itoa((first+i)*7919%1_000_000), headerID, strconv.Itoa(first+i))
	}
	b := batch.Build(batch.NoProducer(), records)
	b.SetBaseOffset(s.next)
	decoded, err := appendDecoded(nil, b, 0, nil)
	if err == nil {
		err = s.apply(decodedBatch{b, decoded})
	}
	s.firstDue() // A runner looks after each batch, so it has the heap.
	s.maybeSweep(idleSweepShare)
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// A sixteenth of a million has the same ratio of table to entries. The benchmark measures the whole.
func TestMemoryOfPendingRecords(t *testing.T) {
	const count, perBatch, budget = 1_000_000 / 16, 500, 90 << 20 / 16
	s := newState(0)
	defer s.free()
	before, most := cost(s), 0
	for n := 0; n < count+count/4; n += perBatch { // the last ones replace the first
		timers(t, s, n%count, perBatch)
		if n >= count {
			most = max(most, cost(s)-before)
		}
	}
	t.Logf("%d bytes for each record", most/count)
	if s.pending != count || most > budget || most < 40*count {
		t.Fatalf("%d pending records take %d bytes, want %d in %d", s.pending, most, count, budget)
	}
}

func TestPagesComeAndGo(t *testing.T) {
	r := newRig(t)
	defer r.close()
	var want []string
	for range 2 {
		records := make([]batch.Record, 2*pageEntries+1)
		for i := range records { // due in the reverse of their order
			records[i] = record(strconv.Itoa(len(records)-1-i), headerAt, strconv.Itoa(len(records)-i))
			want = append(want, strconv.Itoa(i))
		}
		r.write(records...)
		r.pass(0)
		r.wantDelivered(want...)
		if len(r.state.pages) > 1 {
			t.Fatalf("%d pages are left", len(r.state.pages))
		}
	}
}

// A sweep holds deliveries up. This is its worst case: all that it drops is still in the heap and the table.
func BenchmarkSweepOfAMillion(b *testing.B) {
	s := newState(0)
	defer s.free()
	next := 0
	for b.Loop() {
		b.StopTimer()
		for ; s.pending < 1_125_000; next += 500 {
			timers(b, s, next, 500)
		}
		for i := int32(0); i < s.count; i += 9 {
			s.finish(s.at(i), private.TimerDelivered)
		}
		b.StartTimer()
		s.forgetFinished()
	}
}
