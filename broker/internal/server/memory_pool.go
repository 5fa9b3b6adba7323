package server

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
)

// memoryPools gives outsized requests a pool of their own, so that they do not hold up ordinary ones.
type memoryPools struct{ ordinary, outsized memoryPool }

func (p *memoryPools) fill(ordinary, outsized int) {
	p.ordinary.free.Store(int64(ordinary))
	p.ordinary.extraOverdrafts = int(standings) // So all the flows of one source leave an overdraft to the others.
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
// one reservation at a time may exceed the pool, until its request is done. With extraOverdrafts that many more may, each of another
// flow. A flow then does not wait for memory that others hold, however slowly they fill it.
//
// While there is enough for all, nobody takes the mutex.
type memoryPool struct {
	// free is negative while the pool is exceeded.
	free atomic.Int64
	// waiters is the length of waiting. A request that has to wait raises it and then looks at free, and one that is done raises
	// free and then looks at it. So at least one of the two sees the other.
	waiters atomic.Int32

	extraOverdrafts int

	// mu guards the fields below, and the reservations that are waiting.
	mu sync.Mutex
	// overdrawn has the reservations that may exceed the pool.
	overdrawn []*reservation
	// waiting is in the order of rounds, in each of which every flow is served once. Free bytes go only to the first, so that small
	// requests cannot starve a large one.
	waiting []*reservation
	// round is that of the last reservation to be served in its turn.
	round int64
}

// reservation is one request's bytes in a memoryPool.
type reservation struct {
	held, wanted int
	// flow and round are set when the reservation has to wait.
	flow  flow
	round int64
	// granted is closed when a waiting reservation has got what it wanted. It is nil if the reservation has never had to wait.
	granted chan struct{}
}

// grow raises r to the given size, and waits if need be. Even after an error, r must be released.
func (p *memoryPool) grow(ctx context.Context, from flow, r *reservation, bytes int) error {
	r.wanted = bytes
	if !p.hasWaiters() && p.tryTake(r) {
		return nil
	}

	granted := make(chan struct{})
	p.mu.Lock()
	r.granted, r.flow = granted, from
	p.enqueueLocked(r)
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

// tryOverdrawLocked lets r exceed the pool if it does so already, or if its flow has no overdraft and one is left.
func (p *memoryPool) tryOverdrawLocked(r *reservation) bool {
	if !slices.Contains(p.overdrawn, r) {
		flowHasOne := slices.ContainsFunc(p.overdrawn, func(other *reservation) bool { return other.flow == r.flow })
		if flowHasOne || len(p.overdrawn) > p.extraOverdrafts {
			return false
		}
		p.overdrawn = append(p.overdrawn, r)
	}
	p.free.Add(int64(r.held - r.wanted))
	r.held = r.wanted
	return true
}

// enqueueLocked puts r at the end of the first round in which its flow has no other reservation.
func (p *memoryPool) enqueueLocked(r *reservation) {
	r.round = p.round + 1
	for _, other := range slices.Backward(p.waiting) {
		if other.flow == r.flow {
			r.round = max(r.round, other.round+1)
			break
		}
	}
	at := sort.Search(len(p.waiting), func(i int) bool { return p.waiting[i].round > r.round })
	p.waiting = slices.Insert(p.waiting, at, r)
}

func (p *memoryPool) serveWaitingLocked() {
	stillWaiting := p.waiting[:0]
	for _, r := range p.waiting {
		isFirst := len(stillWaiting) == 0
		served := isFirst && p.tryTake(r) || p.tryOverdrawLocked(r)
		if !served {
			stillWaiting = append(stillWaiting, r)
			continue
		}
		if isFirst {
			p.round = r.round
		}
		close(r.granted)
	}
	clear(p.waiting[len(stillWaiting):])
	p.waiting = stillWaiting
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
	isReleased := func(other *reservation) bool { return other == r }
	p.overdrawn = slices.DeleteFunc(p.overdrawn, isReleased)
	p.waiting = slices.DeleteFunc(p.waiting, isReleased)
	p.serveWaitingLocked()
}

func (p *memoryPool) hasWaiters() bool { return p.waiters.Load() > 0 }
