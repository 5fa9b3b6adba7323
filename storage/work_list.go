package storage

import (
	"slices"
	"sync/atomic"
	"time"
)

// workList is a list that any goroutine can add to without a lock. The zero value is empty.
type workList[T comparable] struct{ newest atomic.Pointer[workItem[T]] }

type workItem[T comparable] struct {
	value T
	older *workItem[T]
}

func (w *workList[T]) add(value T) {
	item := &workItem[T]{value: value, older: w.newest.Load()}
	for !w.newest.CompareAndSwap(item.older, item) {
		item.older = w.newest.Load()
	}
}

func (w *workList[T]) contains(value T) bool {
	for item := w.newest.Load(); item != nil; item = item.older {
		if item.value == value {
			return true
		}
	}
	return false
}

// takeAll empties the list, and returns what it held, oldest first.
func (w *workList[T]) takeAll() (values []T) {
	for item := w.newest.Swap(nil); item != nil; item = item.older {
		values = append(values, item.value)
	}
	slices.Reverse(values)
	return values
}

// dueTime is when one kind of work is due. The zero value means never.
type dueTime struct{ at atomic.Pointer[time.Time] }

// bringForward makes the work due at the given time, unless it is due by then already. It reports whether it did.
func (d *dueTime) bringForward(to time.Time) bool {
	for {
		at := d.at.Load()
		if at != nil && !to.Before(*at) {
			return false
		}
		if d.at.CompareAndSwap(at, new(to)) {
			return true
		}
	}
}

// takeIfDue reports whether the time has come, and then clears it. Only the maintainer calls it.
func (d *dueTime) takeIfDue() bool {
	at := d.at.Load()
	if at == nil || time.Now().Before(*at) {
		return false
	}
	d.at.Store(nil)
	return true
}
