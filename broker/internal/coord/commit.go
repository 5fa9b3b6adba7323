package coord

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// barrier is everyone who waits for the high watermark to reach one offset. Requests that share an append share a barrier.
type barrier struct {
	end       int64
	callbacks []func()      // The functions given to AfterCommit.
	done      chan struct{} // It is made for the first caller that blocks.
	err       error         // It is set before done is closed.
}

// wait blocks until the barrier is released. After a timeout the outcome is unknown, so the error is one that clients retry.
func (b *barrier) wait(ctx context.Context, timeout time.Duration) error {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-b.done:
		return b.err
	case <-timer.C:
	case <-ctx.Done():
	}
	return kerr.CoordinatorNotAvailable
}

func (b *barrier) release(err error) {
	b.err = err
	if b.done != nil {
		close(b.done)
	}
}

// AfterCommit runs f as an operation once all records put so far are committed, however long that takes.
// If the shard is dropped first, f never runs. A record that Seal may yet refuse must not be open.
func (s *Shard) AfterCommit(f func()) {
	b := s.lastBarrier(s.NextOffset())
	b.callbacks = append(b.callbacks, f)
}

// lastBarrier returns the newest barrier if that covers end, and otherwise adds one.
func (s *Shard) lastBarrier(end int64) *barrier {
	if n := len(s.barriers); n > 0 && s.barriers[n-1].end >= end {
		return s.barriers[n-1]
	}
	s.barriers = append(s.barriers, &barrier{end: end})
	return s.barriers[len(s.barriers)-1]
}

// barrierAt returns a barrier to block on.
func (s *Shard) barrierAt(end int64) *barrier {
	b := s.lastBarrier(end)
	if b.done == nil {
		b.done = make(chan struct{})
	}
	return b
}

// appendAndRelease appends the sealed records and releases the barriers that are committed. Their callbacks may write again, so it
// repeats until neither is left to do.
func (s *Shard) appendAndRelease() {
	for s.failure == nil {
		s.flush()
		s.resetBuffers()
		s.readWatermark()
		if !s.canReleaseBarrier() {
			return
		}
		for s.canReleaseBarrier() {
			b := s.barriers[0]
			s.barriers[0] = nil
			s.barriers = s.barriers[1:]
			b.release(nil)
			for _, f := range b.callbacks {
				if s.failure == nil {
					f()
					s.Split()
				}
			}
		}
	}
}

func (s *Shard) canReleaseBarrier() bool {
	return s.failure == nil && len(s.barriers) > 0 && s.barriers[0].end <= s.committed
}

// readWatermark updates committed. It watches the log only while that is behind, so that a partition without
// followers, which commits as it appends, never wakes the runner's goroutine.
func (s *Shard) readWatermark() {
	committed, err := s.log.HighWatermark()
	if err == nil && committed < s.end && s.unwatch == nil {
		s.unwatch = s.log.Watch(s.wake)
		committed, err = s.log.HighWatermark() // It may have moved before the watch began.
	}
	if err != nil {
		s.fail(err)
		return
	}
	s.committed = committed
}

func (s *Shard) unwatchIfIdle() {
	if s.unwatch != nil && s.committed >= s.end {
		s.unwatch()
		s.unwatch = nil
	}
}

// awaitLoadCommitted waits until all that the load read is committed. Until then another leader could still truncate it.
func (s *Shard) awaitLoadCommitted() error {
	for {
		s.readWatermark()
		if s.failure != nil || s.committed >= s.end {
			return s.failure
		}
		select {
		case <-s.wake:
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	}
}

// drop ends a failed shard: it fails all who wait on it, stops its timers and cancels its context.
func (s *Shard) drop() {
	err := clientError(s.failure)
	if errors.Is(err, ErrTooLarge) {
		err = kerr.NotCoordinator // The fault was another request's, so these should retry.
	}

	for _, b := range s.barriers {
		b.release(err)
	}

	s.barriers = nil
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
	}
	s.timers.clock.Stop()
	s.cancel()
}
