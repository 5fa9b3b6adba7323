package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// event is a set of the things that can happen to a partition. New metadata counts as all of them.
type event uint8

const (
	appended     event = 1 << iota // The log's end has moved. Only followers care.
	offsetsMoved                   // The high watermark, the synced offset or the log's start has moved.
	anyEvent     = appended | offsetsMoved
)

// watcher is told of events on one partition. Nothing polls a partition: whoever waits watches first and looks then, so that
// no event is missed. A watcher has either a subscriber or a wake channel.
type watcher struct {
	events     event
	subscriber Subscriber
	wake       chan<- struct{}
	// index is the watcher's place in Partition.watchers, so that removing it takes no search. Partition.mu guards it.
	index int
}

func (p *Partition) watch(w *watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.index = len(p.watchers)
	p.watchers = append(p.watchers, w)
}

func (p *Partition) unwatch(w *watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()

	// The last watcher takes the place of w.
	last := len(p.watchers) - 1
	moved := p.watchers[last]
	moved.index = w.index
	p.watchers[w.index] = moved
	p.watchers[last] = nil
	p.watchers = p.watchers[:last]
}

// NotifyOffsetsMoved has everyone who waits on the partition look at its offsets again.
func (p *Partition) NotifyOffsetsMoved() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notifyLocked(offsetsMoved)
}

func (p *Partition) notifyLocked(happened event) {
	for _, w := range p.watchers {
		switch {
		case w.events&happened == 0:
		case w.subscriber != nil:
			w.subscriber.PartitionChanged()
		default:
			signal(w.wake)
		}
	}
}

// waiter is what one call of await needs. Nearly every acks=all write waits, so waiters are used again. One may come with a
// signal left over, which only costs a look.
type waiter struct {
	watcher watcher
	wake    chan struct{}
	timer   *time.Timer // It is stopped unless the call has a deadline.
}

func newWaiter() any {
	w := &waiter{wake: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)}
	w.timer.Stop()
	w.watcher = watcher{events: offsetsMoved, wake: w.wake}
	return w
}

// await calls settled, now and after each move of an offset, until it reports true. A zero deadline means none.
func (p *Partition) await(ctx context.Context, deadline time.Time, settled func() (bool, error)) error {
	if done, err := settled(); done {
		return err
	}

	w := p.m.waiters.Get().(*waiter)
	defer p.m.waiters.Put(w)
	p.watch(&w.watcher)
	defer p.unwatch(&w.watcher)

	if !deadline.IsZero() {
		w.timer.Reset(time.Until(deadline))
		defer w.timer.Stop()
	}
	for {
		if done, err := settled(); done {
			return err
		}
		select {
		case <-w.wake:
		case <-w.timer.C:
			return kerr.RequestTimedOut
		case <-ctx.Done():
			return kerr.RequestTimedOut
		}
	}
}
