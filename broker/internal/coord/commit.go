package coord

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// barrier is everyone who waits for the high watermark to reach one offset.
type barrier struct {
	end  int64
	then []func()
	done chan struct{} // made for the first caller that blocks
	err  error         // set before done is closed
}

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
	if b.err = err; b.done != nil {
		close(b.done)
	}
}

// AfterCommit runs f as an operation once all records put so far are committed, however long that takes.
// If the shard is dropped first, f never runs. A record that Seal may yet refuse must not be open.
func (s *Shard) AfterCommit(f func()) {
	b := s.lastBarrier(s.NextOffset())
	b.then = append(b.then, f)
}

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

// settle appends what is waiting and releases what is committed, until neither is left to do.
func (s *Shard) settle() {
	for s.failure == nil {
		s.flush()
		s.recycle()
		s.readWatermark()
		if s.failure != nil || len(s.barriers) == 0 || s.barriers[0].end > s.committed {
			return
		}
		for s.failure == nil && len(s.barriers) > 0 && s.barriers[0].end <= s.committed {
			b := s.barriers[0]
			s.barriers[0] = nil
			s.barriers = s.barriers[1:]
			b.release(nil)
			for _, f := range b.then {
				if s.failure == nil {
					f()
					s.sealOrFail()
				}
			}
		}
	}
}

// readWatermark watches the log only while it is behind, so that a partition without followers, which
// commits as it appends, never wakes the shard's goroutine.
func (s *Shard) readWatermark() {
	committed, err := s.log.HighWatermark()
	if err == nil && committed < s.end && s.unwatch == nil {
		s.unwatch = s.log.Watch(s.wake)
		committed, err = s.log.HighWatermark()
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

func (s *Shard) awaitLoadCommitted() error {
	for s.readWatermark(); s.failure == nil && s.committed < s.end; s.readWatermark() {
		select {
		case <-s.wake:
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	}
	return s.failure
}

// drop fails all who wait on a failed shard.
func (s *Shard) drop() {
	err := clientError(s.failure)
	if errors.Is(err, ErrTooLarge) {
		err = kerr.NotCoordinator // the fault was another request's, so these should retry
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
