package schedule

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

const (
	upkeepInterval = time.Second
	// maxDueWait bounds how long a step of the wall clock goes unnoticed while records are pending.
	maxDueWait             = time.Second
	maxSleep               = time.Minute
	minBackoff, maxBackoff = 10 * time.Millisecond, time.Second
	// lateAfter is how long past its time an undelivered record counts as late.
	lateAfter = time.Second
)

// target is where a runner delivers.
type target interface {
	// resolve returns the topic that the next delivery goes to and its
	// max.message.bytes, or why there is none now.
	resolve() (id [16]byte, maxBytes int, err error)
	// send returns nil once a topic has committed the batch, now or earlier.
	send(ctx context.Context, id [16]byte, b batch.Batch) error
	// retention is that of the schedule; negative for none.
	retention() time.Duration
	// checkInformed fails if another partition may have acknowledged a cancellation that this one has not heard of.
	checkInformed() error
}

// runner drives one partition of a schedule, for one leader epoch.
type runner struct {
	log        Log
	target     target
	producerID int64
	logger     zerolog.Logger
	alarm      zerolog.Logger // for clocks, so that other warnings do not use up its rate
	watch      clockWatch

	// onHeld is told of each change in the number of records that take memory.
	onHeld func(delta int64)
	// applied is state.next, or -1 until the log is loaded. backlog counts the IDs in the outbox.
	applied, backlog atomic.Int64

	// turn has one slot, is held across I/O, and guards all that follows.
	turn   chan struct{}
	closed bool
	held   int64

	// These are written with mu held too, for Stats.
	mu        sync.Mutex
	state     *state
	loaded    bool
	delivered int64 // the number of the last delivery known to be complete
	fired     int64 // records delivered

	// written is what must be applied before the runner decides anything: the
	// log's end when it took over, or after its last append.
	written   int64
	carrying  carrying
	carryTurn bool
	upkeepAt  time.Time
	keptAt    int64 // state.next at the last upkeep
}

func newRunner(log Log, t target, producerID int64, logger zerolog.Logger) *runner {
	r := &runner{
		log: log, target: t, producerID: producerID, logger: oncePerMinute(logger), alarm: oncePerMinute(logger),
		state: new(state), turn: make(chan struct{}, 1),
	}
	r.onHeld = func(int64) {}
	r.reset()
	return r
}

func (r *runner) reset() {
	s := newState(r.log.Floor())
	_, r.written = r.log.Bounds()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.free()
	r.state, r.loaded, r.delivered, r.keptAt = s, false, -1, -1
	r.applied.Store(-1)
}

func (r *runner) close() {
	r.turn <- struct{}{}
	defer r.endTurn()
	r.closed = true
	r.reset()
}

// retire comes when the topic has stopped being a schedule. It lets retention have all but what is still pending.
// If it fails, retention spares the log from its floor for as long as any record could be pending.
func (r *runner) retire(ctx context.Context, now time.Time) (count int, err error) {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	_, end := r.log.Bounds()
	if err := r.awaitCommit(ctx, end); err != nil {
		return 0, err
	}
	err = r.withState(ctx, func(s *state) {
		count = s.pending + s.inOpen
		if r.undelivered() {
			count += len(s.delivery.entries)
		}
		var left storage.Pending
		if count > 0 || s.outbox.ids > 0 {
			left = s.leftPending(now.UnixMilli())
		}
		r.log.RaiseFloor(s.floor())
		r.log.SparePending(left)
	})
	return count, err
}

// endTurn publishes what the limit on pending records goes by.
func (r *runner) endTurn() {
	held := int64(r.state.pending + r.state.inOpen + r.state.outbox.ids + r.state.pinned)
	r.onHeld(held - r.held)
	r.held = held
	r.backlog.Store(int64(r.state.outbox.ids + r.state.pinned))
	if r.loaded {
		r.applied.Store(r.state.next)
	}
	<-r.turn
}

// withState calls f once all that is committed has been applied. It is for other goroutines than the runner's.
func (r *runner) withState(ctx context.Context, f func(*state)) error {
	select {
	case r.turn <- struct{}{}:
		defer r.endTurn()
	case <-ctx.Done():
		return kerr.RequestTimedOut
	}
	if r.closed {
		return kerr.NotLeaderForPartition
	}
	if err := r.catchUp(ctx); err != nil {
		return err
	}
	f(r.state)
	return nil
}

// run works until ctx ends. changed signals new metadata, which may end a failure.
func (r *runner) run(ctx context.Context, wall *clock.Clock, changed <-chan struct{}) {
	wake := make(chan struct{}, 1)
	defer r.log.Watch(wake)()
	timer := time.NewTimer(maxSleep)
	defer timer.Stop()
	var backoff time.Duration
	for ctx.Err() == nil {
		sleep, err := r.stepIfTrusted(ctx, wall)
		woken := wake
		if err != nil {
			backoff = min(max(minBackoff, 2*backoff), maxBackoff)
			if sleep, woken = backoff, nil; backoff >= maxBackoff/2 { // an upkeep that succeeds ends it each second
				r.logger.Warn().Err(err).Msg("the schedule cannot go on for now; its records are kept")
			}
		} else if backoff = 0; sleep <= 0 {
			continue
		}
		timer.Reset(sleep)
		select {
		case <-ctx.Done():
		case <-woken:
		case <-changed:
		case <-timer.C:
		}
	}
}

// stepIfTrusted only follows the log while the clock is in doubt.
func (r *runner) stepIfTrusted(ctx context.Context, wall *clock.Clock) (sleep time.Duration, err error) {
	if !wall.Trusted() {
		return clock.RecheckInterval, r.withState(ctx, func(*state) {})
	}
	now := wall.Now()
	if r.watch.steppedForward(now) {
		r.turn <- struct{}{}
		if r.state.rebase != (rebase{}) {
			r.reset()
		}
		r.endTurn()
	}
	return r.step(ctx, now)
}

// step does the next thing, and returns how long there is nothing more unless
// the log moves. It reads the log after the clock, so a cancellation that was
// acknowledged before a record's time is always seen.
func (r *runner) step(ctx context.Context, now time.Time) (sleep time.Duration, err error) {
	r.turn <- struct{}{}
	defer r.endTurn()
	uninformed := r.target.checkInformed()
	if err := r.catchUp(ctx); err != nil || r.state.next < r.written {
		return maxSleep, err
	}
	if r.checkStamps(now) {
		return 0, nil
	}
	floorMayRise := r.state.next != r.keptAt || r.state.outbox.ids > 0 || r.state.outbox.unrecorded()
	if floorMayRise && r.upkeepAt.Sub(now) > upkeepInterval {
		r.upkeepAt = now.Add(upkeepInterval)
	}
	r.carryTurn = !r.carryTurn
	switch {
	case !now.Before(r.upkeepAt), r.upkeepAt.Sub(now) > maxSleep: // the second shows that the clock has gone back
		return 0, r.upkeep(now)
	case r.undelivered():
		if err = r.deliver(ctx, now); err == nil || r.carrying.end == 0 || !r.loaded {
			return 0, err
		}
	case r.carrying.end > 0 && r.carryTurn:
	default:
		if sleep, err = r.fire(now, uninformed); sleep == 0 && err == nil || r.carrying.end == 0 {
			return sleep, err
		}
	}
	return 0, errors.Join(err, r.carry(now))
}

func (r *runner) catchUp(ctx context.Context) error {
	watermark, err := r.log.HighWatermark()
	if err != nil {
		return err
	}
	broken := false
	err = eachBatch(r.log, r.state.next, watermark, func(b batch.Batch) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		err := r.state.apply(b)
		broken = err != nil
		return errors.Join(err, ctx.Err())
	})
	if broken || errors.Is(err, kerr.OffsetOutOfRange) {
		r.reset()
	}
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.next = max(r.state.next, watermark) // past a gap that compaction once left
	r.loaded = r.loaded || r.state.next >= r.written
	return nil
}

func (r *runner) undelivered() bool {
	return len(r.state.delivery.entries) > 0 && r.state.delivery.number != r.delivered
}

// fire writes down which records go next, if any are due. uninformed is why those with IDs have to wait, if they do.
func (r *runner) fire(now time.Time, uninformed error) (sleep time.Duration, err error) {
	r.mu.Lock()
	first := r.state.first()
	r.mu.Unlock()
	if sleep = r.upkeepAt.Sub(now); first == nil {
		return sleep, nil
	}
	if first.dueMs() > now.UnixMilli() {
		return min(sleep, maxDueWait, time.UnixMilli(first.dueMs()).Sub(now)), nil
	}
	id, maxBytes, err := r.target.resolve()
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	offsets := r.state.due(now.UnixMilli(), maxBytes, uninformed == nil)
	r.mu.Unlock()
	if len(offsets) == 0 {
		return 0, uninformed
	}
	return 0, r.append(firing{r.producerID, id, offsets}.batch(now.UnixMilli()))
}

func (r *runner) append(b batch.Batch) error {
	end, err := r.log.AppendNext(func() (batch.Batch, error) { return b, nil })
	if err == nil {
		r.written = end
	}
	return err
}

// deliver sends the last firing's records. Any leader may, any number of times.
func (r *runner) deliver(ctx context.Context, now time.Time) error {
	d := r.state.delivery
	records, err := readRecords(r.log, d.entries)
	if err != nil {
		return err
	}
	for i := range records {
		records[i].Timestamp, records[i].Headers = now.UnixMilli(), records[i].HeadersWithout(isTimeHeader)
	}
	header := storage.Delivery{ProducerID: d.producerID, Number: d.number}.Header()
	// A slow target must not hold up notices, which producers wait for.
	r.endTurn()
	err = r.target.send(ctx, d.target, batch.Build(header, records))
	r.turn <- struct{}{}
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delivered, r.fired = d.number, r.fired+int64(len(records))
	return nil
}

func (r *runner) carry(now time.Time) error {
	entries := r.carrying.step(r.state)
	if len(entries) == 0 {
		return nil
	}
	end, err := carry(r.log, r.state, entries, now.UnixMilli())
	if err == nil {
		r.written = end
	}
	return err
}

// upkeep hands finished records to retention, and plans what to carry.
func (r *runner) upkeep(now time.Time) error {
	s, wait := r.state, maxSleep
	var expiredBeforeMs int64
	if retention := r.target.retention(); retention >= 0 {
		expiredBeforeMs = now.UnixMilli() - retention.Milliseconds()
		wait = min(wait, max(retention, upkeepInterval))
	}
	r.upkeepAt, r.keptAt = now.Add(wait), s.next
	floor := s.floor()
	if floor > r.log.Floor() {
		r.log.RaiseFloor(floor)
	}
	if r.carrying.end == 0 {
		r.carrying = carrying{floor, s.usage.wasteful(s.next, expiredBeforeMs)}
	}
	if s.outbox.unrecorded() {
		// Without this, a new leader would queue the notices of all that is pending again.
		if err := r.append(sentBatch(s.outbox.sent)); err != nil {
			return err
		}
	}
	if len(s.delivery.entries) == 0 || r.undelivered() {
		return nil
	}
	r.upkeepAt = now.Add(upkeepInterval) // in case this fails
	return r.append(firing{}.batch(now.UnixMilli()))
}

// Stats describes schedule partitions.
type Stats struct {
	// Pending records are committed and not delivered. Late ones are those of
	// them that fell due over a second ago.
	Pending, Late int
	// Lateness is how long ago the oldest pending record fell due, if any has.
	Lateness time.Duration
	// Loading partitions have not read their logs yet, and count for nothing else.
	Loading   int
	Delivered int64
	// Refused counts the batches that schedule.max.pending.records has turned away.
	Refused int64
}

func (r *runner) addTo(total *Stats, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if total.Delivered += r.fired; !r.loaded {
		total.Loading++
		return
	}
	s, lateMs := r.state, now.Add(-lateAfter).UnixMilli()
	total.Pending += s.pending
	total.Late += s.countDue(lateMs, 0)
	if e := s.first(); e != nil {
		total.Lateness = max(total.Lateness, now.Sub(time.UnixMilli(e.dueMs())))
	}
	if !r.undelivered() {
		return
	}
	for _, e := range s.delivery.entries {
		if total.Pending++; e.dueMs() <= lateMs {
			total.Late++
		}
		total.Lateness = max(total.Lateness, now.Sub(time.UnixMilli(e.dueMs())))
	}
}
