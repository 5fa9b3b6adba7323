package fetcher

import "time"

// A fetcher writes and syncs on its own goroutine, which is the cheapest way while the disk is quick. If one replica keeps it
// waiting, the fetcher is retired and its other replicas go on elsewhere. The slow one is then isolated: it has a fetcher, and so
// a send window at the leader, to itself (TestASlowPartitionStallsNoOther).

const (
	// A write or an fsync is slow if two looks in a row, this far apart, find it running.
	slowCheckInterval = 100 * time.Millisecond
	// isolationTime is how long a replica has to be quick before it shares a fetcher again.
	isolationTime = 30 * time.Second
	// maxIsolated bounds the extra fetchers for one leader. With more slow replicas, it is the whole disk that is slow.
	maxIsolated = 4
)

// activity is what a fetcher's goroutine is doing to a replica. The fetcher's mu guards it.
type activity struct {
	busyWith Sink // It is nil while the fetcher touches no log.
	// begun counts the operations, and seen is its value at the last look.
	begun, seen uint64
	// nextLook is nil while no operation has begun lately, so that an idle fetcher has no timer.
	nextLook *time.Timer
	// slowAt is when an operation was last found slow, or else when the fetcher started.
	slowAt  time.Time
	retired bool
}

// begin comes before a write or an fsync. It reports false if the fetcher has been retired, and so must not touch the replica.
func (f *fetcher) begin(sink Sink) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.activity.retired {
		return false
	}

	f.activity.busyWith = sink
	f.activity.begun++
	if f.activity.nextLook == nil {
		f.activity.nextLook = time.AfterFunc(slowCheckInterval, f.lookForSlowReplica)
	}
	return true
}

// end comes after the last of a run of operations.
func (f *fetcher) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.activity.busyWith = nil
}

// retire has the fetcher end. It returns the only replica that the fetcher may still touch, or nil.
func (f *fetcher) retire() (busyWith Sink) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.activity.retired = true
	f.stop()
	return f.activity.busyWith
}

func (f *fetcher) lookForSlowReplica() {
	slow := f.look()
	if slow == nil || f.isolated {
		return
	}

	f.pool.mu.Lock()
	isolate := f.owned > 1 && f.team.unsharedLocked() < maxIsolated && f.pool.ctx.Err() == nil
	if isolate {
		f.stuck = true
		f.team.retireLocked(f)
	}
	f.pool.mu.Unlock()

	if isolate {
		slow.Annotate(f.pool.ioErrors.Info()).Msg("this replica's disk is slow, so it gets a fetcher of its own for a while")
	}
}

// look returns the replica of an operation that was running at the last look too, or nil.
func (f *fetcher) look() (slow Sink) {
	f.mu.Lock()
	defer f.mu.Unlock()
	a := &f.activity
	progressed := a.begun != a.seen
	if a.retired || !progressed && a.busyWith == nil {
		a.nextLook = nil
		return nil
	}

	a.seen = a.begun
	a.nextLook.Reset(slowCheckInterval)
	if progressed {
		return nil
	}
	a.slowAt = time.Now()
	return a.busyWith
}

// isolationIsOver reports whether an isolated fetcher's replica has been quick for long enough.
func (f *fetcher) isolationIsOver() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.activity.slowAt) >= isolationTime
}
