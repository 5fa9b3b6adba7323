// Package link carries calls from this broker to another, many to a request.
//
// Its mutexes guard memory only. Lock order: Link.mu, Tasks.mu.
package link

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// MaxConnections is how many requests are in flight, each on its own connection, as a reply waits for replication.
	MaxConnections = 8
	// MaxRequestPartitions is the size at which a request takes no more of the waiting calls.
	MaxRequestPartitions = 1000
	maxWaitingCalls      = 10_000
	exchangeTimeout      = 10 * time.Second
)

// Link carries one kind of call to one broker. A call leaves at once if a connection is free; those that pile up
// meanwhile share a request. It runs goroutines only while there are calls.
type Link[T any] struct {
	ctx      context.Context
	tasks    *Tasks
	dial     func(context.Context) (net.Conn, error)
	exchange Exchange[T]

	mu      sync.Mutex
	waiting []*Call[T]
	workers int
	idle    []*protocol.Client
}

// Exchange returns one error or nil for each partition of each item, in order. It must be safe to repeat.
type Exchange[T any] func(context.Context, *protocol.Client, []T) ([]error, error)

// New returns a Link whose goroutines are among tasks, and whose exchanges end with ctx.
func New[T any](ctx context.Context, tasks *Tasks, dial func(context.Context) (net.Conn, error), exchange Exchange[T]) *Link[T] {
	return &Link[T]{ctx: ctx, tasks: tasks, dial: dial, exchange: exchange}
}

// Call is an item on its way.
type Call[T any] struct {
	Item       T
	link       *Link[T]
	partitions int
	errs       []error // set before done is closed
	done       chan struct{}
}

// Send starts a call about some partitions.
func (l *Link[T]) Send(item T, partitions int) *Call[T] {
	c := &Call[T]{link: l, Item: item, partitions: partitions, done: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.workers < MaxConnections && l.tasks.Start(l.work) {
		l.workers++
	}
	if l.workers == 0 || len(l.waiting) >= maxWaitingCalls {
		c.finish(repeated(kerr.NetworkException, partitions))
	} else {
		l.waiting = append(l.waiting, c)
	}
	return c
}

func (c *Call[T]) finish(errs []error) {
	c.errs = errs
	close(c.done)
}

// Wait returns the call's results. It gives up when an image shows that the broker is no longer the one to ask, since
// a paused broker would hold the call until its timeout.
func (c *Call[T]) Wait(ctx context.Context, images *image.Feed, stale func(*image.Image) bool) []error {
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

func (l *Link[T]) work() {
	for calls := l.take(); len(calls) > 0; calls = l.take() {
		items, partitions := make([]T, len(calls)), 0
		for i, c := range calls {
			items[i] = c.Item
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
func (l *Link[T]) take() []*Call[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for partitions := 0; n < len(l.waiting) && partitions < MaxRequestPartitions; n++ {
		partitions += l.waiting[n].partitions
	}
	if n == 0 {
		l.workers--
	}
	calls := slices.Clone(l.waiting[:n])
	l.waiting = slices.Delete(l.waiting, 0, n)
	return calls
}

func (l *Link[T]) roundTrip(items []T) ([]error, error) {
	ctx, cancel := context.WithTimeout(l.ctx, exchangeTimeout)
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
		l.HangUp()
	}
}

func (l *Link[T]) client() (client *protocol.Client, reused bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.idle); n > 0 {
		client, l.idle = l.idle[n-1], l.idle[:n-1]
		return client, true
	}
	return protocol.NewClient(l.dial, "klamm-link"), false
}

// HangUp closes the idle connections.
func (l *Link[T]) HangUp() {
	l.mu.Lock()
	idle := l.idle
	l.idle = nil
	l.mu.Unlock()
	for _, client := range idle {
		client.Close()
	}
}

func repeated(err error, n int) []error { return slices.Repeat([]error{err}, n) }
