package schedule

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// Check implements produce.Validator. It refuses a batch for a schedule unless each of its records can be delivered, as far as is
// known now. A batch with IDs gets a Receipt, which holds its acknowledgement until the other partitions know of it.
func (m *Manager) Check(
	partition storage.ID, cfg *config.Topic, toAppend *storage.Append, sender fairshare.Client, now time.Time,
) (produce.Receipt, error) {
	if cfg.ScheduleTarget == "" {
		return nil, nil
	}
	schedule := m.schedule(partition.TopicID)
	led := m.ledPartition(partitionID{partition.TopicID, partition.Partition})
	if schedule == nil || led == nil {
		return nil, kerr.NotLeaderForPartition // The replica has its role, and Reconcile is about to follow.
	}

	summary, err := checkBatch(toAppend.Batch, schedule.targetConfig, m.metadata.Load().image.FormatLevel(), now.UnixMilli())
	if err != nil {
		m.logRefusal(led, sender, err)
		return nil, err
	}
	led.maybeCatchUp()
	if summary.timers > 0 {
		led.load.recordRequest(sender, summary.timers, m.opts.Config().ScheduleMaxPendingRecords)
	}
	toAppend.Preface = m.prefaceFor(led, summary, sender, now)

	if !summary.hasIDs {
		return nil, nil
	}
	if schedule.needsHigherLevel {
		// A refusal would stop clients that agree on their partitions, and that have worked so far.
		led.levelWarnings.Warn().Msgf("until klamm cluster upgrade has raised the format level, a %s cancels or replaces only in "+
			"its own partition; a record in another is still delivered", headerID)
	}
	return &receipt{manager: m, led: led}, nil
}

// logRefusal is for the operator, because some clients pass on only an error's code.
func (m *Manager) logRefusal(led *ledPartition, sender fairshare.Client, cause error) {
	event := m.refusalWarnings.Warn()
	if !event.Enabled() {
		m.unloggedRefusals.Add(1)
		return
	}
	if unlogged := m.unloggedRefusals.Swap(0); unlogged > 0 {
		event = event.Int64("unlogged_before", unlogged)
	}
	event.Str("topic", led.topicName).Int32("partition", led.id.partition).
		Str("client_id", fmt.Sprintf("%.200s", sender.ID)).Str("principal", sender.Principal).Str("host", sender.Host).
		Err(cause).Msg("the schedule refused a batch")
}

// prefaceFor returns the function that applies the limit to a batch, and gives it its order record if it needs one.
//
// The log calls that function within the append, so orders rise with the offsets. It does not call it for a duplicate, so a retry is
// never refused and keeps its first order.
func (m *Manager) prefaceFor(
	led *ledPartition, summary batchSummary, sender fairshare.Client, now time.Time,
) func(leaderEpoch int32, offset int64) (batch.Batch, error) {
	return func(leaderEpoch int32, offset int64) (batch.Batch, error) {
		schedule := m.schedule(led.id.topic)
		if schedule == nil || leaderEpoch != led.epoch {
			return nil, kerr.NotLeaderForPartition
		}
		if err := m.checkRoom(led, sender, summary.timers, offset); err != nil {
			m.logRefusal(led, sender, err)
			return nil, err
		}

		if !summary.hasIDs || !schedule.exchangesNotices() {
			return nil, nil
		}
		next := order{generation: schedule.generation, tick: m.lamport.next(now.UnixMicro()), partition: led.id.partition}
		return batch.BuildControl([]batch.Record{orderRecord(next, now.UnixMilli())}), nil
	}
}

// AwaitEffect implements produce.Validator. It returns nil once the rest of a partition's schedule knows of all that the partition
// has committed, and at once if the topic is no schedule.
func (m *Manager) AwaitEffect(ctx context.Context, topicName string, partition int32) error {
	meta := m.metadata.Load()
	topic := meta.image.Topic(topicName)
	if topic == nil || meta.schedules[topic.ID] == nil {
		return nil
	}
	led := m.ledPartition(partitionID{topic.ID, partition})
	if led == nil {
		return kerr.NotLeaderForPartition
	}

	watermark, err := led.log.HighWatermark()
	if err != nil {
		return err
	}
	all := receipt{manager: m, led: led}
	return all.Wait(ctx, time.Now().Add(receiveTimeout), watermark)
}

// receipt implements produce.Receipt. It tells when a write has taken effect in every partition of its schedule.
type receipt struct {
	manager *Manager
	led     *ledPartition
}

// Needed reports whether the schedule has other partitions to tell.
func (r *receipt) Needed() bool {
	schedule := r.manager.schedule(r.led.id.topic)
	return schedule != nil && schedule.exchangesNotices()
}

// Ready reports that Wait would return nil at once.
func (r *receipt) Ready(end int64) bool {
	if !r.Needed() {
		return true
	}
	notified, _ := r.led.notified.load()
	return notified >= end
}

// Wait blocks until the other partitions know of what lies below end, the deadline passes, or ctx or the leadership ends.
func (r *receipt) Wait(ctx context.Context, deadline time.Time, end int64) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for r.Needed() {
		notified, advanced := r.led.notified.load()
		if notified >= end {
			break
		}
		select {
		case <-advanced:
		case <-r.led.ctx.Done():
			return kerr.NotLeaderForPartition
		case <-ctx.Done():
			return protocol.Errorf(kerr.RequestTimedOut, "the schedule's other partitions have not all heard of the write yet")
		}
	}
	return nil
}

// watchedOffset is a rising offset that can be waited for.
type watchedOffset struct {
	mu       sync.Mutex // It guards the fields below.
	offset   int64
	advanced chan struct{} // It is nil until someone asks for it.
}

// load returns the offset, and a channel that the next advance closes.
func (w *watchedOffset) load() (offset int64, advanced <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.advanced == nil {
		w.advanced = make(chan struct{})
	}
	return w.offset, w.advanced
}

func (w *watchedOffset) advance(offset int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.offset = max(w.offset, offset)
	if w.advanced != nil {
		close(w.advanced)
		w.advanced = nil
	}
}
