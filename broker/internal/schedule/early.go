package schedule

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
)

// Most of the time of a load goes into indexing timers that are far off. So a new leader first starts an early runner, whose state has
// only the near ones, and which delivers until the whole state is loaded. It makes no copies and never raises the floor.
//
// The two runners never decide at the same time, and share nothing but the log. The change from one to the other is thus a change of
// leader like any other.

const (
	// earlyHorizon is far above the time that a load takes.
	earlyHorizon = 10 * time.Second
	// maxEarlyEntries bounds the memory of an early runner. With more near timers than that, it would save little time.
	maxEarlyEntries = 250_000
)

// errNeedsWholeState ends an early runner.
var errNeedsWholeState = errors.New("the schedule cannot go on without its whole state")

// newEarlyRunner returns a runner for the same partition that knows only the timers which are due by a time.
func (r *runner) newEarlyRunner(until time.Time) *runner {
	early := newRunner(r.log, r.cluster, r.producerID, zerolog.Nop())
	early.state.horizon = newHorizon(until.UnixMilli(), early.written-early.state.next)
	early.nextCleanUp = until // It never cleans up, but sleeps no longer than that.
	return early
}

// stepEarly is step for an early runner.
func (r *runner) stepEarly(ctx context.Context, now time.Time) (sleep time.Duration, err error) {
	r.lockState()
	defer r.unlockState()

	// A state that has been reset has no horizon.
	if r.state.horizon == nil || now.UnixMilli() >= r.state.horizon.untilMs {
		return 0, errNeedsWholeState
	}
	noticesMissing := r.cluster.checkNoticesComplete()
	if err := r.applyCommitted(ctx); err != nil {
		return 0, errors.Join(errNeedsWholeState, err)
	}

	switch {
	case r.state.next < r.written:
		return maxSleep, nil
	case r.state.delivery.leftSomeOut:
		// The missing record may be a far one, fired by a clock that was ahead. The target would take the rest for the whole delivery.
		return 0, errNeedsWholeState
	case r.hasOpenDelivery():
		return 0, r.deliver(ctx, now)
	}
	return r.fire(now, noticesMissing)
}

// takeOverFrom ends an early runner. What that has appended must be applied before this one decides anything.
func (r *runner) takeOverFrom(early *runner) {
	lastDelivered := early.lastDelivered
	early.close()

	r.lockState()
	defer r.unlockState()
	_, r.written = r.log.Bounds()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastDelivered = lastDelivered
}

// deliverWhileLoading returns once the log is loaded, or sooner if an early runner is of no use. It reports no error, since the next
// step meets any that lasts.
func (r *runner) deliverWhileLoading(ctx context.Context, wall *clock.Clock, logMoved, clusterChanged <-chan struct{}) {
	if _, end := r.log.Bounds(); end == r.log.Floor() || !wall.Trusted() {
		return
	}
	early := r.newEarlyRunner(wall.Now().Add(earlyHorizon))
	defer r.takeOverFrom(early)

	// The whole load starts second, so that the two do not share the processors.
	if early.withState(ctx, func(*state) {}) != nil {
		return
	}
	loaded := make(chan struct{})
	go func() {
		defer close(loaded)
		_ = r.withState(ctx, func(*state) {})
	}()
	defer func() { <-loaded }()

	for ctx.Err() == nil && wall.Trusted() {
		sleep, err := early.stepEarly(ctx, wall.Now())
		r.countDeliveriesOf(early)
		if errors.Is(err, errNeedsWholeState) {
			return
		}
		if err != nil {
			sleep = minBackoff
		}

		select {
		case <-loaded:
			return
		case <-logMoved:
		case <-clusterChanged:
		case <-time.After(sleep):
		}
	}
}

// countDeliveriesOf moves an early runner's count to this one, which is the one that metrics read.
func (r *runner) countDeliveriesOf(early *runner) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deliveredRecords += early.deliveredRecords
	early.deliveredRecords = 0
}
