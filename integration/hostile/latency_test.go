//go:build hostile

package hostile

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	// tripPause lies between two round trips of the normal client.
	tripPause = 50 * time.Millisecond
	// maxP99 is what the normal client's round trips must stay under.
	maxP99 = 500 * time.Millisecond
)

// trip is the times of one round trip.
type trip struct {
	Began                    time.Time
	Bytes                    int
	Produce, Consume, Commit time.Duration
}

func (t trip) total() time.Duration { return t.Produce + t.Consume + t.Commit }

type roundTripTimes struct {
	mu    sync.Mutex
	since time.Time
	trips []trip
}

func (r *roundTripTimes) add(t trip) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trips = append(r.trips, t)
}

func (r *roundTripTimes) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.since, r.trips = time.Now(), nil
}

// p99 also counts the round trips that a slow one has kept the client from beginning, each with the time that it would have had
// to wait. A single stall would otherwise be one sample among hundreds, however long it took.
func p99(trips []trip) time.Duration {
	var times []time.Duration
	for _, t := range trips {
		times = append(times, t.total())
		for wait := t.total() - tripPause; wait >= tripPause; wait -= tripPause {
			times = append(times, wait)
		}
	}
	slices.Sort(times)
	return times[(len(times)*99+99)/100-1]
}

// expectPrompt judges the normal client's round trips, and says where the slowest ones spent their time.
func (b *target) expectPrompt() {
	b.times.mu.Lock()
	since, trips := b.times.since, slices.Clone(b.times.trips)
	b.times.mu.Unlock()
	if len(trips) == 0 {
		b.Fatal("the normal client made no round trip")
	}

	slices.SortFunc(trips, func(x, y trip) int { return cmp.Compare(y.total(), x.total()) })
	const ms = time.Millisecond
	b.Logf("%d round trips: median %v, p99 %v, slowest %v",
		len(trips), trips[len(trips)/2].total().Round(ms), p99(trips).Round(ms), trips[0].total().Round(ms))
	for _, t := range trips[:min(5, len(trips))] {
		b.Logf("after %v, %d bytes: produce %v, consume %v, commit %v",
			t.Began.Sub(since).Round(ms), t.Bytes, t.Produce.Round(ms), t.Consume.Round(ms), t.Commit.Round(ms))
	}
	if p99(trips) >= maxP99 {
		b.Errorf("the normal client's p99 is not under %v", maxP99)
	}
}
