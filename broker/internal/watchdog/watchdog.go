package watchdog

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// tick is how often the running operations are looked at.
	tick = 250 * time.Millisecond
	// A broker is well after minRecoveryTime without a fault. Each relapse within relapseWindow doubles that time, up to
	// maxRecoveryTime, so that a disk which fails now and then does not move the partitions back and forth each time
	// (TestDiskThatFailsNowAndThenStaysOut).
	minRecoveryTime = 2 * time.Second
	maxRecoveryTime = 8 * time.Second
	relapseWindow   = time.Minute
)

var errHung = errors.New("an operation on the disk has not returned")

// Options is what a Watchdog needs once the store is open.
type Options struct {
	Dir   string
	Floor func() int64 // It returns log.free.space.floor.bytes, which can change.
	// ProbeWrite harmlessly writes to the file, if a log still appends to it.
	ProbeWrite func(path string)
	// ReplaceUnreadable gives up on a file that a disk which otherwise works cannot read, and reports whether it could.
	ReplaceUnreadable func(path string) bool
	// Alone reports whether there is no other broker to take over.
	Alone func() bool
	// Report is called with each change, and must not block.
	Report func(image.Sickness)
	Log    zerolog.Logger
}

// Watchdog watches one file system.
type Watchdog struct {
	fs vfs.FS
	// foreground times the operations that a client or a follower waits for, and background the rest.
	foreground, background stopwatch
	syncTimes              SyncTimes

	ticking     atomic.Bool // The monitor will look at the stopwatches without being woken.
	sick        atomic.Bool // The last report was not image.Well.
	wakeMonitor chan struct{}
	wakeProber  chan struct{}

	mu           sync.Mutex               // It guards the three fields below.
	faults       map[image.Sickness]fault // It holds the last fault of each kind.
	failedOps    []failedOp               // These wait for the prober to repeat them.
	refusedBytes int64                    // It is the largest write that has found no room since the broker was last well.

	// Only the prober uses these. Both are about files, by path.
	unreadableSince map[string]time.Time
	replaced        []string
}

type fault struct {
	at    time.Time
	cause error
}

// New returns a Watchdog that reports nothing until Run is called.
func New(fs vfs.FS) *Watchdog {
	return &Watchdog{
		fs: fs, wakeMonitor: make(chan struct{}, 1), wakeProber: make(chan struct{}, 1), faults: map[image.Sickness]fault{},
	}
}

// Run watches until ctx ends. What failed before it is forgotten, since the store has opened in spite of it.
func (w *Watchdog) Run(ctx context.Context, opts Options) {
	w.mu.Lock()
	clear(w.faults)
	w.mu.Unlock()

	var prober sync.WaitGroup
	prober.Go(func() { w.runProbes(ctx, opts) })
	w.monitor(ctx, opts)
	prober.Wait()
}

// NoRoom says that a write of so many bytes was refused to keep the floor. The file system never sees such a write.
func (w *Watchdog) NoRoom(bytes int64, cause error) {
	w.recordFault(image.DiskFull, cause, failedOp{length: bytes})
}

func (w *Watchdog) recordFault(sickness image.Sickness, cause error, op failedOp) {
	w.mu.Lock()
	w.faults[sickness] = fault{time.Now(), cause}
	switch {
	case sickness == image.DiskFull:
		w.refusedBytes = max(w.refusedBytes, op.length)
	case op.kind != "" && len(w.failedOps) < maxFailedOps && !slices.ContainsFunc(w.failedOps, op.sameKindAndFile):
		w.failedOps = append(w.failedOps, op)
	}
	w.mu.Unlock()
	wake(w.wakeMonitor)
}

// worstFault returns the worst fault that is younger than recoveryTime, and forgets the older ones.
func (w *Watchdog) worstFault(recoveryTime time.Duration) (worst image.Sickness, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for sickness, last := range w.faults {
		if time.Since(last.at) >= recoveryTime {
			delete(w.faults, sickness)
		} else if sickness > worst {
			worst, cause = sickness, last.cause
		}
	}
	if worst == image.Well {
		w.refusedBytes = 0
	}
	return worst, cause
}

// monitor turns the faults into reports until ctx ends. It is woken by a fault, or by an operation on a disk that was idle.
func (w *Watchdog) monitor(ctx context.Context, opts Options) {
	status := diskStatus{recoveryTime: minRecoveryTime}
	var nextTick <-chan time.Time // It is nil while the disk is idle and well.
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wakeMonitor:
			if nextTick == nil {
				w.ticking.Store(true)
				nextTick = time.After(tick)
			}
		case <-nextTick:
			nextTick = nil
			w.lookForHangs(status.sickness)
			w.ticking.Store(false)
		}

		if sickness, cause := w.worstFault(status.recoveryTime); sickness != status.sickness {
			status.change(sickness, cause, opts.Log)
			w.sick.Store(sickness != image.Well)
			opts.Report(sickness)
			wake(w.wakeProber)
		}
		if nextTick == nil && w.resumeTicking() {
			nextTick = time.After(tick)
		}
	}
}

// diskStatus is what the monitor has last reported.
type diskStatus struct {
	sickness     image.Sickness
	recoveredAt  time.Time
	recoveryTime time.Duration // The disk must work for so long before it counts as well again.
}

// change logs a new sickness or its end, and lengthens the recovery after a relapse.
func (s *diskStatus) change(sickness image.Sickness, cause error, log zerolog.Logger) {
	wasWell := s.sickness == image.Well
	s.sickness = sickness
	if sickness == image.Well {
		s.recoveredAt = time.Now()
		log.Info().Msg("this broker's disk is well again")
		return
	}

	switch {
	case wasWell && time.Since(s.recoveredAt) < relapseWindow:
		s.recoveryTime = min(2*s.recoveryTime, maxRecoveryTime)
	case wasWell:
		s.recoveryTime = minRecoveryTime
	}
	log.Error().Err(cause).Msg("this broker is sick, and hands over what others can take: " + sickness.String())
}

// lookForHangs advances the stopwatches by one tick, and records a fault if an operation has run past its limit.
func (w *Watchdog) lookForHangs(reported image.Sickness) {
	limit := foregroundLimit
	if reported == image.DiskHung {
		limit = hungLimit
	}
	foreground, background := w.foreground.tick(), w.background.tick()
	if foreground >= limit || background >= backgroundLimit {
		w.recordFault(image.DiskHung, errHung, failedOp{})
	}
}

// resumeTicking reports whether another tick is needed. If not, the next operation has to wake the monitor.
//
// An operation counts itself in before it looks at ticking, and this looks at the counts after ticking was cleared. So one of
// the two always notices the other.
func (w *Watchdog) resumeTicking() bool {
	busy := w.sick.Load() || w.foreground.running() || w.background.running()
	if busy {
		w.ticking.Store(true)
	}
	return busy
}

// wake never blocks. A wake-up that is already pending stands for this one too.
func wake(goroutine chan struct{}) {
	select {
	case goroutine <- struct{}{}:
	default:
	}
}
