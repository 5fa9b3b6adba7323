package replica

import (
	"context"
	"sync"
)

// partitionQueue is a set of partitions that await one goroutine's attention. Being a set, it is bounded by the number of
// hosted partitions, and adding to it never blocks.
type partitionQueue struct {
	wake chan struct{}

	mu  sync.Mutex
	set map[*Partition]struct{} // Guarded by mu.
}

func newPartitionQueue() partitionQueue { return partitionQueue{wake: make(chan struct{}, 1)} }

func (q *partitionQueue) add(p *Partition) {
	q.mu.Lock()
	if q.set == nil {
		q.set = make(map[*Partition]struct{})
	}
	q.set[p] = struct{}{}
	q.mu.Unlock()

	signal(q.wake)
}

// take empties the queue, and returns what it held.
func (q *partitionQueue) take() map[*Partition]struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	set := q.set
	q.set = nil
	return set
}

// wait blocks until something was added. It reports false once ctx has ended.
func (q *partitionQueue) wait(ctx context.Context) bool {
	select {
	case <-q.wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// signal wakes the reader of a one-slot channel without blocking. Signals that it has not yet seen merge into one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
