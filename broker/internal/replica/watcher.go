package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

type event uint8

const (
	appended     event = 1 << iota // the log end moved
	offsetsMoved                   // the high watermark, the synced offset or the log start moved
	anyEvent     = appended | offsetsMoved
)

// watcher is told of events on one partition, and of every change of its state.
// It marks a fetch session's entry if it has one, and otherwise signals wake.
type watcher struct {
	events event
	wake   chan<- struct{}
	entry  *entry
	index  int // in Partition.watchers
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
	last := len(p.watchers) - 1
	moved := p.watchers[last]
	moved.index = w.index
	p.watchers[w.index] = moved
	p.watchers[last] = nil
	p.watchers = p.watchers[:last]
}

func (p *Partition) notify(e event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notifyLocked(e)
}

func (p *Partition) notifyLocked(e event) {
	for _, w := range p.watchers {
		switch {
		case w.events&e == 0:
		case w.entry != nil:
			w.entry.markDirty()
		default:
			signal(w.wake)
		}
	}
}

// await calls settled, now and after each move of an offset, until it reports
// true. A zero deadline means none.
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
