package announce

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	// applyTimeout is how long a broker tries to act on an announced index before it answers that it is behind.
	applyTimeout = announceTimeout / 2
	// stuckAfter is how much longer it may lack that index before it gives its partitions to brokers that can serve them.
	stuckAfter = time.Second
)

// ReceiverConfig is what a Receiver needs from its node.
type ReceiverConfig struct {
	Forwarder *rpc.Forwarder
	Applied   *image.Feed // It has the images as Raft delivers them.
	ActedOn   *image.Feed // It has those that the broker has acted on, which clients' requests see.
	Serving   func() bool // A broker that is still starting is expected to be behind, and does not warn of it.
	Log       zerolog.Logger
}

// Receiver knows whether this broker lacks a change that another has acknowledged.
type Receiver struct {
	cfg     ReceiverConfig
	queries indexQueries

	// missedIndex is the highest index that this broker answered for without having acted on it. It is written with mu held,
	// and read without, since every client request looks at it.
	missedIndex atomic.Uint64

	mu           sync.Mutex // It guards the fields below.
	awaitedIndex uint64     // It is the oldest missed index that Raft may have yet to deliver.
	awaitedSince time.Time
}

// NewReceiver returns the Receiver of a broker that has missed nothing.
func NewReceiver(cfg ReceiverConfig) *Receiver {
	return &Receiver{cfg: cfg, queries: indexQueries{asking: make(chan struct{}, 1)}}
}

// Receive returns when the announcing broker may acknowledge the change at index. By then this broker has either acted on it,
// or is Behind.
func (r *Receiver) Receive(ctx context.Context, index uint64) {
	if !r.Behind() {
		ctx, cancel := context.WithTimeout(ctx, applyTimeout)
		defer cancel()
		if r.awaitActedOn(ctx, index) == nil {
			return
		}
		if r.cfg.Serving() {
			r.cfg.Log.Warn().Uint64("index", index).Msg("this broker's metadata is behind; clients' requests wait until it has caught up")
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.missedIndex.Store(max(r.missedIndex.Load(), index))
}

// Behind reports whether this broker knows of an acknowledged change that it has yet to act on.
func (r *Receiver) Behind() bool { return r.missedIndex.Load() > r.cfg.ActedOn.Current().Index() }

// AwaitAcknowledged waits until this broker has acted on the acknowledged changes that it knows of now.
func (r *Receiver) AwaitAcknowledged(ctx context.Context) error {
	return r.awaitActedOn(ctx, r.missedIndex.Load())
}

// Stuck reports whether Raft has stopped delivering to a broker that is behind. One that is merely busy with a large change
// is not stuck, since the others would be too. It must be called regularly, as it is for each heartbeat, because the time
// counts from the first call that finds an index missing.
func (r *Receiver) Stuck() bool {
	delivered := r.cfg.Applied.Current().Index()
	r.mu.Lock()
	defer r.mu.Unlock()
	if delivered >= r.awaitedIndex {
		r.awaitedIndex = r.missedIndex.Load()
		r.awaitedSince = time.Now()
	}
	return delivered < r.awaitedIndex && time.Since(r.awaitedSince) >= stuckAfter
}

func (r *Receiver) awaitActedOn(ctx context.Context, index uint64) error {
	return r.cfg.Forwarder.AwaitIndex(ctx, r.cfg.ActedOn, index)
}
