package watchdog

import (
	"sync/atomic"
	"time"
)

const (
	// foregroundLimit is for what a client or a follower waits on, and leaves time to hand over within three seconds.
	foregroundLimit = 2 * time.Second
	// hungLimit replaces foregroundLimit once the disk has hung, so that a probe shows a lasting hang before minRecoveryTime
	// is over.
	hungLimit = tick
	// backgroundLimit is for syncs and removals, which may take seconds on a sound disk that is busy.
	backgroundLimit = 20 * time.Second
)

// stopwatch times the operations that are running, at the cost of two atomic additions each. Those that begin between
// two ticks share a lap. Counting ticks and not time keeps a process that was suspended from blaming its disk.
type stopwatch struct {
	current atomic.Int32 // It is the index of the lap that new operations join.
	laps    [16]lap
}

// lap counts the running operations that began while it was the current one.
type lap struct {
	running atomic.Int64
	age     time.Duration // Only tick uses it.
}

func (s *stopwatch) start() *lap {
	l := &s.laps[s.current.Load()]
	l.running.Add(1)
	return l
}

func (l *lap) stop() { l.running.Add(-1) }

// tick returns how long the oldest operation has run at least, and begins a lap if one is free.
func (s *stopwatch) tick() (oldest time.Duration) {
	current, next := int(s.current.Load()), -1
	for i := range s.laps {
		switch l := &s.laps[i]; {
		case i == current:
			// Its operations may have begun just now.
		case l.running.Load() == 0:
			l.age = 0
			next = i
		default:
			l.age += tick
			oldest = max(oldest, l.age)
		}
	}
	if next >= 0 {
		s.current.Store(int32(next))
	}
	return oldest
}

// running reports whether any operation is under way.
func (s *stopwatch) running() bool {
	for i := range s.laps {
		if s.laps[i].running.Load() > 0 {
			return true
		}
	}
	return false
}
