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

// await calls settled, now and after each move of an offset, until it reports true. A zero deadline means none.
func (p *Partition) await(ctx context.Context, deadline time.Time, settled func() (bool, error)) error {
	if done, err := settled(); done {
		return err
	}

	wake := make(chan struct{}, 1)
	w := &watcher{events: offsetsMoved, wake: wake}
	p.watch(w)
	defer p.unwatch(w)

	var expired <-chan time.Time
	if !deadline.IsZero() {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		expired = timer.C
	}
	for {
		if done, err := settled(); done {
			return err
		}
		select {
		case <-wake:
		case <-expired:
			return kerr.RequestTimedOut
		case <-ctx.Done():
			return kerr.RequestTimedOut
		}
	}
}
