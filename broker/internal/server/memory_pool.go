package server

import (
	"context"
	"slices"
	"sync"
)

// memoryPools gives outsized requests a pool of their own, so that they do not hold up ordinary ones.
type memoryPools struct{ ordinary, outsized memoryPool }

func (p *memoryPools) pick(outsized bool) *memoryPool {
	if outsized {
		return &p.outsized
	}
	return &p.ordinary
}

// memoryPool shares a number of bytes among requests. It only counts them, and allocates nothing.
//
// A request may reserve its memory step by step, so all requests could end up waiting for each other. To rule that out,
// one reservation at a time may exceed the pool, until its request is done.
type memoryPool struct {
	// mu guards the fields below, and those of the pool's reservations.
	mu sync.Mutex
	// free is negative while the pool is exceeded.
	free int
	// overdrawn is the reservation that may exceed the pool, or nil.
	overdrawn *reservation
	// waiting is served in order of arrival, so that small requests cannot starve a large one.
	waiting []*reservation
}

// reservation is one request's bytes in a memoryPool.
type reservation struct {
	held, wanted int
	// granted is closed when a waiting reservation has got what it wanted.
	granted chan struct{}
}

// grow raises r to the given size, and waits if need be. Even after an error, r must be released.
func (p *memoryPool) grow(ctx context.Context, r *reservation, bytes int) error {
	p.mu.Lock()
	r.wanted = bytes
	// The overdrawn reservation passes the queue, since the queue may be waiting for it to finish.
	isNext := len(p.waiting) == 0 || p.overdrawn == r
	if isNext && p.tryGrantLocked(r) {
		p.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	r.granted = granted
	p.waiting = append(p.waiting, r)
	p.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *memoryPool) tryGrantLocked(r *reservation) bool {
	more := r.wanted - r.held
	if more > p.free && p.overdrawn != r {
		if p.overdrawn != nil {
			return false
		}
		p.overdrawn = r
	}
	p.free -= more
	r.held = r.wanted
	return true
}

// release gives back all that r holds, and ends any wait of its own. r can then be used again.
func (p *memoryPool) release(r *reservation) {
	p.mu.Lock()
	defer p.mu.Unlock()

	p.free += r.held
	*r = reservation{}
	if p.overdrawn == r {
		p.overdrawn = nil
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(other *reservation) bool { return other == r })

	for len(p.waiting) > 0 && p.tryGrantLocked(p.waiting[0]) {
		close(p.waiting[0].granted)
		p.waiting = p.waiting[1:]
	}
}

func (p *memoryPool) hasWaiters() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiting) > 0
}
