package delaylog

import (
	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/manifest"
)

// Log is one log's delay and schedule. Every log has one, since a topic can be given a delay at any time. Its methods are safe
// for concurrent use, other than those of storage.Hold, which are for the store to call.
type Log struct {
	log    *storage.Log
	clock  *clock.Clock
	logger *zerolog.Logger

	state // The log's mutex guards it.
}

type state struct {
	delay Delay
	grace Grace
	// maxStampMs is the highest LogAppendTime so far, unless that was found to lie in the future.
	maxStampMs int64
	// floor is for a schedule. No record below it is still to be delivered.
	floor int64

	// The checkpoint does not keep the remaining fields.

	// nextStampMs is at most the stamp of the first batch that is held back. Until that is due, the log need not be read.
	nextStampMs int64
	misdated    misdated
}

func newState() state { return state{delay: Delay{Ms: unknownDelay}} }

// NewHold is the storage.Options.NewHold of a store that has delayed topics and schedules.
func NewHold(log *storage.Log, clock *clock.Clock, logger *zerolog.Logger) storage.Hold {
	return &Log{log: log, clock: clock, logger: logger, state: newState()}
}

// Of returns the delay and schedule of a log. It panics if the log's store was opened without NewHold, since retention would then
// delete records that are not due.
func Of(log *storage.Log) *Log {
	l, ok := log.Hold().(*Log)
	if !ok {
		panic("the store was opened without storage.Options{NewHold: delaylog.NewHold}")
	}
	return l
}

// OnAppend implements storage.Hold.
func (l *Log) OnAppend(b batch.Batch) {
	if b.LogAppendTime() {
		l.maxStampMs = max(l.maxStampMs, b.MaxTimestamp())
	}
}

// OnTruncate implements storage.Hold. The records that will take the place of the truncated ones have their own delay to wait.
func (l *Log) OnTruncate(end int64, lostCommitted bool) {
	l.setDue(min(l.delay.Due, end))
	l.misdated.end = min(l.misdated.end, end)

	// The floor rests on committed control records, which say that the records below it were delivered. Those may be gone.
	if lostCommitted {
		l.floor = 0
	}
}

// OnReset implements storage.Hold.
func (l *Log) OnReset() { l.state = newState() }

// Save implements storage.Hold. The order of the fields is a stored format.
func (l *Log) Save() manifest.HoldState {
	saved := manifest.HoldState{Fields: [...]int64{l.delay.Ms, l.delay.Due, l.maxStampMs, l.floor}}
	if l.grace != (Grace{}) {
		saved.Section = codec.Encode(l.grace.fields)
	}
	return saved
}

// Restore implements storage.Hold.
func (l *Log) Restore(saved manifest.HoldState) error {
	l.delay.Ms, l.delay.Due, l.maxStampMs, l.floor = saved.Fields[0], saved.Fields[1], saved.Fields[2], saved.Fields[3]
	if len(saved.Section) == 0 {
		return nil
	}
	return codec.Decode(saved.Section, frame.ErrMalformed, l.grace.fields)
}
