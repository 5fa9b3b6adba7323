package delay

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

// maxTimerWait bounds how long a step of the wall clock goes unnoticed, since timers do not follow that clock.
const maxTimerWait = time.Second

// Extensions implements replica.Extensions for one broker.
type Extensions struct {
	store    *storage.Store
	clock    *clock.Clock
	log      zerolog.Logger
	ioErrors zerolog.Logger // It is sampled, since one failing disk hits many partitions.
	seed     maphash.Seed

	// unsaved is set if a leader's delay has changed since the last Reconciled. Only calls that never overlap use it.
	unsaved bool
}

// New returns the extensions for the partitions in store.
func New(store *storage.Store, wallClock *clock.Clock, log zerolog.Logger) *Extensions {
	return &Extensions{
		store:    store,
		clock:    wallClock,
		log:      log,
		ioErrors: log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		seed:     maphash.MakeSeed(),
	}
}

// Attach implements replica.Extensions.
func (all *Extensions) Attach(p *replica.Partition, log *storage.Log) replica.Extension {
	e := &extension{all: all, partition: p}
	e.delayed.Store(delaylog.Of(log).Delay().Ms > 0)
	return e
}

// Reconciled implements replica.Extensions. It makes the changed delays durable, all in one flush, before anyone is told of them.
func (all *Extensions) Reconciled() {
	if !all.unsaved {
		return
	}
	all.unsaved = false
	if err := all.store.Flush(); err != nil {
		all.log.Warn().Err(err).Msg("could not record a change of delay; the next flush tries again")
	}
}

// extension implements replica.Extension for one partition.
type extension struct {
	all       *Extensions
	partition *replica.Partition

	// delayed is set while the log has a delay. It spares the readers of other logs the log's lock.
	delayed atomic.Bool
	// onlyControl is the last stretch of a schedule's log that was found to hold nothing but control records, or nil.
	onlyControl atomic.Pointer[offsetRange]

	// mu guards the fields below.
	mu sync.Mutex
	// timer wakes the partition's readers no later than timerDueMs, when the next batch falls due. It is nil while it is not set.
	timer      *time.Timer
	timerDueMs int64
	detached   bool
}

// AffectedBy implements replica.Visibility.
func (e *extension) AffectedBy(before, after *config.Topic) bool {
	return before.DeliveryDelay != after.DeliveryDelay
}

// Lead implements replica.Visibility. What was due under the old delay stays visible under the new one.
func (e *extension) Lead(log *storage.Log, cfg *config.Topic) {
	changed, err := delaylog.Of(log).SetDelay(cfg.DeliveryDelay.Milliseconds(), e.all.clock.TrustedMs())
	if err != nil {
		e.partition.Annotate(e.all.ioErrors.Error()).Err(err).Msg("could not release what was due before the delay changed")
	}
	if changed {
		e.all.unsaved = true
	}
	e.delayed.Store(cfg.DeliveryDelay > 0)
}

// Limit implements replica.Visibility. The watermarks stop at the first record that is not due.
func (e *extension) Limit(log *storage.Log, offsets storage.Offsets) storage.Offsets {
	if !e.delayed.Load() {
		return offsets
	}
	if delay := delaylog.Of(log).Delay(); delay.Ms > 0 {
		offsets.HighWatermark = min(offsets.HighWatermark, delay.Due)
		offsets.LastStable = min(offsets.LastStable, delay.Due)
	}
	return offsets
}

// Advance implements replica.Visibility. It releases what has fallen due, and has the readers woken when more does.
func (e *extension) Advance() error {
	if !e.delayed.Load() {
		return nil
	}

	// While the clock is not trusted, this is 0, at which nothing is due.
	nowMs := e.all.clock.TrustedMs()
	moved, nextDueMs, err := delaylog.Of(e.partition.Log()).AdvanceDue(nowMs)
	if err != nil {
		return e.partition.ClientError(err)
	}
	if moved {
		e.partition.NotifyOffsetsMoved()
	}

	if nextDueMs != math.MaxInt64 {
		e.wakeReadersAt(nextDueMs, nowMs != 0)
	}
	return nil
}

// wakeReadersAt sets the timer, unless it is set for an earlier batch. The timer only wakes the readers. Those that are still
// waiting call Advance, which sets it again.
func (e *extension) wakeReadersAt(dueMs int64, clockTrusted bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	alreadySet := e.timer != nil && e.timerDueMs <= dueMs
	if alreadySet || e.detached {
		return
	}

	wait := clock.RecheckInterval
	if clockTrusted {
		wait = min(time.UnixMilli(dueMs).Sub(e.all.clock.Now()), maxTimerWait)
	}
	e.stopTimerLocked()
	e.timerDueMs = dueMs
	e.timer = time.AfterFunc(wait, e.wakeReaders)
}

// wakeReaders clears the timer first, so that a reader that it wakes can set a new one.
func (e *extension) wakeReaders() {
	e.mu.Lock()
	e.stopTimerLocked()
	e.mu.Unlock()
	e.partition.NotifyOffsetsMoved()
}

func (e *extension) stopTimerLocked() {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
}

// KeepFrom implements replica.Extension. DeleteRecords may not drop a schedule's pending records.
func (e *extension) KeepFrom(log *storage.Log, cfg *config.Topic) int64 {
	if cfg.ScheduleTarget == "" {
		return math.MaxInt64
	}
	return delaylog.Of(log).Floor()
}

// Detach implements replica.Extension.
func (e *extension) Detach() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.detached = true
	e.stopTimerLocked()
}
