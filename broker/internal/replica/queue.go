package replica

import (
	"context"
	"sync"
	"time"
)

// queue is a set of partitions that await one goroutine's attention. Being a
// set, it is bounded by the number of hosted partitions.
type queue struct {
	wake chan struct{}

	mu  sync.Mutex
	set map[*Partition]struct{}
}

func newQueue() queue { return queue{wake: make(chan struct{}, 1)} }

func (q *queue) add(p *Partition) {
	q.mu.Lock()
	if q.set == nil {
		q.set = make(map[*Partition]struct{})
	}
	q.set[p] = struct{}{}
	q.mu.Unlock()
	signal(q.wake)
}

func (q *queue) take() map[*Partition]struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	set := q.set
	q.set = nil
	return set
}

// wait blocks until something was added, and reports false once ctx has ended.
func (q *queue) wait(ctx context.Context) bool {
	select {
	case <-q.wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
