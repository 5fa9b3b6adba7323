package main

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const latencyInterval = time.Second / 2000

// sleepUntil is exact to a tenth of a millisecond, where the runtime's timers are exact only to one.
func sleepUntil(t time.Time) {
	for d := time.Until(t); d > 0; d = time.Until(t) {
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(d)))) // A signal only ends it early.
	}
}

// percentiles sorts its argument.
func percentiles(samples []time.Duration) figures {
	slices.Sort(samples)
	return figures{p50: millis(samples[len(samples)/2]), p99: millis(samples[len(samples)*99/100])}
}

// latency times each record from when it was due to be sent until a consumer has it. To count from the actual send would hide the
// time for which a slow broker held the producer up.
func latency(ctx context.Context, t *trial) (figures, error) {
	top, err := t.createTopic(ctx, 1, nil)
	if err == nil {
		err = resetPeak(t.Nodes)
	}
	if err != nil {
		return nil, err
	}
	producer, err := dial(ctx, top.leaders[0])
	if err != nil {
		return nil, err
	}
	defer producer.close()
	consumer, err := dial(ctx, top.leaders[0])
	if err != nil {
		return nil, err
	}
	defer consumer.close()

	// The first record is not measured, since it waits for the followers to find the topic.
	if _, err := producer.Write(numberedRequest(top.name, 0, 1)); err != nil {
		return nil, err
	}
	if err := producer.nextAck(top.name); err != nil {
		return nil, err
	}

	// The run is a fifth longer than the window, and that first part is dropped.
	var samples []time.Duration
	_, _, err = t.measureWindow(ctx, func() (err error) {
		samples, err = sendAtFixedRate(ctx, top.name, producer, consumer, int(1+(t.window+t.window/5)/latencyInterval))
		return err
	})
	if err != nil {
		return nil, err
	}
	return t.withMemory(percentiles(samples[len(samples)/6:]))
}

// numberedRequest is a request whose 100-byte records hold the numbers from first up to end.
func numberedRequest(topic string, first, end int) []byte {
	records := make([]batch.Record, end-first)
	for i := range records {
		value := binary.BigEndian.AppendUint64(make([]byte, 0, 100), uint64(first+i))[:100]
		records[i] = batch.Record{Timestamp: time.Now().UnixMilli(), Value: value}
	}
	return produceRequest(topic, 0, batch.Build(batch.NoProducer(), records))
}

// sendAtFixedRate sends the records from 1 up to end as a stock producer with no linger would: each at once, unless
// inFlight requests are unanswered. Those that fall due meanwhile share the next batch.
func sendAtFixedRate(ctx context.Context, topic string, producer, consumer *rawConn, end int) ([]time.Duration, error) {
	start, samples := time.Now(), make([]time.Duration, 0, end)
	due := func(i int) time.Time { return start.Add(time.Duration(i) * latencyInterval) }
	unanswered := make(chan struct{}, inFlight-1) // acknowledge holds one more while it waits.
	send := func() (err error) {
		defer close(unanswered)
		for next := 1; next < end && err == nil; {
			sleepUntil(due(next))
			select {
			case unanswered <- struct{}{}:
			case <-ctx.Done():
				return ctx.Err()
			}
			first := next
			next = min(end, 1+int(time.Since(start)/latencyInterval))
			_, err = producer.Write(numberedRequest(topic, first, next))
		}
		return err
	}

	acknowledge := func() error {
		for range unanswered {
			if err := producer.nextAck(topic); err != nil {
				return err
			}
		}
		return nil
	}

	receive := func() error {
		return consumer.read(topic, 0, 1, int64(end), func(b batch.Batch) error {
			return b.Each(func(r batch.Record) error {
				if binary.BigEndian.Uint64(r.Value) != uint64(r.Offset) {
					return errors.New("records arrived out of order")
				}
				samples = append(samples, time.Since(due(int(r.Offset))))
				return nil
			})
		})
	}
	tasks := []func() error{acknowledge, send, receive}
	err := inParallel(len(tasks), func(i int) error { return tasks[i]() })
	return samples, err
}
