package watchdog

import (
	"sync/atomic"
	"time"
)

// SyncBounds are the upper bounds of the buckets in SyncTimes.
var SyncBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 4 * time.Millisecond, 16 * time.Millisecond, 64 * time.Millisecond,
	250 * time.Millisecond, time.Second, 4 * time.Second, 16 * time.Second,
}

// SyncTimes counts syncs by how long they took. A sync of several paths together counts as one.
type SyncTimes struct {
	// Buckets counts each sync once. The last has no bound.
	Buckets [len(SyncBounds) + 1]atomic.Uint64
	// Total is the sum of the times, in nanoseconds.
	Total atomic.Int64
}

// SyncTimes returns the counters, which the caller only reads.
func (w *Watchdog) SyncTimes() *SyncTimes { return &w.syncTimes }

// countSince counts a sync that has just ended.
func (t *SyncTimes) countSince(start time.Time) {
	took, bucket := time.Since(start), 0
	for bucket < len(SyncBounds) && took > SyncBounds[bucket] {
		bucket++
	}
	t.Buckets[bucket].Add(1)
	t.Total.Add(int64(took))
}
