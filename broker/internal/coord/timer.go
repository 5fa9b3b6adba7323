package coord

import (
	"container/heap"
	"time"
)

// Timer runs a function as an operation on its shard. Timers end with the shard. Unlike time.Timer, one
// that was stopped or reset never fires for its old deadline.
type Timer struct {
	timers *timerHeap
	f      func()
	due    time.Time
	index  int // Its place in the heap, or -1 while it is stopped.
}

// NewTimer returns a stopped timer.
func (s *Shard) NewTimer(f func()) *Timer {
	return &Timer{timers: &s.timers, f: f, index: -1}
}

// Reset makes the timer fire once, after d.
func (t *Timer) Reset(d time.Duration) {
	t.due = time.Now().Add(d)
	if t.Active() {
		heap.Fix(t.timers, t.index)
	} else {
		heap.Push(t.timers, t)
	}
	t.timers.arm()
}

// Stop cancels the timer. A nil timer is stopped already.
func (t *Timer) Stop() {
	if t.Active() {
		heap.Remove(t.timers, t.index)
	}
}

// Active reports whether the timer is waiting to fire.
func (t *Timer) Active() bool { return t != nil && t.index >= 0 }

// fireTimers runs every timer that is due, each as an atomic write of its own.
func (s *Shard) fireTimers() {
	h := &s.timers
	h.armed = time.Time{}
	for now := time.Now(); s.failure == nil && len(h.all) > 0 && !h.all[0].due.After(now); {
		heap.Pop(h).(*Timer).f()
		s.Split()
	}
	h.arm()
}

// timerHeap holds a shard's active timers, earliest first, behind a single time.Timer. It implements heap.Interface.
type timerHeap struct {
	all   []*Timer
	clock *time.Timer
	armed time.Time // When clock will fire, or zero if it will not.
}

// arm sets the clock for the earliest timer, but never puts it off. Most resets are heartbeats that move a deadline later,
// and one early firing costs less than resetting the clock for each.
func (h *timerHeap) arm() {
	if len(h.all) == 0 {
		return
	}
	if earliest := h.all[0].due; h.armed.IsZero() || earliest.Before(h.armed) {
		h.armed = earliest
		h.clock.Reset(time.Until(earliest))
	}
}

func (h *timerHeap) Len() int           { return len(h.all) }
func (h *timerHeap) Less(i, j int) bool { return h.all[i].due.Before(h.all[j].due) }

func (h *timerHeap) Swap(i, j int) {
	h.all[i], h.all[j] = h.all[j], h.all[i]
	h.all[i].index, h.all[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	t.index = len(h.all)
	h.all = append(h.all, t)
}

func (h *timerHeap) Pop() any {
	last := len(h.all) - 1
	t := h.all[last]
	h.all[last] = nil
	h.all = h.all[:last]
	t.index = -1
	return t
}
