package coord

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf16"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Log is one partition in one leader epoch. Its methods fail once that epoch is over.
type Log interface {
	// Append writes to the leader's log, and does not wait for the followers.
	Append(a *storage.Append) error
	Bounds() (start, end int64)
	// Read returns whole batches from offset on, uncommitted ones included.
	Read(offset int64, maxBytes int) ([]byte, error)
	HighWatermark() (int64, error)
	// Watch signals wake, without blocking, whenever the high watermark may have moved.
	Watch(wake chan<- struct{}) (stop func())
}

// Machine is the state of one shard. The runtime never runs two of its methods, operations, timers or
// commit callbacks at once.
type Machine interface {
	// Replay applies one record during a load; it is not called for the machine's own writes. The batch
	// tells the record's producer. The bytes are valid only during the call. An error fails the load,
	// unless it is ErrUnknownRecord.
	Replay(b batch.Batch, r batch.Record) error
	// ReplayMarker applies a transaction's end during a load.
	ReplayMarker(producerID int64, commit bool)
	// Loaded is the first operation: all that was replayed is committed, and timers may be started.
	Loaded()
}

// Options configure a Runtime.
type Options[M Machine] struct {
	NodeID int32
	Topic  string
	Log    zerolog.Logger
	Clock  *clock.Clock
	// Open returns the partition as this broker leads it in the given epoch.
	Open func(partition, leaderEpoch int32) (Log, error)
	// New returns an empty machine. It is called for every load.
	New func(*Shard) M
	// Owns, if set, reports whether the topic is the runtime's. One that is not counts as absent.
	Owns func(*image.Topic) bool
	// Limits is called with each image that holds the topic.
	Limits func(*image.Topic) Limits
	// OnImage, if set, runs as an operation on every loaded shard soon after Reconcile.
	OnImage func(M)
}

// Limits bound a shard's writes.
type Limits struct {
	MaxBatchBytes int
	CommitTimeout time.Duration
}

// Runtime runs the shards that this broker leads.
type Runtime[M Machine] struct {
	opts Options[M]
	view atomic.Pointer[view[M]]
	wg   sync.WaitGroup

	mu     sync.Mutex // It orders Reconcile and Close, and guards closed.
	closed bool
}

// view is what one image means to the runtime. It is immutable, so a request finds its runner without a lock.
type view[M Machine] struct {
	image   *image.Image
	limits  Limits
	runners []*runner[M] // By partition. An entry is nil where another broker leads.
}

// New returns a runtime that leads nothing until Reconcile says so.
func New[M Machine](opts Options[M]) *Runtime[M] {
	r := &Runtime[M]{opts: opts}
	r.view.Store(&view[M]{image: image.Empty()})
	return r
}

// Reconcile starts and stops shards to match the image. It waits for nothing, and ignores an image older
// than the last.
func (r *Runtime[M]) Reconcile(img *image.Image) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.view.Load()
	if r.closed || img.Index() < old.image.Index() {
		return
	}

	// A runner serves one leader epoch. In a new one the log may have been truncated, so the state is loaded afresh.
	next := &view[M]{image: img, limits: old.limits}
	var fresh []*runner[M]
	if topic := img.Topic(r.opts.Topic); topic != nil && (r.opts.Owns == nil || r.opts.Owns(topic)) {
		next.limits = r.opts.Limits(topic)
		next.runners = make([]*runner[M], len(topic.Partitions))
		for i, p := range topic.Partitions {
			if p.Leader != r.opts.NodeID {
				continue
			}
			run := old.runner(int32(i))
			if run == nil || run.topicID != topic.ID || run.epoch != p.LeaderEpoch {
				run = newRunner(r, topic.ID, int32(i), p.LeaderEpoch)
				fresh = append(fresh, run)
			}
			next.runners[i] = run
		}
	}
	r.view.Store(next)
	for i, run := range old.runners {
		switch {
		case run == nil:
		case next.runner(int32(i)) != run:
			run.stop()
		case r.opts.OnImage != nil:
			signal(run.imageChanged)
		}
	}

	// They start only now, so that a machine finds its own partition in Shard.Image.
	for _, run := range fresh {
		r.wg.Go(run.run)
	}
}

func (v *view[M]) runner(partition int32) *runner[M] {
	if partition < 0 || int(partition) >= len(v.runners) {
		return nil
	}
	return v.runners[partition]
}

// Close drops every shard and waits for their goroutines.
func (r *Runtime[M]) Close() {
	r.mu.Lock()
	r.closed = true
	for _, run := range r.view.Load().runners {
		if run != nil {
			run.stop()
		}
	}
	r.mu.Unlock()
	r.wg.Wait()
}

// Image returns the newest image given to Reconcile.
func (r *Runtime[M]) Image() *image.Image { return r.view.Load().image }

// Partition returns the shard of a group or transactional ID. While the topic does not exist it returns
// -1, which no broker leads.
func (r *Runtime[M]) Partition(key string) int32 {
	n := len(r.view.Load().runners)
	if n == 0 {
		return -1
	}
	return PartitionFor(key, int32(n))
}

// LedPartitions lists the shards that this broker leads, in order.
func (r *Runtime[M]) LedPartitions() []int32 {
	var led []int32
	for i, run := range r.view.Load().runners {
		if run != nil {
			led = append(led, int32(i))
		}
	}
	return led
}

// Do runs op on a shard's machine, waits until all that the shard has written so far is committed, and
// returns op's error. It serves reads and writes alike. Records that op put are written even if it
// returns an error. op must not block or call the runtime.
//
// When the runtime itself fails the call, whatever op computed must be discarded:
//   - NOT_COORDINATOR: this broker does not lead the shard, or lost it or its disk meanwhile.
//   - COORDINATOR_LOAD_IN_PROGRESS: the shard did not load within a second. op has not run.
//   - COORDINATOR_NOT_AVAILABLE: too few replicas, the commit timed out, or ctx ended.
//   - ErrTooLarge: see Shard.Seal.
//
// After the first and third, a write may still take effect.
func (r *Runtime[M]) Do(ctx context.Context, partition int32, op func(M) error) error {
	return r.do(ctx, partition, op, true)
}

// DoWithoutWait is Do without the wait for commit, for operations whose result does not depend on the log or is
// delivered through Shard.AfterCommit.
func (r *Runtime[M]) DoWithoutWait(ctx context.Context, partition int32, op func(M) error) error {
	return r.do(ctx, partition, op, false)
}

func (r *Runtime[M]) do(ctx context.Context, partition int32, op func(M) error, awaitCommit bool) error {
	run := r.view.Load().runner(partition)
	if run == nil {
		return kerr.NotCoordinator
	}
	return run.do(ctx, op, awaitCommit)
}

// PartitionFor places a key as Kafka does: by the absolute value of its Java hash code.
func PartitionFor(key string, partitions int32) int32 {
	hash := JavaHash(key)
	// The lowest int32 is its own negation, and Kafka takes it as 0.
	return max(hash, -hash, 0) % partitions
}

// JavaHash is Java's String.hashCode.
func JavaHash(s string) (hash int32) {
	for _, r := range s {
		if r > 0xffff { // Java hashes the two UTF-16 units of such a character.
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	return hash
}

// signal wakes the channel's reader, unless it has yet to see an earlier signal.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
