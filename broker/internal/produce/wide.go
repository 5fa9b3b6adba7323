package produce

import (
	"context"
	"sync"

	"github.com/klamm-mq/klamm/broker/internal/replica"
)

// A request for very many partitions spends its time in system calls for each, above all if their files have to be opened or
// created, as after a start. So several goroutines append its batches.

const (
	minPartsPerWorker = 256
	// maxAppendWorkers does not follow the number of cores, since an append to a file that is not cached waits for the disk.
	maxAppendWorkers = 8
)

// appendInParallel reports whether some batch had to wait for followers. The partition's index chooses the worker, so the batches
// of one partition keep their order.
func (r *Request) appendInParallel(ctx context.Context, beforeWait func()) (waited bool) {
	// The caller's beforeWait is for its own goroutine, so a worker asks that to run it.
	aboutToWait := make(chan struct{})
	wait := replica.Backpressure{Deadline: r.deadline, BeforeWait: func() { aboutToWait <- struct{}{} }}

	parts, acks := r.parts, r.Acks
	workers := uint32(min(len(parts)/minPartsPerWorker, maxAppendWorkers))
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for i := range parts {
				if uint32(parts[i].ref.Partition)%workers == worker {
					parts[i].appendBatch(ctx, acks, wait)
				}
			}
		})
	}
	go func() {
		running.Wait()
		close(aboutToWait)
	}()

	for range aboutToWait {
		waited = true
		beforeWait()
	}
	return waited
}
