package coord

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/retry"
)

const (
	// loadWait is how long a request waits for a loading shard. Most loads end sooner than a client would retry.
	loadWait       = time.Second
	loadChunkBytes = 1 << 20
	minReloadDelay = 10 * time.Millisecond
	maxReloadDelay = 5 * time.Second
	// maxOpsPerAppend bounds the operations that share an append, and so how long a write waits for those behind it.
	maxOpsPerAppend = 128
)

// runner is one partition in one leader epoch. It outlives the shards that it loads.
type runner[M Machine] struct {
	runtime   *Runtime[M]
	topicID   [16]byte
	partition int32
	epoch     int32

	ctx          context.Context
	stop         context.CancelFunc
	imageChanged chan struct{}

	waiting atomic.Int32 // How many callers are waiting for the lock.
	// lockSlot is the lock. It guards the fields below, the shard and the machine. It is a one-slot channel and not a
	// mutex, because it is held across appends.
	lockSlot chan struct{}

	shard        *Shard // It is nil during a load.
	machine      M
	loaded       chan struct{} // It is closed when shard is next set.
	unflushedOps int           // How many operations have run since the last append.
}

func newRunner[M Machine](rt *Runtime[M], topicID [16]byte, partition, epoch int32) *runner[M] {
	ctx, stop := context.WithCancel(context.Background())
	return &runner[M]{
		runtime: rt, topicID: topicID, partition: partition, epoch: epoch, ctx: ctx, stop: stop,
		imageChanged: make(chan struct{}, 1), lockSlot: make(chan struct{}, 1), loaded: make(chan struct{}),
	}
}

// lock cannot be cancelled: the callers ahead of this one count on it to append their records.
func (r *runner[M]) lock() {
	r.waiting.Add(1)
	r.lockSlot <- struct{}{}
	r.waiting.Add(-1)
}

func (r *runner[M]) unlock() { <-r.lockSlot }

// endOperation must be called before each unlock of a loaded shard. It leaves the append to the next caller if one is waiting, and
// drops the shard if the operation has failed it.
func (r *runner[M]) endOperation() {
	s := r.shard
	s.Split()
	r.unflushedOps++
	if r.waiting.Load() == 0 || r.unflushedOps >= maxOpsPerAppend {
		r.unflushedOps = 0
		s.appendAndRelease()
	}
	if s.failure != nil {
		s.drop()
		var none M
		r.shard, r.machine, r.loaded = nil, none, make(chan struct{})
	}
}

// do runs op under the lock. With awaitCommit it then waits, without the lock, until all that op could see is committed.
func (r *runner[M]) do(ctx context.Context, op func(M) error, awaitCommit bool) error {
	if err := r.lockLoaded(ctx); err != nil {
		return err
	}
	shard := r.shard
	err := op(r.machine)
	end := shard.NextOffset()
	r.endOperation()

	var commit *barrier
	switch {
	case shard.failure != nil:
		err = clientError(shard.failure)
	case awaitCommit && end > shard.committed:
		commit = shard.barrierAt(shard.NextOffset())
	}
	r.unlock()
	if commit == nil {
		return err
	}

	if failure := commit.wait(ctx, shard.limits().CommitTimeout); failure != nil {
		return failure
	}
	return err
}

// lockLoaded takes the lock once the shard is loaded. If it fails, the lock is not held.
func (r *runner[M]) lockLoaded(ctx context.Context) error {
	var timeout <-chan time.Time
	for r.ctx.Err() == nil {
		r.lock()
		if r.shard != nil {
			return nil
		}
		loaded := r.loaded
		r.unlock()
		if timeout == nil {
			timeout = time.After(loadWait)
		}
		select {
		case <-loaded:
		case <-r.ctx.Done():
		case <-timeout:
			return kerr.CoordinatorLoadInProgress
		case <-ctx.Done():
			return kerr.CoordinatorLoadInProgress
		}
	}
	return kerr.NotCoordinator
}

// run loads and serves the partition until the runner is stopped. After a failure it loads it again.
func (r *runner[M]) run() {
	backoff := retry.Backoff{Min: minReloadDelay, Max: maxReloadDelay}
	for {
		began := time.Now()
		shard, machine, err := r.load()
		if err == nil {
			err = r.serve(shard, machine)
		}
		if r.ctx.Err() != nil {
			return
		}

		event := r.runtime.opts.Log.Warn()
		if errors.Is(err, kerr.NotLeaderForPartition) {
			event = r.runtime.opts.Log.Debug() // The image that names the new leader is on its way.
		}
		event.Err(err).Str("topic", r.runtime.opts.Topic).Int32("partition", r.partition).Msg("reloading coordinator state")

		// A shard that lasted this long was healthy, so its failure is a new one.
		if time.Since(began) > 2*maxReloadDelay {
			backoff.Reset()
		}
		if !backoff.Wait(r.ctx, nil) {
			return
		}
	}
}

// serve opens a loaded shard to requests, and runs its background work until it fails or the runner stops.
func (r *runner[M]) serve(shard *Shard, machine M) error {
	r.lock()
	r.shard, r.machine = shard, machine
	close(r.loaded)
	machine.Loaded()
	r.endOperation()

	for r.shard != nil {
		r.unlock()
		var work func()
		select {
		case <-shard.ctx.Done():
			work = func() { shard.fail(kerr.NotCoordinator) }
		case <-shard.wake: // The high watermark has moved. Ending the operation releases those who waited for it.
			work = shard.unwatchIfIdle
		case <-shard.timers.clock.C:
			work = shard.fireTimers
		case <-r.imageChanged:
			work = func() { r.runtime.opts.OnImage(machine) }
		}

		r.lock()
		if r.shard == nil { // A request's operation has failed the shard meanwhile.
			break
		}
		work()
		r.endOperation()
	}
	r.unlock()
	return shard.failure
}
