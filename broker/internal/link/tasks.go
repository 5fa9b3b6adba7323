package link

import "sync"

// Tasks is a WaitGroup that takes no more work once it is closed. A plain WaitGroup would not do, because request handlers start
// goroutines while their owner may already be waiting for the last one.
type Tasks struct {
	mu      sync.Mutex
	closed  bool // It is guarded by mu, and so is every addition to running.
	running sync.WaitGroup
}

// Start runs f in a new goroutine and reports true, unless t is closed.
func (t *Tasks) Start(f func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return false
	}
	t.running.Go(f)
	return true
}

// Close refuses further work, and waits for all that has started.
func (t *Tasks) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()

	t.running.Wait()
}
