package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The rows in this file are for schedules. Each starts a broker of its own.

const (
	pendingTimers = 1_000_000
	nearTimers    = 150_000 // They last 30 s, in which the broker sweeps its index of finished records once.
	timersEachMs  = 5
	timerLead     = time.Second // A near record is written this long before it is due.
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
