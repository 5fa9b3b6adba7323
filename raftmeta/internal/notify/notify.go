// Package notify lets the parts of a metadata node wait for a change, or for the node to stop. Its one mutex is never held
// with another.
package notify

import (
	"context"
	"sync"
)

// Signal wakes everyone who waits for something to change. The zero value is ready to use.
//
// A waiter calls Next first and looks at the state second. A change between the two has then closed the channel, so none
// is missed.
type Signal struct {
	mu   sync.Mutex
	next chan struct{} // It is nil while nobody waits, so that Fire then allocates nothing.
}

// Next returns a channel that the next call of Fire closes.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Fire wakes all who wait. It never blocks.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// WithStop returns a context that ends with ctx, and also when stop ends, with the cause of stop.
func WithStop(ctx, stop context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(stop, func() { cancel(context.Cause(stop)) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}
