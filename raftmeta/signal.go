package raftmeta

import (
	"context"
	"sync"
	"time"
)

// signal wakes everyone who waits for something to change. A waiter takes the
// channel first and looks at the state second, so that it misses nothing.
type signal struct {
	mu sync.Mutex
	ch chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// pause waits for wake, or for d at most. It reports whether ctx is still live.
func pause(ctx context.Context, wake <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-wake:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

const (
	minBackoff = 2 * time.Millisecond
	maxBackoff = 250 * time.Millisecond
)

// backoff spaces out retries. The zero value is ready to use.
type backoff time.Duration

func (b *backoff) wait(ctx context.Context, wake <-chan struct{}) bool {
	d := min(max(2*time.Duration(*b), minBackoff), maxBackoff)
	*b = backoff(d)
	return pause(ctx, wake, d)
}
