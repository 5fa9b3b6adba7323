package retry

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelaysDoubleUpToTheLimitAndStartOver(t *testing.T) {
	b := Backoff{Min: 2, Max: 9}
	got := []time.Duration{b.Last(), b.Next(), b.Next(), b.Next(), b.Next(), b.Next(), b.Last()}
	b.Reset()
	got = append(got, b.Last(), b.Next())
	if want := []time.Duration{0, 2, 4, 8, 9, 9, 9, 0, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// An operator may set replica.fetch.backoff.ms to 0, and the loop must still not spin.
func TestLimitOfZeroStillWaits(t *testing.T) {
	b := Backoff{Min: 5}
	if first, second := b.Next(), b.Next(); first != 5 || second != 5 {
		t.Errorf("got %v and %v, want the minimum", first, second)
	}
}

func TestSleepEndsAtTheFirstOfItsThreeCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		woken := make(chan struct{})
		close(woken)
		for _, c := range []struct {
			wake       chan struct{}
			most, took time.Duration
			live       bool
		}{{nil, time.Second, time.Second, true}, {woken, time.Second, 0, true}, {nil, time.Hour, 4 * time.Second, false}} {
			began := time.Now()
			live := Sleep(ctx, c.wake, c.most)
			if took := time.Since(began); took != c.took || live != c.live {
				t.Errorf("%+v: slept %v and returned %t", c, took, live)
			}
		}
	})
}
