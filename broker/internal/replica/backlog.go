package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

const (
	// followerStallTime is how long a follower may confirm nothing before acks=1 and acks=0 stop waiting for it.
	followerStallTime = 3 * time.Second
	// A partition's backlog may be this many fetches long. More would not make a follower any faster.
	backlogFetches = 4

	smallestWindowFloor = 16 << 10
	largestWindowFloor  = 1 << 20
)

// sendWindow bounds the bytes that one broker has yet to copy from this one, over all partitions, because a single
// fetcher carries them all. Its size follows what that broker copied lately, so the backlog is short in time on any link.
type sendWindow struct {
	size       atomic.Int64
	used       atomic.Int64
	progressAt atomic.Int64 // Manager.uptime when bytes were last confirmed, or when used rose from 0.

	line    chan struct{} // One slot, held by the first of the writers that wait for room.
	waiting atomic.Int32  // The writers in line.

	mu                sync.Mutex
	freed             chan struct{} // Closed when there may be room again; nil while nobody waits.
	periodStart       time.Duration
	current, previous int64 // The bytes confirmed in this period and in the one before.
}

// sendWindows holds a window for each broker that has followed this one.
type sendWindows struct {
	mu       sync.Mutex
	byBroker map[int32]*sendWindow
}

func (ws *sendWindows) of(broker int32, cfg *config.Broker) *sendWindow {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byBroker[broker] == nil {
		if ws.byBroker == nil {
			ws.byBroker = make(map[int32]*sendWindow)
		}
		w := &sendWindow{line: make(chan struct{}, 1)}
		w.size.Store(windowFloor(cfg))
		ws.byBroker[broker] = w
	}
	return ws.byBroker[broker]
}

func windowFloor(cfg *config.Broker) int64 {
	return int64(min(max(cfg.ReplicaFetchMaxBytes, smallestWindowFloor), largestWindowFloor))
}

func (w *sendWindow) full() bool { return w.used.Load() >= w.size.Load() }

// partitionShare is the backlog at which a partition's writers wait. It leaves room in the window for other partitions.
func (w *sendWindow) partitionShare(cfg *config.Broker) int64 {
	return min(w.size.Load()/2, backlogFetches*int64(max(cfg.ReplicaFetchMaxBytes, smallestWindowFloor)))
}

// noteProgress resizes the window after the follower has confirmed bytes.
func (w *sendWindow) noteProgress(bytes int64, now time.Duration, cfg *config.Broker) {
	period := min(time.Second, cfg.ReplicaLagTimeMax/8)
	w.progressAt.Store(int64(now))
	w.mu.Lock()
	defer w.mu.Unlock()
	switch age := now - w.periodStart; {
	case age >= 2*period:
		w.periodStart, w.previous, w.current = now, 0, 0
	case age >= period:
		w.periodStart, w.previous, w.current = now, w.current, 0
	}
	w.current += bytes
	// Two replies' worth lets one gather while the other travels.
	size := min(max(w.previous, w.current), 2*int64(cfg.ReplicaFetchResponseMaxBytes))
	w.size.Store(max(size, windowFloor(cfg)))
}

// release gives bytes back, and makes all who wait look again.
func (w *sendWindow) release(bytes int64) {
	w.used.Add(-bytes)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.freed != nil {
		close(w.freed)
		w.freed = nil
	}
}

// nextRelease returns a channel that the next call of release closes.
func (w *sendWindow) nextRelease() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.freed == nil {
		w.freed = make(chan struct{})
	}
	return w.freed
}

// backlog is what one follower has yet to copy of one partition, in bytes. Partition.mu guards it.
type backlog struct {
	window *sendWindow
	// windowed is the part that counts against the window.
	windowed int64
	// overflow is the part that was let in while the follower stalled. Half of what the follower confirms pays it off,
	// so that writers are slowed, and not stopped, while it catches up.
	overflow   int64
	progressAt time.Duration // Manager.uptime when bytes were last confirmed, or when the backlog rose from 0.
}

func (b *backlog) bytes() int64 { return b.windowed + b.overflow }

func (b *backlog) add(bytes int64, now time.Duration) {
	if b.bytes() == 0 {
		b.progressAt = now
	}
	b.windowed += bytes
	if b.window.used.Add(bytes) == bytes {
		b.window.progressAt.Store(int64(now))
	}
}

func (b *backlog) addOverflow(bytes int64, now time.Duration) {
	if b.bytes() == 0 {
		b.progressAt = now
	}
	b.overflow += bytes
}

// remove takes off bytes that the follower has confirmed, or that were never written.
func (b *backlog) remove(bytes int64) {
	windowed := min(b.windowed, bytes-min(b.overflow, bytes/2))
	b.windowed -= windowed
	b.overflow = max(0, b.overflow-(bytes-windowed))
	b.window.release(windowed)
}

// leaveWindow stops counting the backlog against the window.
func (b *backlog) leaveWindow() {
	b.overflow += b.windowed
	b.window.release(b.windowed)
	b.windowed = 0
}

func (b *backlog) clear() {
	b.leaveWindow()
	b.overflow = 0
}

// stallsAt returns the Manager.uptime from which the follower counts as stalled, unless it confirms something first.
func (b *backlog) stallsAt() time.Duration {
	since := time.Duration(b.window.progressAt.Load())
	if b.bytes() > 0 {
		since = min(since, b.progressAt)
	}
	return since + followerStallTime
}
