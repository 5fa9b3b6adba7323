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
	w := Restore(Snapshot{})
	for _, want := range []string{
		"[{0 15 1}]", "[{0 15 2}]", "[{0 15 3}]", "[{0 7 4}]", "[{0 0 5}]", "[{1 1 5}]", "[{2 2 5}]",
	} {
		if got := acquire(w, Acquisition{Limits: Limits{5, 100}, Wanted: 500}, 0, 16); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
		w.ReleaseAll(0, 5)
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
		if got := acquire(Restore(Snapshot{}), c.a, 0, c.end); got != c.want {
			t.Errorf("%+v: got %s, want %s", c.a, got, c.want)
		}
	}
}

func TestAHugeGapCostsNoMemory(t *testing.T) {
	w := Restore(Snapshot{})
	acquire(w, Acquisition{Limits: Limits{5, 100}, Wanted: 1}, 0, 1)
	w.Skip(1, 1<<40)
	if w.End() != MaxSize {
		t.Fatalf("the window ends at %d", w.End())
	}
	if _, err := w.Acknowledge(0, []Ack{{0, 0, []int8{Accept}}}, 5, time.Time{}); err != nil {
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
	_, err := Restore(Snapshot{}).Acknowledge(0, huge, 5, time.Time{})
	if Validate(huge) != nil || !errors.Is(err, kerr.InvalidRecordState) {
		t.Errorf("all offsets: got %v", err)
	}
}

func FuzzParseSnapshot(f *testing.F) {
	f.Add(Snapshot{Start: -1}.AppendTo(nil))
	f.Add(Snapshot{7, []Span{{2, false, 1}, {1 << 50, true, 0}, {1, false, 0}}}.AppendTo(nil))
	f.Add([]byte{0, 2})
	f.Fuzz(func(t *testing.T, src []byte) {
		s, err := ParseSnapshot(slices.Clone(src))
		if err != nil {
			return
		}
		if again, err := ParseSnapshot(s.AppendTo(nil)); err != nil || !reflect.DeepEqual(again, s) {
			t.Fatalf("%v came back as %v, %v", s, again, err)
		}
		if w := Restore(s); w.End()-w.Start() > MaxSize {
			t.Fatalf("%v makes a window from %d to %d", s, w.Start(), w.End())
		}
	})
}
