package server

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// memoryPools gives outsized requests a pool of their own, so that they do not hold up ordinary ones.
type memoryPools struct{ ordinary, outsized memoryPool }

func (p *memoryPools) fill(ordinary, outsized int) {
	p.ordinary.free.Store(int64(ordinary))
	p.outsized.free.Store(int64(outsized))
}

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
//
// While there is enough for all, nobody takes the mutex.
type memoryPool struct {
	// free is negative while the pool is exceeded.
	free atomic.Int64
	// waiters is the length of waiting. A request that has to wait raises it and then looks at free, and one that is done raises
	// free and then looks at it. So at least one of the two sees the other.
	waiters atomic.Int32

	// mu guards the fields below, and the reservations that are waiting.
	mu sync.Mutex
	// overdrawn is the reservation that may exceed the pool, or nil.
	overdrawn *reservation
	// waiting is served in order of arrival, so that small requests cannot starve a large one.
	waiting []*reservation
}

// reservation is one request's bytes in a memoryPool.
type reservation struct {
	held, wanted int
	// granted is closed when a waiting reservation has got what it wanted. It is nil if the reservation has never had to wait.
	granted chan struct{}
}

// grow raises r to the given size, and waits if need be. Even after an error, r must be released.
func (p *memoryPool) grow(ctx context.Context, r *reservation, bytes int) error {
	r.wanted = bytes
	if !p.hasWaiters() && p.tryTake(r) {
		return nil
	}

	granted := make(chan struct{})
	p.mu.Lock()
	r.granted = granted
	if p.overdrawn == r {
		// It passes the queue, since the queue may be waiting for it to finish.
		p.waiting = slices.Insert(p.waiting, 0, r)
	} else {
		p.waiting = append(p.waiting, r)
	}
	p.waiters.Store(int32(len(p.waiting)))
	p.serveWaitingLocked()
	p.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// tryTake gives r what it wants if that much is free.
func (p *memoryPool) tryTake(r *reservation) bool {
	more := int64(r.wanted - r.held)
	for {
		free := p.free.Load()
		if more > free {
			return false
		}
		if p.free.CompareAndSwap(free, free-more) {
			r.held = r.wanted
			return true
		}
	}
}

func (p *memoryPool) tryOverdrawLocked(r *reservation) bool {
	if p.overdrawn != nil && p.overdrawn != r {
		return false
	}
	p.overdrawn = r
	p.free.Add(int64(r.held - r.wanted))
	r.held = r.wanted
	return true
}

func (p *memoryPool) serveWaitingLocked() {
	for len(p.waiting) > 0 && (p.tryTake(p.waiting[0]) || p.tryOverdrawLocked(p.waiting[0])) {
		close(p.waiting[0].granted)
		p.waiting = p.waiting[1:]
	}
	p.waiters.Store(int32(len(p.waiting)))
}

// release gives back all that r holds, and ends any wait of its own. r can then be used again.
func (p *memoryPool) release(r *reservation) {
	if r.granted == nil {
		p.free.Add(int64(r.held))
		*r = reservation{}
		if !p.hasWaiters() {
			return
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.free.Add(int64(r.held))
	*r = reservation{}
	if p.overdrawn == r {
		p.overdrawn = nil
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(other *reservation) bool { return other == r })
	p.serveWaitingLocked()
}

func (p *memoryPool) hasWaiters() bool { return p.waiters.Load() > 0 }
