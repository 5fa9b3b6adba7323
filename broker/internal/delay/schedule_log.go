package delay

import (
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

// ScheduleLog is a schedule's partition in one leader epoch. It adds to a Leader the state that only a schedule sets, and that
// the tags take to the followers. Changes of that state do nothing once the epoch is over.
type ScheduleLog struct{ *replica.Leader }

// OpenScheduleLog returns a partition that this broker leads in leaderEpoch.
func OpenScheduleLog(replicas *replica.Manager, topic string, partition, leaderEpoch int32) (ScheduleLog, error) {
	leader, err := replicas.Leader(topic, partition, leaderEpoch)
	return ScheduleLog{leader}, err
}

// Floor returns the offset from which the schedule's records may be pending.
func (l ScheduleLog) Floor() int64 { return delaylog.Of(l.Partition().Log()).Floor() }

// RaiseFloor lets retention have the records below offset.
func (l ScheduleLog) RaiseFloor(offset int64) {
	l.UpdateTaggedState(func(log *storage.Log) { delaylog.Of(log).RaiseFloor(offset) })
}

// SparePending says what retention must leave alone once the partition is no longer a schedule's.
func (l ScheduleLog) SparePending(pending delaylog.Pending) {
	l.UpdateTaggedState(func(log *storage.Log) { delaylog.Of(log).SparePending(pending) })
}

// AppendNext is BuildAndAppend for the schedule's own batches.
func (l ScheduleLog) AppendNext(build func() (batch.Batch, error)) (end int64, err error) {
	return l.BuildAndAppend(storage.Internal, build)
}
