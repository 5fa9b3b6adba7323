package delaylog

import (
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/producer"
)

// ScheduleState is what a follower cannot learn of schedules from the batches alone.
type ScheduleState struct {
	// Floor is for a schedule's own log. No record below it is still to be delivered.
	Floor int64
	// Trimmed is for a target's log. A schedule delivers as a numbered producer, and this holds the last deliveries that lie below
	// the log's start. A follower passes them to storage.Log.AddNumbered.
	Trimmed []producer.NumberedBatch
}

// ScheduleState returns what the leader tells its followers.
func (l *Log) ScheduleState() (s ScheduleState) {
	l.log.WithLock(func(log storage.LockedLog) {
		s = ScheduleState{Floor: l.floor, Trimmed: log.NumberedBelowStart()}
	})
	return s
}

// Floor returns the offset from which a schedule's log may hold records that are still to be delivered.
func (l *Log) Floor() (offset int64) {
	l.log.WithLock(func(log storage.LockedLog) { offset = max(log.Start(), l.floor) })
	return offset
}

// RaiseFloor lets retention have what lies below offset. The control records that finished those records must be in this log,
// and committed.
func (l *Log) RaiseFloor(offset int64) {
	l.log.WithLock(func(log storage.LockedLog) {
		if offset > l.floor {
			l.floor = offset
			log.MarkDirty()
		}
	})
}

// HoldsSchedule reports whether the log is a schedule's, or has been, and so may have a schedule's control records.
func (l *Log) HoldsSchedule() (holds bool) {
	if l.log.Config().ScheduleTarget != "" {
		return true
	}
	l.log.WithLock(func(storage.LockedLog) { holds = l.floor > 0 || l.grace.Pending.End > 0 })
	return holds
}
