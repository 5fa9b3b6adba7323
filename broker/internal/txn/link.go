package txn

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// A reply waits for replication, so several requests are kept in flight, each on a connection of its own.
	maxConnections = 8
	// A request takes waiting calls until it names this many partitions.
	maxRequestPartitions = 1000
	maxWaitingCalls      = 10_000
	exchangeTimeout      = 10 * time.Second
)

// peer is another broker. Checks can wait for markers, so the two never share a connection.
type peer struct {
	markers *link[[]replica.Marker]
	checks  *link[check]
}

func (c *Coordinator) peer(id int32) *peer {
	c.linksMu.Lock()
	defer c.linksMu.Unlock()
	p, ok := c.links[id]
	if !ok {
		dial := func(ctx context.Context) (net.Conn, error) { return c.opts.DialBroker(ctx, id) }
		p = &peer{
			markers: &link[[]replica.Marker]{c: c, dial: dial, exchange: exchangeMarkers},
			checks:  &link[check]{c: c, dial: dial, exchange: exchangeChecks},
		}
		c.links[id] = p
	}
	return p
}

// link carries one kind of call to one broker. A call leaves at once if a connection is free; those that pile up
// meanwhile share a request. It runs goroutines only while there are calls.
type link[T any] struct {
	c    *Coordinator
	dial func(context.Context) (net.Conn, error)
	// exchange returns one error or nil for each partition of each item, in order. It must be safe to repeat.
	exchange func(context.Context, *protocol.Client, []T) ([]error, error)

	mu      sync.Mutex
	waiting []*call[T]
	workers int
	idle    []*protocol.Client
}

type call[T any] struct {
	link       *link[T]
	item       T
	partitions int
	errs       []error // set before done is closed
	done       chan struct{}
}

func (l *link[T]) send(item T, partitions int) *call[T] {
	c := &call[T]{link: l, item: item, partitions: partitions, done: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.workers < maxConnections && l.c.tasks.start(l.work) {
		l.workers++
	}
	if l.workers == 0 || len(l.waiting) >= maxWaitingCalls {
		c.finish(repeated(kerr.NetworkException, partitions))
	} else {
		l.waiting = append(l.waiting, c)
	}
	return c
}

func (c *call[T]) finish(errs []error) {
	c.errs = errs
	close(c.done)
}

// wait returns the call's results. It gives up when an image shows that the broker is no longer the one to ask, since
// a paused broker would hold the call until its timeout.
func (c *call[T]) wait(ctx context.Context, images *image.Feed, stale func(*image.Image) bool) []error {
	for img, changed := images.Watch(); ctx.Err() == nil && !stale(img); img, changed = images.Watch() {
		select {
		case <-c.done:
			return c.errs
		case <-changed:
		case <-ctx.Done():
		}
	}
	l := c.link
	l.mu.Lock()
	if i := slices.Index(l.waiting, c); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	l.mu.Unlock()
	return repeated(kerr.NetworkException, c.partitions)
}

func (l *link[T]) work() {
	for calls := l.take(); len(calls) > 0; calls = l.take() {
		items, partitions := make([]T, len(calls)), 0
		for i, c := range calls {
			items[i] = c.item
			partitions += c.partitions
		}
		errs, err := l.roundTrip(items)
		if err != nil {
			errs = repeated(protocol.Errorf(kerr.NetworkException, "%v", err), partitions)
		}
		for _, c := range calls {
			c.finish(errs[:c.partitions:c.partitions])
			errs = errs[c.partitions:]
		}
	}
}

// take returns the calls of the next request. If there are none, the worker must end.
func (l *link[T]) take() []*call[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for partitions := 0; n < len(l.waiting) && partitions < maxRequestPartitions; n++ {
		partitions += l.waiting[n].partitions
	}
	if n == 0 {
		l.workers--
	}
	calls := slices.Clone(l.waiting[:n])
	l.waiting = slices.Delete(l.waiting, 0, n)
	return calls
}

func (l *link[T]) roundTrip(items []T) ([]error, error) {
	ctx, cancel := context.WithTimeout(l.c.ctx, exchangeTimeout)
	defer cancel()
	for {
		client, reused := l.client()
		errs, err := l.exchange(ctx, client, items)
		if err == nil {
			l.mu.Lock()
			l.idle = append(l.idle, client)
			l.mu.Unlock()
			return errs, nil
		}
		client.Close()
		// The broker may have restarted or hung up while the connection lay idle; then a new one will work.
		if !reused || ctx.Err() != nil {
			return nil, err
		}
		l.hangUp()
	}
}

func (l *link[T]) client() (client *protocol.Client, reused bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.idle); n > 0 {
		client, l.idle = l.idle[n-1], l.idle[:n-1]
		return client, true
	}
	return protocol.NewClient(l.dial, "klamm-txn"), false
}

// hangUp closes the idle connections.
func (l *link[T]) hangUp() {
	l.mu.Lock()
	idle := l.idle
	l.idle = nil
	l.mu.Unlock()
	for _, client := range idle {
		client.Close()
	}
}
