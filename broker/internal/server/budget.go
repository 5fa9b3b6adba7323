package server

import (
	"context"
	"slices"
	"sync"
)

// lanes keeps outsized requests from holding up ordinary ones.
type lanes struct{ ordinary, outsized budget }

func (l *lanes) pick(outsized bool) *budget {
	if outsized {
		return &l.outsized
	}
	return &l.ordinary
}

// budget shares memory among requests. They may claim it step by step, so all could
// end up waiting for each other; to rule that out, one claim at a time may overdraw,
// until its request is done.
type budget struct {
	mu        sync.Mutex
	free      int
	overdrawn *claim
	waiting   []*claim // First come, first served.
}

// claim is one request's share. Its fields are guarded by budget.mu.
type claim struct {
	held, wanted int
	granted      chan struct{}
}

// grow raises c to n bytes, waiting if need be. Even after an error, c must be released.
func (b *budget) grow(ctx context.Context, c *claim, n int) error {
	b.mu.Lock()
	c.wanted = n
	if (len(b.waiting) == 0 || b.overdrawn == c) && b.grantLocked(c) {
		b.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	c.granted = granted
	b.waiting = append(b.waiting, c)
	b.mu.Unlock()
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *budget) grantLocked(c *claim) bool {
	if more := c.wanted - c.held; more > b.free && b.overdrawn != c {
		if b.overdrawn != nil {
			return false
		}
		b.overdrawn = c
	}
	b.free -= c.wanted - c.held
	c.held = c.wanted
	return true
}

func (b *budget) release(c *claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += c.held
	*c = claim{}
	if b.overdrawn == c {
		b.overdrawn = nil
	}
	b.waiting = slices.DeleteFunc(b.waiting, func(other *claim) bool { return other == c })
	for len(b.waiting) > 0 && b.grantLocked(b.waiting[0]) {
		close(b.waiting[0].granted)
		b.waiting = b.waiting[1:]
	}
}

func (b *budget) contended() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0
}
