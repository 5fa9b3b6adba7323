package txn

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// completionWait is how long a request waits for the previous transaction's markers before its client is
// told to retry. They normally take one round of replication, far less than any client's back-off.
const completionWait = 500 * time.Millisecond

// Options configure a Coordinator.
type Options struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	Config func() *config.Broker
	// Open returns a partition of __transaction_state as this broker leads it in the given epoch.
	Open func(partition, leaderEpoch int32) (coord.Log, error)
	// AllocateProducerIDs reserves a block of IDs that nobody else is ever given.
	AllocateProducerIDs func(context.Context) (first, count int64, err error)
	// WriteMarkers writes to partitions that this broker leads, and waits for the commit.
	WriteMarkers func(context.Context, []replica.Marker) []error
	// CommitAwaitsMarkers reports whether writes to the topic must have taken effect by the time that their commit is acknowledged.
	CommitAwaitsMarkers func(*image.Topic) bool
	// DialBroker connects to another broker's peer port.
	DialBroker func(ctx context.Context, id int32) (net.Conn, error)
}

// Coordinator serves the transactional IDs whose partitions this broker leads, and reaches the other
// coordinators on behalf of this broker's partitions.
type Coordinator struct {
	opts   Options
	shards *coord.Runtime[*machine]
	images *image.Feed
	ids    *producerIDs
	tasks  link.Tasks // The goroutines that write markers, and those of the links.

	ctx  context.Context // It ends at Close.
	stop context.CancelFunc

	maxBatchBytes atomic.Int64 // The max.message.bytes of __transaction_state.

	memory   fairshare.Pool // Who holds how much of max.transactional.ids.
	refusals fairshare.Refusals

	linksMu sync.Mutex
	links   map[int32]*peer // By broker ID. It is guarded by linksMu.
}

// New returns a coordinator that leads nothing until Reconcile says so.
func New(opts Options) *Coordinator {
	c := &Coordinator{opts: opts, images: image.NewFeed(), ids: newProducerIDs(opts.AllocateProducerIDs), links: map[int32]*peer{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.shards = coord.New(coord.Options[*machine]{
		NodeID: opts.NodeID,
		Topic:  systopic.Transactions,
		Log:    opts.Log, Clock: opts.Clock,
		Open:   opts.Open,
		New:    func(s *coord.Shard) *machine { return newMachine(c, s) },
		Limits: c.limits,
	})
	return c
}

func (c *Coordinator) limits(topic *image.Topic) coord.Limits {
	cfg := c.opts.Config()
	limits := coord.Limits{MaxBatchBytes: cfg.Topic(topic.Configs).MaxMessageBytes, CommitTimeout: cfg.OffsetsCommitTimeout}
	c.maxBatchBytes.Store(int64(limits.MaxBatchBytes))
	return limits
}

// Reconcile starts and stops shards to match the image. It waits for nothing.
func (c *Coordinator) Reconcile(img *image.Image) {
	// A shard takes a partition that its image lacks for deleted, so the image must be in place first.
	c.images.Publish(img)
	c.shards.Reconcile(img)
}

// Close drops every shard and joins all goroutines. Unfinished transactions are the next leader's.
func (c *Coordinator) Close() {
	c.stop()
	c.shards.Close()
	c.tasks.Close()
	c.linksMu.Lock()
	links := c.links
	c.links = map[int32]*peer{}
	c.linksMu.Unlock()
	for _, p := range links {
		p.markers.HangUp()
		p.verifications.HangUp()
	}
}

// busyError is CONCURRENT_TRANSACTIONS for a request that has met a transaction whose markers are in flight. It lets the
// request wait for them outside the shard.
type busyError struct {
	completed <-chan struct{} // It is closed when the transaction is complete.
	dropped   <-chan struct{} // It is closed if the shard is dropped first.
	// repeat marks an EndTxn that asks for what was already decided. Completion answers it; running it again
	// could end the next transaction, since the older protocol does not tell the two apart.
	repeat bool
}

func (*busyError) Error() string { return kerr.ConcurrentTransactions.Error() }
func (*busyError) Unwrap() error { return kerr.ConcurrentTransactions }

// wait returns nil once the transaction is complete, or else an error at which clients ask again.
func (e *busyError) wait(ctx context.Context, timeout <-chan time.Time) error {
	select {
	case <-e.completed:
		return nil
	case <-e.dropped:
		return kerr.NotCoordinator
	case <-timeout:
	case <-ctx.Done():
	}
	return kerr.ConcurrentTransactions
}

// update runs op on the shard of a transactional ID and waits for the commit. An operation cannot block. So one that lacks
// a producer ID, or meets markers in flight, changes nothing and says so, and update runs it again after the wait.
func (c *Coordinator) update(ctx context.Context, id string, op func(*machine) error) error {
	if id == "" || len(id) > maxIDBytes {
		return kerr.InvalidRequest
	}

	var timeout <-chan time.Time // One completionWait covers all of the waits together.
	for {
		err := c.shards.Do(ctx, c.shards.Partition(id), func(m *machine) error {
			m.sender = fairshare.ClientOf(ctx)
			return op(m)
		})
		if errors.Is(err, errNoProducerID) {
			if err := c.ids.refill(ctx); err != nil {
				return err
			}
			continue
		}
		busy, ok := errors.AsType[*busyError](err)
		if !ok {
			return err
		}

		if timeout == nil {
			timeout = time.After(completionWait)
		}
		if err := busy.wait(ctx, timeout); err != nil || busy.repeat {
			return err
		}
	}
}

// peer is the links to another broker. A verification can wait for markers, so the two never share a connection.
type peer struct {
	markers       *link.Link[[]replica.Marker]
	verifications *link.Link[verification]
}

// peer returns the links to a broker, which connect on first use.
func (c *Coordinator) peer(id int32) *peer {
	c.linksMu.Lock()
	defer c.linksMu.Unlock()
	p, ok := c.links[id]
	if !ok {
		dial := func(ctx context.Context) (net.Conn, error) { return c.opts.DialBroker(ctx, id) }
		p = &peer{
			markers:       link.New(c.ctx, &c.tasks, dial, exchangeMarkers),
			verifications: link.New(c.ctx, &c.tasks, dial, exchangeVerifications),
		}
		c.links[id] = p
	}
	return p
}
