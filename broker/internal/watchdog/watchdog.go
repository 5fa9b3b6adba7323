// Package watchdog tells whether a broker's disk can be counted on.
//
// It stands between the store and the file system, and so sees every operation that fails or hangs. One such operation
// makes the broker sick. Probes then repeat what failed, and the broker is well again once nothing has failed for a while.
//
// It runs two goroutines. The one that judges does no I/O, so a disk that hangs cannot stop it. The mutex guards memory only.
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
	tick = 250 * time.Millisecond
	// A broker is well after minCalm without a fault. Each relapse within relapseWindow doubles that, up to maxCalm,
	// so a disk that fails now and then does not move the partitions back and forth each time.
	minCalm       = 2 * time.Second
	maxCalm       = 8 * time.Second
	relapseWindow = time.Minute
)

var errHung = errors.New("an operation on the disk has not returned")

// Options is what a Watchdog needs once the store is open.
type Options struct {
	Dir   string
	Floor func() int64 // log.free.space.floor.bytes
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
	fs                  vfs.FS
	foreground, syncing stopwatch
	ticking             atomic.Bool // the judge will look at the stopwatches without being woken
	wakeJudge           chan struct{}
	wakeProber          chan struct{}
	sick                atomic.Bool

	mu       sync.Mutex
	faults   map[image.Sickness]fault // the last of each kind
	suspects []suspect
	refused  int64 // the largest write that found no room

	// Only the prober uses these.
	unreadableSince map[string]time.Time
	replaced        []string
}

type fault struct {
	at    time.Time
	cause error
}

// New returns a Watchdog that judges nothing until Run.
func New(fs vfs.FS) *Watchdog {
	return &Watchdog{
		fs: fs, wakeJudge: make(chan struct{}, 1), wakeProber: make(chan struct{}, 1), faults: map[image.Sickness]fault{},
	}
}

// Run watches until ctx ends. What failed before it is forgotten, since the store has opened in spite of it.
func (w *Watchdog) Run(ctx context.Context, o Options) {
	w.mu.Lock()
	clear(w.faults)
	w.mu.Unlock()
	var prober sync.WaitGroup
	prober.Go(func() { w.runProbes(ctx, o) })
	w.judge(ctx, o)
	prober.Wait()
}

// NoRoom says that a write of so many bytes was refused to keep the floor.
func (w *Watchdog) NoRoom(bytes int64, cause error) {
	w.record(image.DiskFull, cause, suspect{length: bytes})
}

func (w *Watchdog) record(s image.Sickness, cause error, op suspect) {
	w.mu.Lock()
	w.faults[s] = fault{time.Now(), cause}
	if s == image.DiskFull {
		w.refused = max(w.refused, op.length)
	} else if op.kind != "" && len(w.suspects) < maxSuspects && !slices.ContainsFunc(w.suspects, op.sameFile) {
		w.suspects = append(w.suspects, op)
	}
	w.mu.Unlock()
	signal(w.wakeJudge)
}

// worst returns the worst fault that is younger than calm, and forgets the older ones.
func (w *Watchdog) worst(calm time.Duration) (worst image.Sickness, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for s, f := range w.faults {
		if time.Since(f.at) >= calm {
			delete(w.faults, s)
		} else if s > worst {
			worst, cause = s, f.cause
		}
	}
	if worst == image.Well {
		w.refused = 0
	}
	return worst, cause
}

func (w *Watchdog) judge(ctx context.Context, o Options) {
	var state image.Sickness
	var recovered time.Time
	var nextTick <-chan time.Time
	calm := minCalm
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wakeJudge:
			if nextTick == nil {
				w.ticking.Store(true)
				nextTick = time.After(tick)
			}
		case <-nextTick:
			nextTick = nil
			w.lookForHangs(state)
		}
		next, cause := w.worst(calm)
		switch {
		case next == state:
		case next == image.Well:
			recovered = time.Now()
			o.Log.Info().Msg("this broker's disk is well again")
		default:
			if state == image.Well {
				calm = calmAfter(calm, time.Since(recovered))
			}
			o.Log.Error().Err(cause).Msg("this broker is sick, and hands over what others can take: " + next.String())
		}
		if next != state {
			state = next
			w.sick.Store(state != image.Well)
			o.Report(state)
			signal(w.wakeProber)
		}
		if nextTick == nil && w.mustTick() {
			nextTick = time.After(tick)
		}
	}
}

func calmAfter(previous, wellFor time.Duration) time.Duration {
	if wellFor < relapseWindow {
		return min(2*previous, maxCalm)
	}
	return minCalm
}

func (w *Watchdog) lookForHangs(state image.Sickness) {
	limit := foregroundLimit
	if state == image.DiskHung {
		limit = recoveryLimit
	}
	foreground, syncing := w.foreground.tick(), w.syncing.tick()
	if foreground >= limit || syncing >= backgroundLimit {
		w.record(image.DiskHung, errHung, suspect{})
	}
	w.ticking.Store(false)
}

// mustTick lets the judge of an idle disk sleep. An operation counts itself in before it looks at ticking, and this
// looks at the counts after ticking was cleared, so one of the two notices the other.
func (w *Watchdog) mustTick() bool {
	busy := w.sick.Load() || w.foreground.running() || w.syncing.running()
	if busy {
		w.ticking.Store(true)
	}
	return busy
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
