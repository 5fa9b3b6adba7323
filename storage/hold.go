package storage

import (
	"math"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/producer"
)

// Hold keeps a log's records for longer than its retention and compaction settings would, because something is not done with
// them yet. Each log has one, from Options.NewHold.
//
// What a Hold keeps depends on the log's offsets, so the two must change together, also across a crash. The log's mutex
// therefore guards the Hold's state, and the log's record in the checkpoint stores it. The methods are called with that mutex
// held, and must not block, unless they say otherwise. The Hold takes the mutex for its own work with Log.WithLock.
type Hold interface {
	RemovalPolicy
	ChangeListener

	// Save returns the state for the checkpoint.
	Save() manifest.HoldState
	// Restore takes the state from the checkpoint, before any other call.
	Restore(manifest.HoldState) error
}

// RemovalPolicy is what retention and compaction ask of a Hold. In every method, nowMs is 0 if the clock is not trusted.
type RemovalPolicy interface {
	// Refresh comes before the other calls of a round of retention or compaction. No lock is held, so it may read the log.
	Refresh(nowMs int64) error
	// Expire lets go of what has been held for long enough. Only retention calls it, once cfg is known to be current.
	Expire(log LockedLog, cfg *config.Topic, nowMs int64)

	// KeepFrom returns the offset from which nothing may be removed.
	KeepFrom(log LockedLog, cfg *config.Topic) int64
	// AgeMs returns the age of a segment whose newest record has that timestamp, for retention.ms and min.compaction.lag.ms.
	AgeMs(cfg *config.Topic, newestMs, nowMs int64) int64
	// CountsTowardsSize reports whether a segment, which ends at that offset, counts against retention.bytes.
	CountsTowardsSize(log LockedLog, end, newestMs, nowMs int64) bool
}

// ChangeListener is how a Hold follows its log's batches.
type ChangeListener interface {
	// AppendTime returns the LogAppendTime for a batch that a leader is about to append. No lock is held.
	AppendTime(cfg *config.Topic, nowMs int64) int64
	// OnAppend is told of each batch that is added: by a leader, by a follower or by recovery.
	OnAppend(b batch.Batch)
	// OnTruncate says that the log now ends at end. Committed records are lost only to an unclean election or to damage.
	OnTruncate(end int64, lostCommitted bool)
	// OnReset says that the log has been emptied, and begins again as a new one.
	OnReset()
}

// Hold returns the log's Hold.
func (l *Log) Hold() Hold { return l.hold }

// LockedLog is a log whose mutex is held. It is valid only during the call that it is passed to.
type LockedLog struct{ log *Log }

// WithLock calls f with the log's mutex held. It must not block, or call a method of the Log that takes the mutex.
func (l *Log) WithLock(f func(LockedLog)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f(LockedLog{l})
}

// Start returns the log's first offset.
func (l LockedLog) Start() int64 { return l.log.start }

// End returns the offset after the log's last.
func (l LockedLog) End() int64 { return l.log.end }

// Truncations returns a number that changes with each truncation. What was read while it stayed the same is still valid.
func (l LockedLog) Truncations() uint64 { return l.log.truncations.Load() }

// NumberedBelowStart returns the numbered producers' last batches that a new follower can no longer fetch. The leader sends
// them along with its batches, and the follower passes them to Log.AddNumbered.
func (l LockedLog) NumberedBelowStart() []producer.NumberedBatch {
	return l.log.producers.NumberedBelow(l.log.start)
}

// MarkDirty says that the Hold's state has changed. The next checkpoint, within a few seconds, saves it.
func (l LockedLog) MarkDirty() { l.log.markDirtyLocked() }

// CheckpointSoon is MarkDirty, and has that checkpoint start at once. It does not wait for it.
func (l LockedLog) CheckpointSoon() {
	l.log.markDirtyLocked()
	l.log.store.flushWithin(0)
}

// noHold leaves retention and compaction to the topic's settings. It passes on the state that another run's Hold has saved.
type noHold struct{ saved manifest.HoldState }

func (h *noHold) Save() manifest.HoldState { return h.saved }
func (h *noHold) OnReset()                 { h.saved = manifest.HoldState{} }

func (h *noHold) Restore(saved manifest.HoldState) error {
	h.saved = saved
	return nil
}

func (*noHold) Refresh(int64) error                                   { return nil }
func (*noHold) Expire(LockedLog, *config.Topic, int64)                {}
func (*noHold) KeepFrom(LockedLog, *config.Topic) int64               { return math.MaxInt64 }
func (*noHold) AgeMs(_ *config.Topic, newestMs, nowMs int64) int64    { return nowMs - newestMs }
func (*noHold) CountsTowardsSize(LockedLog, int64, int64, int64) bool { return true }
func (*noHold) AppendTime(_ *config.Topic, nowMs int64) int64         { return nowMs }
func (*noHold) OnAppend(batch.Batch)                                  {}
func (*noHold) OnTruncate(int64, bool)                                {}
