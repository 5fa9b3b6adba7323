package storage

import (
	"fmt"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
)

// Origin says who built a batch, and so which checks it gets.
type Origin int8

const (
	// Client batches have their sequence numbers checked.
	Client Origin = iota
	// Coordinator batches have no sequence numbers, and may be transaction markers.
	Coordinator
	// Internal batches come from another part of the broker, and may be control batches or a numbered producer's. They pass on
	// records that a log has accepted before, so no size is refused.
	Internal
)

// Append is one batch for a leader to write, and the outcome.
type Append struct {
	Batch  batch.Batch
	Origin Origin
	// Guard comes from BeginVerification. A transaction's first batch gets ErrUnverified unless it has the current one.
	Guard Guard
	// TxnVersion is 2 for a marker that bumps the producer's epoch.
	TxnVersion int16
	// Decision is, for a marker, the offset of the Prepare record in the coordinator's log, or -1. A marker that was decided no
	// later than the producer's last one is a Duplicate.
	Decision int64
	// Preface, if it is set, has the last word on a batch that has passed all other checks and would go to offset. It may return
	// a control batch, which is written just before it. The log's mutex is held during the call.
	Preface func(leaderEpoch int32, offset int64) (batch.Batch, error)

	// Log.Append sets the remaining fields.
	Err error
	// Duplicate says that nothing was written, and that the offsets are those of the earlier copy.
	Duplicate bool
	// FirstOffset and EndOffset, which is exclusive, are -1 after an error.
	FirstOffset, EndOffset int64
	// PreviousEnd is where the log ended before the batch and its preface. It is valid only if the batch was written.
	PreviousEnd int64
	// LogAppendTime is -1 if the topic keeps the producer's times. As in Kafka, a Duplicate has its earlier copy's time.
	LogAppendTime int64
}

// resetOutcome leaves the append with no offsets, and with err, which may be nil.
func (a *Append) resetOutcome(err error) {
	a.Err, a.Duplicate = err, false
	a.FirstOffset, a.EndOffset, a.LogAppendTime = -1, -1, -1
}

// Append writes a leader's batches in order, and sets their offsets, epochs and times in place. Each is accepted or refused by
// itself, and small ones share a write. Nothing is synced.
func (l *Log) Append(leaderEpoch int32, appends ...*Append) {
	cfg, nowMs := l.config.Load(), l.store.clock.NowMs()
	var unwrittenBytes int64
	for _, a := range appends {
		a.resetOutcome(l.checkSizeAndSpace(a, unwrittenBytes, cfg, nowMs))
		if a.Err != nil {
			continue
		}
		unwrittenBytes += int64(len(a.Batch))
		if cfg.LogAppendTime {
			a.Batch.SetLogAppendTime(l.hold.AppendTime(cfg, nowMs))
		}
	}

	group := l.store.appendGroups.Get().(*appendGroup)
	l.appendLock.lock()
	for len(appends) > 0 {
		group.start(leaderEpoch, cfg, nowMs, l.store.config().TransactionPartitionVerificationEnable)
		taken, err := l.writeGroup(group, appends)
		group.clear()
		if err != nil {
			l.failUnwritten(appends, taken, err)
			break
		}
		appends = appends[taken:]
	}
	l.appendLock.unlock()
	l.store.appendGroups.Put(group)
}

// checkSizeAndSpace makes the checks that need no lock. UnwrittenBytes is what the earlier appends of the same call will take.
func (l *Log) checkSizeAndSpace(a *Append, unwrittenBytes int64, cfg *config.Topic, nowMs int64) error {
	b, size := a.Batch, int64(len(a.Batch))
	isWhole := size >= batch.HeaderSize && b.Size() == len(b)
	if !isWhole || b.Magic() != batch.Magic || b.LastOffsetDelta() < 0 {
		return fmt.Errorf("%w: not one whole batch", ErrBadBatch)
	}
	if size > cfg.SegmentBytes && a.Origin != Internal {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrBatchTooLarge, size, cfg.SegmentBytes)
	}

	// New records stop at the free-space floor. What lets consumers and transactions get on with the old ones may go below it.
	isNewRecords := a.Origin == Client && !l.isCoordinatorLog() || a.Origin == Internal && !b.Control()
	if isNewRecords {
		return l.store.checkFloor(size, unwrittenBytes, nowMs)
	}
	return l.store.checkMetadataShare(unwrittenBytes + size)
}

// writeGroup takes as many appends as fit one write, and writes those that are accepted. The append lock is held.
func (l *Log) writeGroup(group *appendGroup, appends []*Append) (taken int, err error) {
	taken, roll, err := l.fillGroup(group, appends)
	if err != nil || group.size == 0 {
		return taken, err
	}

	if err := l.write(group.bytes(), roll); err != nil {
		return taken, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, accepted := range group.accepted {
		l.applyLocked(accepted.batch, accepted.marker, group.nowMs)
	}
	l.noteWriteLocked(group.size, group.config)
	return taken, nil
}

// fillGroup validates appends until the next would not fit the write. It reports whether that needs a new segment.
func (l *Log) fillGroup(group *appendGroup, appends []*Append) (taken int, roll bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkWritableLocked(group.leaderEpoch); err != nil {
		return 0, false, err
	}

	group.end = l.end
	for _, a := range appends {
		if a.Err != nil {
			taken++
			continue
		}
		isFirst := group.size == 0
		if !isFirst && (roll || !l.fitsWriteLocked(a.Batch, group)) {
			break
		}

		taken++
		group.validateAndAdd(a, &l.producers, &l.verifications)
		if isFirst && group.size > 0 {
			roll, _ = l.needsRollLocked(a.Batch, group.config, group.nowMs)
		}
	}
	return taken, roll, nil
}

// fitsWriteLocked reports whether b may join a group that goes to the active segment. A segment's first batch goes alone,
// since its timestamp decides when the segment rolls.
func (l *Log) fitsWriteLocked(b batch.Batch, group *appendGroup) bool {
	roll, room := l.needsRollLocked(b, group.config, group.nowMs)
	return !roll && l.activeSegment().Size() > 0 && group.size+int64(len(b)) <= min(room, maxGroupBytes)
}

// failUnwritten gives err to the appends of a failed write, to duplicates of those, and to all that follow. A later batch must
// not overtake an earlier one of its producer.
func (l *Log) failUnwritten(appends []*Append, taken int, err error) {
	end := l.Offsets().End
	for i, a := range appends {
		stillWaiting := i >= taken && a.Err == nil
		if a.EndOffset > end || stillWaiting {
			a.resetOutcome(err)
		}
	}
}

func (l *Log) checkWritableLocked(leaderEpoch int32) error {
	if err := l.checkOpenLocked(); err != nil {
		return err
	}
	if l.cutPending {
		return fmt.Errorf("%w: a truncation of %s is not recorded yet", ErrDiskFull, l.id)
	}
	if last := l.epochs.At(l.end - 1); leaderEpoch < last {
		return fmt.Errorf("%w: leader epoch %d follows %d", ErrBadBatch, leaderEpoch, last)
	}
	return nil
}

// applyLocked accounts for a batch that is now at the end of the active segment's file. Leaders, followers and recovery all
// come through here, and so reach the same state.
func (l *Log) applyLocked(b batch.Batch, marker producer.Marker, nowMs int64) {
	active := l.activeSegment()
	active.Append(b, l.indexInterval(), nowMs)
	l.end = active.End()
	l.epochs.Assign(b.LeaderEpoch(), b.BaseOffset())

	if txn, aborted := l.producers.Apply(b, marker, nowMs); aborted {
		active.AppendAbort(txn)
	}
	l.verifications.Apply(b)
	l.hold.OnAppend(b)
}
