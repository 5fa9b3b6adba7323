package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

const (
	// A window is never smaller than replica.fetch.max.bytes, taken within these bounds.
	smallestWindowFloor = 16 << 10
	largestWindowFloor  = 1 << 20
	// A partition's backlog may be this many fetches long. More would not make a follower any faster.
	backlogFetches = 4
)

// sendWindow bounds the bytes that one fetcher of another broker has yet to copy from this one, over all of its partitions. Its
// size follows what that fetcher copied lately, so the backlog is short in time on a link of any speed. A fetcher that is stuck
// holds up only the writers of its own partitions.
//
// The bound is loose. A batch of any size gets in while the window is not full, and partitions reserve at the same time.
type sendWindow struct {
	fetcher uint16

	// size and used are in bytes.
	size, used atomic.Int64
	// progressAt is the Manager.uptime at which bytes were last confirmed, or at which used rose from 0.
	progressAt atomic.Int64

	// head has one slot, which the first of the writers that wait for room holds. queued counts them all.
	head   chan struct{}
	queued atomic.Int32

	// released is closed when there may be room again. It is nil while nobody waits.
	released atomic.Pointer[chan struct{}]

	// mu guards the fields below. Only the requests of the window's one fetcher take it.
	mu sync.Mutex
	// Confirmed bytes are counted by periods. The current one began at periodStart.
	periodStart       time.Duration
	current, previous int64
	// replyTook is how long the follower took to confirm the first bytes of the current period.
	replyTook time.Duration
}

// sendWindows holds a window for each fetcher that has followed this broker. A partition counts against that of a follower's
// fetcher 0 until its first fetch in a leader epoch.
type sendWindows struct {
	mu        sync.Mutex
	byFetcher map[fetcherID]*sendWindow // Guarded by mu.
}

type fetcherID struct {
	broker int32
	number uint16
}

func (all *sendWindows) of(broker int32, fetcher uint16, cfg *config.Broker) *sendWindow {
	id := fetcherID{broker, fetcher}
	all.mu.Lock()
	defer all.mu.Unlock()
	if window := all.byFetcher[id]; window != nil {
		return window
	}

	window := &sendWindow{fetcher: fetcher, head: make(chan struct{}, 1)}
	window.size.Store(windowFloor(cfg))
	if all.byFetcher == nil {
		all.byFetcher = make(map[fetcherID]*sendWindow)
	}
	all.byFetcher[id] = window
	return window
}

func windowFloor(cfg *config.Broker) int64 {
	return int64(min(max(cfg.ReplicaFetchMaxBytes, smallestWindowFloor), largestWindowFloor))
}

func (w *sendWindow) full() bool { return w.used.Load() >= w.size.Load() }

// partitionShare is the backlog at which a partition's writers wait. It leaves room in the window for other partitions.
func (w *sendWindow) partitionShare(cfg *config.Broker) int64 {
	oneFetch := int64(max(cfg.ReplicaFetchMaxBytes, smallestWindowFloor))
	return min(w.size.Load()/2, backlogFetches*oneFetch)
}

// noteProgress resizes the window after the follower has confirmed bytes. The size is what it copies in one period, which is
// well below the lag that would cost it its place in the ISR.
func (w *sendWindow) noteProgress(bytes int64, now time.Duration, cfg *config.Broker) {
	period := min(time.Second, cfg.ReplicaLagTimeMax/8)
	sinceProgress := now - time.Duration(w.progressAt.Swap(int64(now)))

	w.mu.Lock()
	defer w.mu.Unlock()
	age := now - w.periodStart
	if age >= period {
		w.previous = w.current
		if age >= 2*period {
			w.previous = 0
		}
		w.periodStart, w.current, w.replyTook = now, 0, sinceProgress
	}

	// A reply that took several periods is confirmed all at once, but only one period's part of it counts. Otherwise the window
	// would become as large as that reply, which overfilled it, and would grow with every reply on a slow link.
	if w.replyTook > period {
		bytes = bytes * int64(period) / int64(w.replyTook)
	}
	w.current += bytes

	// Two replies' worth is enough: one can gather while the other travels.
	size := min(max(w.previous, w.current), 2*int64(cfg.ReplicaFetchResponseMaxBytes))
	w.size.Store(max(size, windowFloor(cfg)))
}

func (w *sendWindow) take(bytes int64, now time.Duration) {
	wasEmpty := w.used.Add(bytes) == bytes
	if wasEmpty {
		w.progressAt.Store(int64(now))
	}
}

// release gives bytes back, and makes all who wait look again.
func (w *sendWindow) release(bytes int64) {
	w.used.Add(-bytes)
	if released := w.released.Load(); released != nil && w.released.CompareAndSwap(released, nil) {
		close(*released)
	}
}

// nextRelease returns a channel that the next call of release closes.
func (w *sendWindow) nextRelease() <-chan struct{} {
	for {
		if released := w.released.Load(); released != nil {
			return *released
		}
		released := make(chan struct{})
		if w.released.CompareAndSwap(nil, &released) {
			return released
		}
	}
}

func (w *sendWindow) hasQueue() bool { return w.queued.Load() > 0 }

// joinQueue returns when the caller is the first in the queue.
func (w *sendWindow) joinQueue() {
	w.queued.Add(1)
	w.head <- struct{}{}
}

// leaveQueue does nothing for a nil window.
func (w *sendWindow) leaveQueue() {
	if w != nil {
		w.queued.Add(-1)
		<-w.head
	}
}
