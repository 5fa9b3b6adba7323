package schedule

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	// maxSleep is the longest that an idle runner sleeps.
	maxSleep = time.Minute

	minBackoff = 10 * time.Millisecond
	maxBackoff = time.Second
	// warnAtBackoff is below maxBackoff because a successful cleanUp resets the back-off, and one may come every second.
	warnAtBackoff = maxBackoff / 2

	// maxUnapplied is how many records producers may get ahead of a runner. It applies that many in a few milliseconds.
	maxUnapplied = 2048
	// catchUpTimeout bounds a producer's wait for a runner that is behind.
	catchUpTimeout = 100 * time.Millisecond
)

// runner drives one partition of a schedule, for one leader epoch. Its goroutine calls step over and over. Each step applies what
// has been committed and then does one job: cleanUp, deliver, fire or copyForward.
type runner struct {
	log        Log
	cluster    cluster
	producerID int64 // The target knows this partition's deliveries by it.

	// Each kind of warning has a logger of its own, so that one does not use up another's rate.
	stallWarnings, clockWarnings zerolog.Logger
	// Only the runner's goroutine uses clockWatch.
	clockWatch clockWatch
	// obstacle is the error of the last step that failed, until a step finds nothing left to do.
	obstacle atomic.Pointer[error]

	// The limit on pending records goes by the next three fields, which unlockState keeps up to date.

	// onHeldChange is told of each change in held.
	onHeldChange func(delta int64)
	// applied is state.next, or -1 until the log has been loaded.
	applied atomic.Int64
	// backlog is state.backlog.
	backlog atomic.Int64

	// stateLock guards all the fields below. It is a channel with one slot, because it is held across I/O.
	stateLock chan struct{}
	closed    bool
	held      int64 // It is state.held, as last reported.

	// written is the offset up to which the log must be applied before the runner decides anything. It is the log's end when the
	// runner took over, or after its last append.
	written int64
	// justFired is set from a firing until the first attempt to deliver it.
	justFired bool
	// toCopy is the part of the log whose pending records have yet to be copied forward.
	toCopy copyRange
	// copyFirst alternates, so that neither copying nor firing starves the other.
	copyFirst   bool
	nextCleanUp time.Time
	cleanedUpTo int64 // It is state.next as of the last cleanUp.

	// A scrape must not wait for I/O, so it reads the fields below under mu alone. To change what it reads takes both locks.
	mu     sync.Mutex
	state  *state
	loaded bool // The log has been applied up to written at least once.
	// lastDelivered is the number of the last delivery that this runner has seen through, or -1.
	lastDelivered    int64
	deliveredRecords int64
}

func newRunner(log Log, cluster cluster, producerID int64, logger zerolog.Logger) *runner {
	r := &runner{
		log: log, cluster: cluster, producerID: producerID,
		stallWarnings: oncePerMinute(logger), clockWarnings: oncePerMinute(logger),
		onHeldChange: func(int64) {},
		stateLock:    make(chan struct{}, 1),
		state:        new(state),
	}
	r.resetState()
	return r
}

// resetState drops the state, so that the log is replayed from its floor as after a change of leader.
func (r *runner) resetState() {
	fresh := newState(r.log.Floor())
	_, r.written = r.log.Bounds()
	r.cleanedUpTo = -1
	r.justFired = false
	r.applied.Store(-1)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.free()
	r.state = fresh
	r.loaded = false
	r.lastDelivered = -1
}

// close frees the state's memory, part of which the garbage collector does not manage.
func (r *runner) close() {
	r.lockState()
	defer r.unlockState()
	r.closed = true
	r.resetState()
}

func (r *runner) lockState() { r.stateLock <- struct{}{} }

// unlockState first publishes the counts that producers' requests read without the lock.
func (r *runner) unlockState() {
	held := int64(r.state.held())
	r.onHeldChange(held - r.held)
	r.held = held
	r.backlog.Store(int64(r.state.backlog()))
	if r.loaded {
		r.applied.Store(r.state.next)
	}
	<-r.stateLock
}

// withState applies all that is committed, and then calls use under stateLock. Any goroutine may call it.
func (r *runner) withState(ctx context.Context, use func(*state)) error {
	select {
	case r.stateLock <- struct{}{}:
		defer r.unlockState()
	case <-ctx.Done():
		return kerr.RequestTimedOut
	}
	if r.closed {
		return kerr.NotLeaderForPartition
	}

	if err := r.applyCommitted(ctx); err != nil {
		return err
	}
	use(r.state)
	return nil
}

// maybeCatchUp has a producer apply what is committed, if that is a lot. Any new record may be a cancellation, so a runner delivers
// nothing before it has read them all. Producers that could outrun it would make deliveries later and later.
func (r *runner) maybeCatchUp() {
	applied := r.applied.Load()
	watermark, err := r.log.HighWatermark()
	if err != nil || applied < 0 || watermark-applied <= maxUnapplied {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), catchUpTimeout)
	defer cancel()
	_ = r.withState(ctx, func(*state) {}) // The runner meets the same error, and reports it.
}

// run works until ctx ends. A signal on clusterChanged cuts any sleep short, since new metadata may end a failure.
func (r *runner) run(ctx context.Context, wall *clock.Clock, clusterChanged <-chan struct{}) {
	logMoved := make(chan struct{}, 1)
	stopWatching := r.log.Watch(logMoved)
	defer stopWatching()
	r.deliverWhileLoading(ctx, wall, logMoved, clusterChanged)

	timer := time.NewTimer(maxSleep)
	defer timer.Stop()

	backoff := retry.Backoff{Min: minBackoff, Max: maxBackoff}
	for ctx.Err() == nil {
		sleep, err := r.stepByClock(ctx, wall)
		if err != nil {
			r.obstacle.Store(new(err))
			delay := backoff.Next()
			if delay >= warnAtBackoff {
				r.stallWarnings.Warn().Err(err).Msg("the schedule cannot go on for now; its records are kept")
			}
			retry.Sleep(ctx, clusterChanged, delay)
			continue
		}

		backoff.Reset()
		if sleep <= 0 {
			continue
		}
		r.obstacle.Store(nil)
		timer.Reset(sleep)
		select {
		case <-ctx.Done():
		case <-logMoved:
		case <-clusterChanged:
		case <-timer.C:
		}
	}
}

// stepByClock takes a step at the clock's time. While the clock disagrees with the other brokers', it only follows the log.
func (r *runner) stepByClock(ctx context.Context, wall *clock.Clock) (sleep time.Duration, err error) {
	if !wall.Trusted() {
		return clock.RecheckInterval, r.withState(ctx, func(*state) {})
	}

	now := wall.Now()
	if r.clockWatch.steppedForward(now) {
		r.dropStampCorrection()
	}
	return r.step(ctx, now)
}

// step does the next job, and returns for how long there is no other unless the log moves.
//
// It reads the log last, after the clock was read and the notices were found complete. So it sees every cancellation that was
// acknowledged before now, in any partition.
func (r *runner) step(ctx context.Context, now time.Time) (sleep time.Duration, err error) {
	r.lockState()
	defer r.unlockState()

	if r.justFired {
		return r.deliverFiring(ctx, now)
	}

	noticesMissing := r.cluster.checkNoticesComplete()
	if err := r.applyCommitted(ctx); err != nil {
		return maxSleep, err
	}
	if r.state.next < r.written {
		return maxSleep, nil // The commit will wake the runner.
	}
	if r.maybeCorrectStamps(now) {
		return 0, nil
	}

	r.copyFirst = !r.copyFirst
	if r.cleanUpIsDue(now) {
		return 0, r.cleanUp(now)
	}
	return r.deliverOrCopy(ctx, now, noticesMissing)
}

// deliverFiring is the step after a firing. Nothing later in the log changes what a firing delivers, so that is not read first.
func (r *runner) deliverFiring(ctx context.Context, now time.Time) (sleep time.Duration, err error) {
	if err := r.applyCommittedBelow(ctx, r.written); err != nil || r.state.next < r.written {
		return maxSleep, err
	}
	r.justFired = false
	if !r.hasOpenDelivery() {
		return 0, nil
	}
	return 0, r.deliver(ctx, now)
}

// deliverOrCopy gives deliveries most of the steps. Copying gets every other step between two deliveries, and every step in which
// nothing can be delivered, so that a target which is down does not also stop retention.
func (r *runner) deliverOrCopy(ctx context.Context, now time.Time, noticesMissing error) (sleep time.Duration, err error) {
	switch {
	case r.hasOpenDelivery():
		err = r.deliver(ctx, now)
		// The state may have been reset while deliver waited for the target without stateLock.
		if err == nil || r.toCopy.empty() || !r.loaded {
			return 0, err
		}
	case r.toCopy.empty() || !r.copyFirst:
		sleep, err = r.fire(now, noticesMissing)
		fired := sleep == 0 && err == nil
		if fired || r.toCopy.empty() {
			return sleep, err
		}
	}
	return 0, errors.Join(err, r.copyForward(now))
}

// applyCommitted brings the state up to the high watermark.
func (r *runner) applyCommitted(ctx context.Context) error {
	return r.applyCommittedBelow(ctx, math.MaxInt64)
}

// applyCommittedBelow stops at end, which must be the end of a batch, if the high watermark is beyond that.
func (r *runner) applyCommittedBelow(ctx context.Context, end int64) error {
	watermark, err := r.log.HighWatermark()
	if err != nil {
		return err
	}
	watermark = min(watermark, end)

	if !r.loaded && r.state.horizon == nil {
		r.state.expectedIDs = r.state.ids + int(min(watermark-r.state.next, math.MaxInt32))
		defer func() { r.state.expectedIDs = 0 }()
	}

	var applyErr error
	err = eachDecodedBatch(r.log, r.state.next, watermark, r.state.horizon, func(b decodedBatch) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		applyErr = r.state.apply(b)
		return errors.Join(applyErr, ctx.Err())
	})
	if applyErr != nil || errors.Is(err, kerr.OffsetOutOfRange) {
		r.resetState()
	}
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	// The batches may end below the watermark, if the topic was compacted before it became a schedule.
	r.state.next = max(r.state.next, watermark)
	r.loaded = r.loaded || r.state.next >= r.written
	return nil
}

// appendControl writes one of the runner's decisions. It takes effect when it is read back.
func (r *runner) appendControl(b batch.Batch) error {
	end, err := r.log.AppendNext(func() (batch.Batch, error) { return b, nil })
	if err != nil {
		return err
	}
	r.written = end
	return nil
}
