package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The rows in this file are for schedules and share groups. Each starts a broker of its own.

const (
	pendingTimers = 1_000_000
	nearTimers    = 150_000 // They last 30 s, in which the broker sweeps its index of finished records once.
	timersEachMs  = 5
	timerLead     = time.Second // A near record is written this long before it is due.

	slowConsumers = 16
	slowWork      = 5 * time.Millisecond // A consumer takes this long over each record.
)

// timer is a 100 B record for a schedule. Its value begins with its number.
func timer(schedule string, number int, due time.Time) *kgo.Record {
	id := strconv.AppendInt([]byte("order-"), int64(number), 10)
	return &kgo.Record{
		Topic: schedule, Key: id, Value: binary.BigEndian.AppendUint64(make([]byte, 0, 100), uint64(number))[:100],
		Headers: []kgo.RecordHeader{
			{Key: "schedule-id", Value: id}, {Key: "deliver-at", Value: strconv.AppendInt(nil, due.UnixMilli(), 10)},
		},
	}
}

// send writes the count records that next makes, which may wait.
func (t *trial) send(ctx context.Context, count int, next func(i int) *kgo.Record, opts ...kgo.Opt) error {
	client, err := t.client(opts...)
	if err != nil {
		return err
	}
	defer client.Close()

	var failed atomic.Pointer[error]
	promise := func(_ *kgo.Record, err error) {
		if err != nil {
			failed.Store(new(err))
		}
	}

	for i := 0; i < count && failed.Load() == nil; i++ {
		client.Produce(ctx, next(i), promise)
	}
	if err := client.Flush(ctx); err != nil || failed.Load() == nil {
		return err
	}
	return *failed.Load()
}

// scheduleLateness keeps far-off records pending on the partition that delivers near ones.
func scheduleLateness(ctx context.Context, t *trial) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	target, err := t.createTopic(ctx, 1, nil)
	if err != nil {
		return nil, err
	}
	schedule, err := t.createTopic(ctx, 1, map[string]string{"schedule.target.topic": target.name})
	if err != nil {
		return nil, err
	}
	empty, err := peakMiB(t.Nodes)
	if err != nil {
		return nil, err
	}

	far, tomorrow := t.scaled(pendingTimers), time.Now().Add(24*time.Hour)
	// Multiplying by a prime scatters the due times, so that the broker does not get them in order.
	err = t.send(ctx, far, func(i int) *kgo.Record {
		return timer(schedule.name, i, tomorrow.Add(time.Duration(i*7919%far)*time.Millisecond))
	})
	if err != nil {
		return nil, err
	}

	// Once this one is delivered, the broker has taken in all before it.
	if err := t.write(ctx, []*kgo.Record{timer(schedule.name, far, time.Now())}); err != nil {
		return nil, err
	}
	if err := retryUntilOK(ctx, func() error { return target.verify(ctx, []int64{1}) }); err != nil {
		return nil, err
	}

	samples, err := t.deliverNear(ctx, schedule.name, target.name, far)
	if err != nil {
		return nil, err
	}
	f := percentiles(samples)
	peak, err := peakMiB(t.Nodes)
	if err != nil {
		return nil, err
	}
	took, err := t.resumeSchedule(ctx, schedule.name, target, 1+int64(len(samples)))
	f[addedMemory], f[restart] = peak-empty, millis(took)
	return f, err
}

// deliverNear writes records at the rate that they fall due, numbered from first.
// It times each from then until a consumer has it.
func (t *trial) deliverNear(ctx context.Context, schedule, target string, first int) (samples []time.Duration, err error) {
	count, start := t.scaled(nearTimers), time.Now().Add(timerLead).Truncate(time.Millisecond)
	due := func(i int) time.Time { return start.Add(time.Duration(i/timersEachMs) * time.Millisecond) }
	err = inParallel(2, func(task int) error {
		if task == 0 {
			return t.send(ctx, count, func(i int) *kgo.Record {
				time.Sleep(time.Until(due(i).Add(-timerLead)))
				return timer(schedule, first+i, due(i))
			})
		}

		return t.consume(ctx, target, int64(count), func(r *kgo.Record) error {
			i := len(samples)
			samples = append(samples, time.Since(due(i)))
			if got := int(binary.BigEndian.Uint64(r.Value)); got != first+i || samples[i] < 0 {
				return fmt.Errorf("record %d came where %d belongs, %v after that one's time", got, first+i, samples[i])
			}
			return nil
		}, kgo.ConsumeResetOffset(kgo.NewOffset().At(1)))
	})
	return samples, err
}

// resumeSchedule returns the time from a start after kill -9 until the next delivery.
func (t *trial) resumeSchedule(ctx context.Context, schedule string, target topic, delivered int64) (time.Duration, error) {
	t.Nodes[0].Kill()
	start := time.Now()
	if _, err := t.timeStart(ctx, timer(schedule, 0, start)); err != nil {
		return 0, err
	}
	err := retryUntilOK(ctx, func() error { return target.verify(ctx, []int64{delivered + 1}) })
	return time.Since(start), err
}

// shareSpeedup has two share groups work on one partition's backlog in turn: one of one member, and one of many.
func shareSpeedup(ctx context.Context, t *trial) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	top, err := t.createTopic(ctx, 1, nil)
	if err != nil {
		return nil, err
	}

	const joining = 30 * time.Second // This is far more than the members need to join.
	backlog, value := slowConsumers*int((2*t.window+joining)/slowWork), randomBytes(100)
	// A fetch brings whole batches, however few of their records it acquires. This is the Java producer's batch.size.
	batches := kgo.ProducerBatchMaxBytes(16 * kib)
	if err := t.send(ctx, backlog, func(int) *kgo.Record { return &kgo.Record{Topic: top.name, Value: value} }, batches); err != nil {
		return nil, err
	}

	one, err := t.measureShareGroup(ctx, top.name, backlog, 1)
	if err != nil {
		return nil, err
	}
	many, err := t.measureShareGroup(ctx, top.name, backlog, slowConsumers)
	if err != nil {
		return nil, err
	}
	many[speedup] = many[rate] / one[rate]
	return many, nil
}

// measureShareGroup counts the records that a new group finishes, from when each member has had some.
func (t *trial) measureShareGroup(ctx context.Context, topic string, backlog, members int) (figures, error) {
	group := t.newName()
	resp, err := ask(ctx, t.Nodes[0].Addr,
		&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
		}}})
	if err != nil {
		return nil, err
	}

	if err := kerr.ErrorForCode(resp.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode); err != nil {
		return nil, err
	}
	seen := make([]atomic.Bool, backlog)
	var working atomic.Int64
	return t.timed(ctx, func(m *meter) error {
		return inParallel(members, func(int) error {
			first := true
			return t.runShareMember(ctx, group, topic, &m.stop, func(r *kgo.Record) error {
				if seen[r.Offset].Swap(true) {
					return fmt.Errorf("offset %d came twice", r.Offset)
				}
				time.Sleep(slowWork)
				if first {
					first = false
					working.Add(1)
				}
				if working.Load() == int64(members) {
					m.done.Add(1)
				}
				return nil
			})
		})
	})
}

// runShareMember is one member, which takes ten records at a time and accepts each after work.
func (t *trial) runShareMember(ctx context.Context, group, topic string, stop *atomic.Bool, work func(*kgo.Record) error) error {
	ackErrors := make(chan error, 1)
	client, err := t.client(kgo.ShareGroup(group), kgo.ConsumeTopics(topic), kgo.ShareMaxRecords(10), kgo.ShareMaxRecordsStrict(),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			if err := results.Error(); err != nil && len(ackErrors) == 0 {
				ackErrors <- err
			}
		}))
	if err != nil {
		return err
	}
	defer client.Close()

	for !stop.Load() && len(ackErrors) == 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if err := work(r); err != nil {
				return err
			}
			r.Ack(kgo.AckAccept)
		}
	}

	err = client.FlushAcks(ctx)
	if len(ackErrors) > 0 {
		err = errors.Join(err, <-ackErrors)
	}
	return err
}
