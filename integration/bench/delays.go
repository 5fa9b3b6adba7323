package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/schedules"
	"github.com/klamm-mq/klamm/protocol/private"
)

// The rows in this file are for schedules. Each starts a broker of its own.

const (
	pendingTimers = 1_000_000
	nearTimers    = 150_000 // They last 30 s, in which the broker sweeps its index of finished records once.
	timersEachMs  = 5
	timerLead     = time.Second // A near record is written this long before it is due.
	timerLookUps  = 20

	// These label the figures that only the row of schedules has.
	loadP99  = "p99 ms while writing"
	loadTime = "ms to write"
	lookUp   = "look-up ms"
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

	load := &timerLoad{trial: t, schedule: schedule.name, target: target.name, far: t.scaled(pendingTimers), near: t.scaled(nearTimers)}
	f, err := load.run(ctx)
	if err != nil {
		return nil, err
	}
	f[lookUp], err = load.lookUp(ctx)
	if err != nil {
		return nil, err
	}
	peak, err := peakMiB(t.Nodes)
	if err != nil {
		return nil, err
	}
	took, err := t.resumeSchedule(ctx, schedule.name, target, int64(load.near))
	f[addedMemory], f[restart] = peak-empty, millis(took)
	return f, err
}

// timerLoad is a steady flow of near records, into which the far-off ones are written at full speed. The far ones are numbered first.
type timerLoad struct {
	*trial
	schedule, target string
	far, near        int
	start            time.Time // It is when the first near record is due.
}

func (l *timerLoad) due(i int) time.Time {
	return l.start.Add(time.Duration(i/timersEachMs) * time.Millisecond)
}

// run times each near record from when it is due until a consumer has it. Those that fall due while the far ones are written get a
// percentile of their own, since they are too few to show in that of all.
func (l *timerLoad) run(ctx context.Context) (figures, error) {
	l.start = time.Now().Add(timerLead).Truncate(time.Millisecond)
	var samples []time.Duration
	var loadTook time.Duration
	err := inParallel(3, func(task int) (err error) {
		switch task {
		case 0:
			return l.writeNear(ctx)
		case 1:
			time.Sleep(time.Until(l.start))
			err = l.writeFar(ctx)
			loadTook = time.Since(l.start)
		default:
			samples, err = l.readNear(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	dueDuringLoad := min(len(samples), int(1+loadTook.Milliseconds())*timersEachMs)
	duringLoad := percentiles(slices.Clone(samples[:dueDuringLoad]))
	f := percentiles(samples)
	f[loadP99], f[loadTime] = duringLoad[p99], millis(loadTook)
	return f, nil
}

func (l *timerLoad) writeFar(ctx context.Context) error {
	tomorrow := l.start.Add(24 * time.Hour)
	// Multiplying by a prime scatters the due times, so that the broker does not get them in order.
	return l.send(ctx, l.far, func(i int) *kgo.Record {
		return timer(l.schedule, i, tomorrow.Add(time.Duration(i*7919%l.far)*time.Millisecond))
	})
}

// writeNear writes records at the rate that they fall due.
func (l *timerLoad) writeNear(ctx context.Context) error {
	return l.send(ctx, l.near, func(i int) *kgo.Record {
		time.Sleep(time.Until(l.due(i).Add(-timerLead)))
		return timer(l.schedule, l.far+i, l.due(i))
	})
}

func (l *timerLoad) readNear(ctx context.Context) (samples []time.Duration, err error) {
	err = l.consume(ctx, l.target, int64(l.near), func(r *kgo.Record) error {
		i := len(samples)
		samples = append(samples, time.Since(l.due(i)))
		if got := int(binary.BigEndian.Uint64(r.Value)); got != l.far+i || samples[i] < 0 {
			return fmt.Errorf("record %d came where %d belongs, %v after that one's time", got, l.far+i, samples[i])
		}
		return nil
	})
	return samples, err
}

// lookUp returns the milliseconds of the slowest of some look-ups by ID, each as klamm schedule show makes it, with a new client.
func (l *timerLoad) lookUp(ctx context.Context) (float64, error) {
	var slowest time.Duration
	for i := range timerLookUps {
		start := time.Now()
		client, err := l.client(private.ClientOptions()...)
		if err != nil {
			return 0, err
		}
		want := timer(l.schedule, i*l.far/timerLookUps, start)
		found, err := schedules.Find(ctx, client, l.schedule, want.Key)
		slowest = max(slowest, time.Since(start))
		client.Close()
		if err != nil {
			return 0, err
		}
		if len(found) != 1 || !bytes.Equal(found[0].Value, want.Value) {
			return 0, fmt.Errorf("the look-up of %s found %v", want.Key, found)
		}
	}
	return millis(slowest), nil
}

// resumeSchedule returns the time from a start after kill -9 until the next delivery.
func (t *trial) resumeSchedule(ctx context.Context, schedule string, target topic, delivered int64) (time.Duration, error) {
	t.Nodes[0].Kill()
	start := time.Now()
	if _, err := t.timeStart(ctx, timer(schedule, 0, start)); err != nil {
		return 0, err
	}
	err := retryUntilOK(ctx, func() error {
		end, err := target.offset(ctx, 0, latest)
		if err == nil && end == delivered {
			return errors.New("nothing has been delivered since the start")
		}
		return err
	})
	took := time.Since(start)
	return took, errors.Join(err, target.verify(ctx, []int64{delivered + 1}))
}
