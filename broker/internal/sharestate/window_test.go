package sharestate

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func acquire(w *Window, a Acquisition, first, end int64) string {
	w.Acquire(&a, first, end)
	return fmt.Sprint(a.Ranges)
}

func TestRecordsThatKeepComingBackGoOutInSmallerLots(t *testing.T) {
	w := Restore(Snapshot{}, Rules{})
	for _, want := range []string{
		"[{0 15 1}]", "[{0 15 2}]", "[{0 15 3}]", "[{0 7 4}]", "[{0 0 5}]", "[{1 1 5}]", "[{2 2 5}]",
	} {
		if got := acquire(w, Acquisition{Limits: Limits{5, 100}, Wanted: 500}, 0, 16); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
		w.ReleaseAll(0, Rules{Deliveries: 5})
		w.DropUnbatched()
	}
	if w.Start() != 3 {
		t.Errorf("the start is %d after three records were given up", w.Start())
	}
}

func TestLimitsOfOneAcquisition(t *testing.T) {
	for _, c := range []struct {
		a    Acquisition
		end  int64
		want string
	}{
		{Acquisition{Wanted: 3}, 10, "[{0 9 1}]"},
		{Acquisition{Wanted: 3, Exact: true}, 10, "[{0 2 1}]"},
		{Acquisition{Wanted: 500}, 150, "[{0 149 1}]"},
		{Acquisition{Wanted: 500, Exact: true}, 150, "[{0 99 1}]"},
		{Acquisition{Wanted: 1}, math.MaxInt32, fmt.Sprintf("[{0 %d 1}]", MaxSize-1)},
	} {
		c.a.Limits = Limits{5, 100}
		if got := acquire(Restore(Snapshot{}, Rules{}), c.a, 0, c.end); got != c.want {
			t.Errorf("%+v: got %s, want %s", c.a, got, c.want)
		}
	}
}

func TestAHugeGapCostsNoMemory(t *testing.T) {
	w := Restore(Snapshot{}, Rules{})
	acquire(w, Acquisition{Limits: Limits{5, 100}, Wanted: 1}, 0, 1)
	w.Skip(1, 1<<40)
	if w.End() != MaxSize {
		t.Fatalf("the window ends at %d", w.End())
	}
	if _, err := w.Acknowledge(0, []Ack{{0, 0, []int8{Accept}}}, Rules{Deliveries: 5}); err != nil {
		t.Fatal(err)
	}
	w.Skip(w.End(), 1<<40)
	if w.Start() != 1<<40 {
		t.Errorf("the window starts at %d", w.Start())
	}
}

func TestMalformedAcknowledgements(t *testing.T) {
	one := []int8{Accept}
	for _, acks := range [][]Ack{
		{{1, 0, one}}, {{-1, 0, one}}, {{0, 0, nil}}, {{0, 2, []int8{1, 1}}}, {{0, 0, []int8{5}}}, {{0, 0, []int8{-1}}},
		{{0, 1, one}, {1, 2, one}}, {{5, 5, one}, {0, 0, one}},
	} {
		if err := Validate(acks); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%v: got %v", acks, err)
		}
	}
	huge := []Ack{{0, math.MaxInt64, one}}
	_, err := Restore(Snapshot{}, Rules{}).Acknowledge(0, huge, Rules{Deliveries: 5})
	if Validate(huge) != nil || !errors.Is(err, kerr.InvalidRecordState) {
		t.Errorf("all offsets: got %v", err)
	}
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	rules := Rules{Backoff: time.Second, MaxBackoff: 5 * time.Second}
	for deliveries, want := range map[int16]time.Duration{1: 1, 2: 2, 3: 4, 4: 5, 1000: 5} {
		if got := rules.backoffAfter(deliveries); got != want*time.Second {
			t.Errorf("after %d deliveries: got %v", deliveries, got)
		}
	}
}

func TestTheFirstEncodingIsKeptWhereItWillDo(t *testing.T) {
	s := Snapshot{Start: 7, Spans: []Span{{Length: 2, Deliveries: 1}, {Length: 3, State: Finished}}}
	if got := s.AppendTo(nil); !slices.Equal(got, []byte{14, 4, 2, 6, 1}) {
		t.Errorf("got %v", got)
	}
}

func FuzzParseSnapshot(f *testing.F) {
	f.Add(Snapshot{Start: -1}.AppendTo(nil))
	f.Add(Snapshot{Start: 7, Spans: []Span{{2, Available, 1, false}, {1 << 50, Finished, 0, false}}}.AppendTo(nil))
	letters := Letters{1, 2, Batch{3, 4, [16]byte{255}, 5, true}}
	f.Add(Snapshot{7, []Span{{2, Rejected, 1, true}, {1, Waiting, 2, false}}, letters}.AppendTo(nil))
	f.Add([]byte{0, 2})
	f.Fuzz(func(t *testing.T, src []byte) {
		s, err := ParseSnapshot(slices.Clone(src))
		if err != nil {
			return
		}
		if again, err := ParseSnapshot(s.AppendTo(nil)); err != nil || !reflect.DeepEqual(again, s) {
			t.Fatalf("%v came back as %v, %v", s, again, err)
		}
		if w := Restore(s, Rules{}); w.End()-w.Start() > MaxSize {
			t.Fatalf("%v makes a window from %d to %d", s, w.Start(), w.End())
		}
	})
}
