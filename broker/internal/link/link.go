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
	// MaxConnections is how many requests a Link has in flight. Each has its own connection, because a reply may wait for
	// replication and would hold up those behind it.
	MaxConnections = 8
	// MaxRequestPartitions is the size at which a request takes no more of the waiting calls.
	MaxRequestPartitions = 1000

	// maxWaitingCalls bounds the memory that a silent broker can tie up. Further calls fail at once.
	maxWaitingCalls = 10_000
	// exchangeTimeout covers one request and its reply, dialling included.
	exchangeTimeout = 10 * time.Second
)

// Link carries one kind of call to one broker. A call leaves at once if a connection is free, and those that pile up meanwhile
// share a request. So batching adds no wait of its own. A Link runs goroutines only while there are calls.
type Link[T any] struct {
	ctx      context.Context
	tasks    *Tasks
	dial     func(context.Context) (net.Conn, error)
	exchange Exchange[T]

	mu      sync.Mutex // It guards the fields below.
	waiting []*Call[T] // These are in no request yet, oldest first. If there are any, a worker is running.
	workers int
	idle    []*protocol.Client
}

// Exchange sends items in one request. It returns one error or nil for each partition of each item, in order, or else the error of
// the whole request. It must be safe to repeat, since it is tried again if an idle connection turns out to be dead.
type Exchange[T any] func(context.Context, *protocol.Client, []T) ([]error, error)

// New returns a Link whose goroutines are among tasks, and whose exchanges end with ctx.
func New[T any](ctx context.Context, tasks *Tasks, dial func(context.Context) (net.Conn, error), exchange Exchange[T]) *Link[T] {
	return &Link[T]{ctx: ctx, tasks: tasks, dial: dial, exchange: exchange}
}

// Call is an item that has been handed to a Link.
type Call[T any] struct {
	Item       T
	link       *Link[T]
	partitions int
	errs       []error // It has one element for each partition, and is set before done is closed.
	done       chan struct{}
}

// Send starts a call whose item concerns that many partitions. It does not block.
func (l *Link[T]) Send(item T, partitions int) *Call[T] {
	call := &Call[T]{link: l, Item: item, partitions: partitions, done: make(chan struct{})}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.workers < MaxConnections && l.tasks.Start(l.sendWaitingCalls) {
		l.workers++
	}

	shuttingDown := l.workers == 0
	if shuttingDown || len(l.waiting) >= maxWaitingCalls {
		call.finish(repeatError(kerr.NetworkException, partitions))
	} else {
		l.waiting = append(l.waiting, call)
	}
	return call
}

func (c *Call[T]) finish(errs []error) {
	c.errs = errs
	close(c.done)
}

// Wait returns one error or nil for each of the call's partitions. It gives up with NETWORK_EXCEPTION when ctx ends, or when stale
// finds in an image that the broker is no longer the one to ask: a paused broker would otherwise hold the call until its timeout.
// A call that was given up may still take effect.
func (c *Call[T]) Wait(ctx context.Context, images *image.Feed, stale func(*image.Image) bool) []error {
	for {
		img, changed := images.Watch()
		if ctx.Err() != nil || stale(img) {
			c.link.withdraw(c)
			return repeatError(kerr.NetworkException, c.partitions)
		}

		select {
		case <-c.done:
			return c.errs
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// withdraw forgets a call, unless it is already part of a request.
func (l *Link[T]) withdraw(call *Call[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.waiting, call); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
}

// sendWaitingCalls is a worker. It sends one request after another until no call waits.
func (l *Link[T]) sendWaitingCalls() {
	for {
		calls := l.takeCallsOrRetire()
		if len(calls) == 0 {
			return
		}
		l.sendTogether(calls)
	}
}

// takeCallsOrRetire returns the calls of the next request. If there are none, the worker no longer counts and must end. Both happen
// under one lock, so that Send never leaves a call to a worker that is on its way out.
func (l *Link[T]) takeCallsOrRetire() []*Call[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		l.workers--
		return nil
	}

	count, partitions := 0, 0
	for count < len(l.waiting) && partitions < MaxRequestPartitions {
		partitions += l.waiting[count].partitions
		count++
	}
	calls := slices.Clone(l.waiting[:count])
	l.waiting = slices.Delete(l.waiting, 0, count)
	return calls
}

// sendTogether sends calls in one request, and gives each its part of the outcome.
func (l *Link[T]) sendTogether(calls []*Call[T]) {
	items := make([]T, len(calls))
	partitions := 0
	for i, call := range calls {
		items[i] = call.Item
		partitions += call.partitions
	}

	errs, err := l.roundTrip(items)
	if err != nil {
		errs = repeatError(protocol.Errorf(kerr.NetworkException, "%v", err), partitions)
	}

	for _, call := range calls {
		call.finish(errs[:call.partitions:call.partitions])
		errs = errs[call.partitions:]
	}
}

func (l *Link[T]) roundTrip(items []T) ([]error, error) {
	ctx, cancel := context.WithTimeout(l.ctx, exchangeTimeout)
	defer cancel()
	for {
		client, reused := l.takeClient()
		errs, err := l.exchange(ctx, client, items)
		if err == nil {
			l.returnClient(client)
			return errs, nil
		}

		client.Close()
		if !reused {
			return nil, err
		}
		// The broker may have restarted or hung up while the connection lay idle. Then the other idle ones are dead too, and a new
		// one will work. If its machine has lost its power, each of them would hang until the timeout.
		l.HangUp()
		if ctx.Err() != nil {
			return nil, err
		}
	}
}

func (l *Link[T]) takeClient() (client *protocol.Client, reused bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.idle) == 0 {
		return protocol.NewClient(l.dial, "klamm-link"), false
	}

	last := len(l.idle) - 1
	client = l.idle[last]
	l.idle = l.idle[:last]
	return client, true
}

func (l *Link[T]) returnClient(client *protocol.Client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idle = append(l.idle, client)
}

// HangUp closes the idle connections. The Link stays usable.
func (l *Link[T]) HangUp() {
	l.mu.Lock()
	idle := l.idle
	l.idle = nil
	l.mu.Unlock()

	for _, client := range idle {
		client.Close()
	}
}

func repeatError(err error, count int) []error { return slices.Repeat([]error{err}, count) }
