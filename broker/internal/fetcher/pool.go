package fetcher

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

// Options configures a Pool.
type Options struct {
	NodeID int32
	// BrokerEpoch goes with every fetch, so that a leader can tell this run of the broker from an earlier one (KIP-903).
	BrokerEpoch int64
	// Config gives the settings in effect now.
	Config func() *config.Broker
	Log    zerolog.Logger
	// DialBroker connects to another broker's peer port.
	DialBroker func(ctx context.Context, id int32) (net.Conn, error)
}

// Pool holds a broker's fetchers. It implements replica.Fetchers.
type Pool struct {
	opts Options
	// connect returns the Source for a leader, without any I/O.
	connect  func(leader int32) Source
	ioErrors zerolog.Logger // It is sampled, since a failed append is retried.

	// ctx ends at Close, which waits for the fetchers in running.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu guards the fields below, and the teams.
	mu sync.Mutex
	// byLeader holds a team for each broker that was ever followed. A fetcher with no partitions only sleeps.
	byLeader map[int32]*team
	// fetchersPerLeader is num.replica.fetchers as of the last Reconfigure.
	fetchersPerLeader int
}

// NewPool returns a Pool that fetches nothing until it is given a partition.
func NewPool(opts Options) *Pool {
	pool := &Pool{
		opts:     opts,
		ioErrors: opts.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		byLeader: make(map[int32]*team),

		fetchersPerLeader: opts.Config().NumReplicaFetchers,
	}
	pool.connect = pool.newClient
	pool.ctx, pool.cancel = context.WithCancel(context.Background())
	return pool
}

// Reassigned implements replica.Fetchers. It breaks off the fetch that is waiting at the leader, because a new leader commits
// nothing until it has heard from its followers.
func (pool *Pool) Reassigned(leader int32, p *replica.Partition) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.teamLocked(leader).ownerLocked(p).noteReassigned(p)
}

// PositionChanged implements replica.Fetchers.
func (pool *Pool) PositionChanged(leader int32, p *replica.Partition) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.teamLocked(leader).ownerLocked(p).noteChanged(p)
}

// Reconfigure spreads the partitions anew if num.replica.fetchers has changed.
func (pool *Pool) Reconfigure() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	count := pool.opts.Config().NumReplicaFetchers
	if count == pool.fetchersPerLeader {
		return
	}

	pool.fetchersPerLeader = count
	for _, t := range pool.byLeader {
		t.retireLocked(slices.Clone(t.shared)...)
	}
}

// Close stops all fetchers and waits for them. Later calls of the other methods have no effect.
func (pool *Pool) Close() {
	pool.mu.Lock()
	pool.cancel()
	pool.mu.Unlock()
	pool.running.Wait()
}

func (pool *Pool) teamLocked(leader int32) *team {
	t := pool.byLeader[leader]
	if t == nil {
		t = &team{pool: pool, leader: leader, owners: make(map[Sink]*fetcher)}
		pool.byLeader[leader] = t
	}
	return t
}

// newClient returns a client that connects to a leader's peer port when it is used, and again after each failure.
func (pool *Pool) newClient(leader int32) Source {
	dial := func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, leaderSilence)
		defer cancel()
		conn, err := pool.opts.DialBroker(ctx, leader)
		if err != nil {
			return nil, err
		}
		return silenceLimitedConn{conn, pool.opts.Config().ReplicaFetchWaitMax + leaderSilence}, nil
	}
	return protocol.NewClient(dial, "replica-"+strconv.Itoa(int(pool.opts.NodeID)))
}
