package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/kafka"
)

// The rows in this file are driven by stock clients, and so show what an application would see.

const kib = 1024

func franzProduce(ctx context.Context, t *trial) (figures, error) {
	top, err := t.createTopic(ctx, partitionCount, boundedRetention())
	if err != nil {
		return nil, err
	}
	client, err := t.client(kgo.DefaultProduceTopic(top.name))
	if err != nil {
		return nil, err
	}
	defer client.Close()

	value, acked := randomBytes(kib), make([]int64, partitionCount)
	f, err := t.timed(ctx, func(m *meter) error {
		var failed atomic.Pointer[error]
		promise := func(r *kgo.Record, err error) { // kgo never calls it concurrently.
			if err != nil {
				failed.Store(new(err))
				return
			}
			acked[r.Partition]++
			m.done.Add(1)
		}

		for !m.stop.Load() && failed.Load() == nil {
			client.Produce(ctx, &kgo.Record{Value: value}, promise)
		}
		if err := client.Flush(ctx); err != nil || failed.Load() == nil {
			return err
		}
		return *failed.Load()
	})
	if err != nil {
		return nil, err
	}
	return f, top.verify(ctx, acked)
}

// consume gives the first count records of a topic to visit.
func (t *trial) consume(ctx context.Context, topic string, count int64, visit func(*kgo.Record) error, opts ...kgo.Opt) error {
	client, err := t.client(append(opts, kgo.ConsumeTopics(topic))...)
	if err != nil {
		return err
	}
	defer client.Close()

	for count > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("%d records of %s have not arrived: %w", count, topic, err)
		}
		for r := range fetches.RecordsAll() {
			if err := visit(r); err != nil {
				return err
			}
			count--
		}
	}

	if count < 0 {
		return fmt.Errorf("%s has %d records too many", topic, -count)
	}
	return nil
}

// franzConsume reads the same backlog over and over, each time with a new client.
func franzConsume(ctx context.Context, t *trial) (figures, error) {
	top, acked, err := t.fill(ctx, partitionCount, backlogBytes, kib)
	if err != nil {
		return nil, err
	}
	return t.timed(ctx, func(m *meter) (err error) {
		for err == nil && !m.stop.Load() {
			var next [partitionCount]int64
			err = t.consume(ctx, top.name, acked[0]*partitionCount, func(r *kgo.Record) error {
				if r.Offset != next[r.Partition] || len(r.Value) != kib {
					return fmt.Errorf("got %d bytes at offset %d, and expected offset %d", len(r.Value), r.Offset, next[r.Partition])
				}
				next[r.Partition]++
				m.done.Add(1)
				return nil
			})
		}
		return err
	})
}

// perfTools runs kafka-producer-perf-test, and then kafka-consumer-perf-test on what it wrote.
func perfTools(ctx context.Context, t *trial) (figures, error) {
	d, err := kafka.Install(ctx)
	if err != nil {
		return nil, err
	}
	top, err := t.createTopic(ctx, partitionCount, nil)
	if err != nil {
		return nil, err
	}

	count, f := t.scaled(400_000), figures{}
	run := func(class, cpuKey string, args ...string) (string, error) {
		before := cpuTime(t.Nodes)
		out, err := d.Tool(ctx, "org.apache.kafka.tools."+class,
			append(args, "--bootstrap-server", t.Bootstrap(), "--topic", top.name, "--num-records", fmt.Sprint(count))...)
		f[cpuKey] = micros(cpuTime(t.Nodes)-before) / float64(count)
		return out, err
	}

	out, err := run("ProducerPerformance", cpu, "--record-size", fmt.Sprint(kib), "--throughput", "-1")
	if err != nil {
		return nil, err
	}
	sent := regexp.MustCompile(fmt.Sprintf(`(?m)^%d records sent, ([\d.]+) records/sec.*99th`, count)).FindStringSubmatch(out)
	if sent == nil {
		return nil, fmt.Errorf("the producer did not send %d records: %s", count, out)
	}
	f[rate], err = strconv.ParseFloat(sent[1], 64)
	if err != nil {
		return nil, err
	}

	out, err = run("ConsumerPerformance", readCPU, "--hide-header")
	if err != nil {
		return nil, err
	}
	const countColumn, fetchRateColumn = 4, 9
	columns := strings.Split(strings.TrimSpace(out), ", ")
	if len(columns) <= fetchRateColumn || columns[countColumn] != fmt.Sprint(count) {
		return nil, fmt.Errorf("the consumer did not read %d records: %s", count, out)
	}
	f[readRate], err = strconv.ParseFloat(columns[fetchRateColumn], 64)
	return f, err
}
