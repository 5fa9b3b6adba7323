package schedule

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

const (
	upkeepInterval = time.Second
	// maxSleep bounds how long a step of the wall clock goes unnoticed.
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
}

// runner drives one partition of a schedule, for one leader epoch.
type runner struct {
	log        Log
	target     target
	producerID int64
	logger     zerolog.Logger

	// Only the runner's goroutine writes these, and it reads them unlocked.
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
	r := &runner{log: log, target: t, producerID: producerID, logger: logger, state: new(state)}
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
}

func (r *runner) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.free()
	r.loaded = false
}

// run works until ctx ends. changed signals new metadata, which may end a failure.
func (r *runner) run(ctx context.Context, wall *clock.Clock, changed <-chan struct{}) {
	defer r.close()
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
			if sleep, woken = backoff, nil; backoff == maxBackoff {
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
		return clock.RecheckInterval, r.catchUp(ctx, wall.Now())
	}
	return r.step(ctx, wall.Now())
}

// step does the next thing, and returns how long there is nothing more unless
// the log moves. It reads the log after the clock, so a cancellation that was
// acknowledged before a record's time is always seen.
func (r *runner) step(ctx context.Context, now time.Time) (sleep time.Duration, err error) {
	if err := r.catchUp(ctx, now); err != nil || r.state.next < r.written {
		return maxSleep, err
	}
	r.carryTurn = !r.carryTurn
	switch {
	case !now.Before(r.upkeepAt), r.upkeepAt.Sub(now) > maxSleep: // the second shows that the clock has gone back
		return 0, r.upkeep(now)
	case r.undelivered():
		if err = r.deliver(ctx, now); err == nil || r.carrying.end == 0 {
			return 0, err
		}
	case r.carrying.end > 0 && r.carryTurn:
	default:
		if sleep, err = r.fire(now); sleep == 0 && err == nil || r.carrying.end == 0 {
			return sleep, err
		}
	}
	return 0, errors.Join(err, r.carry(now))
}

func (r *runner) catchUp(ctx context.Context, now time.Time) error {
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
	if r.state.next != r.keptAt && r.upkeepAt.Sub(now) > upkeepInterval {
		r.upkeepAt = now.Add(upkeepInterval)
	}
	return nil
}

func (r *runner) undelivered() bool {
	return len(r.state.delivery.entries) > 0 && r.state.delivery.number != r.delivered
}

// fire writes down which records go next, if any are due.
func (r *runner) fire(now time.Time) (sleep time.Duration, err error) {
	r.mu.Lock()
	first := r.state.first()
	r.mu.Unlock()
	if sleep = r.upkeepAt.Sub(now); first == nil {
		return sleep, nil
	}
	if first.dueMs() > now.UnixMilli() {
		return min(sleep, time.UnixMilli(first.dueMs()).Sub(now)), nil
	}
	id, maxBytes, err := r.target.resolve()
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	offsets := r.state.due(now.UnixMilli(), maxBytes)
	r.mu.Unlock()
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
	d := &r.state.delivery
	records, err := readRecords(r.log, d.entries)
	if err != nil {
		return err
	}
	for i := range records {
		records[i].Timestamp, records[i].Headers = now.UnixMilli(), records[i].HeadersWithout(isTimeHeader)
	}
	header := storage.Delivery{ProducerID: d.producerID, Number: d.number}.Header()
	if err := r.target.send(ctx, d.target, batch.Build(header, records)); err != nil {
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
