package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The rows in this file measure starts, and how a broker copes with size. All but idle start a broker of their own.

// timeStart starts the broker, and returns how long it took to acknowledge the records.
func (t *trial) timeStart(ctx context.Context, records ...*kgo.Record) (time.Duration, error) {
	start := time.Now()
	if err := t.Nodes[0].Launch(); err != nil {
		return 0, err
	}
	if err := retryUntilOK(ctx, func() error { return accepts(ctx, t.Nodes[0].Addr) }); err != nil {
		return 0, err
	}
	err := t.write(ctx, records)
	return time.Since(start), err
}

// write sends records to the partitions that they name, through a new client, and waits for them.
func (t *trial) write(ctx context.Context, records []*kgo.Record) error {
	client, err := t.client(kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(len(records)))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(ctx, records...).FirstErr()
}

// firstAck measures from exec to the first acknowledged record, on an empty directory.
func firstAck(ctx context.Context, t *trial) (figures, error) {
	if err := t.prepareOwnBroker(ctx); err != nil {
		return nil, err
	}
	top := topic{name: t.newName(), leaders: t.Addrs()}
	took, err := t.timeStart(ctx, &kgo.Record{Topic: top.name, Value: randomBytes(100)})
	if err != nil {
		return nil, err
	}
	return figures{elapsed: millis(took)}, top.verify(ctx, []int64{1})
}

func idle(ctx context.Context, t *trial) (figures, error) {
	took, used, err := t.measureWindow(ctx, func() error {
		time.Sleep(t.window)
		return nil
	})
	return figures{idleCPU: 100 * float64(used) / float64(took)}, err
}

// recovery writes size bytes, kills the broker at once and starts it again.
func recovery(ctx context.Context, t *trial, size int) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	top, acked, err := t.fill(ctx, partitionCount, size, 1000)
	if err != nil {
		return nil, err
	}

	t.Nodes[0].Kill()
	took, err := t.timeStart(ctx, &kgo.Record{Topic: top.name, Value: randomBytes(100)})
	if err != nil {
		return nil, err
	}
	acked[0]++
	if err := retryUntilOK(ctx, func() error { return top.verify(ctx, acked) }); err != nil {
		return nil, err
	}
	return t.withMemory(figures{elapsed: millis(took)})
}

// manyPartitions creates topics of up to 1,000 partitions and writes to each partition, and does
// so again after kill -9.
func manyPartitions(ctx context.Context, t *trial, count int) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	var first, second []*kgo.Record
	start, value := time.Now(), randomBytes(100)
	for count = t.scaled(count); count > 0; count -= 1000 {
		name, size := t.newName(), int32(min(count, 1000))
		if _, err := t.admin.CreateTopic(ctx, size, 1, nil, name); err != nil {
			return nil, err
		}
		for p := range size {
			first = append(first, &kgo.Record{Topic: name, Partition: p, Value: value})
			second = append(second, &kgo.Record{Topic: name, Partition: p, Value: value})
		}
	}
	if err := t.write(ctx, first); err != nil {
		return nil, err
	}
	f, err := t.withMemory(figures{elapsed: millis(time.Since(start))})
	if err != nil {
		return nil, err
	}

	t.Nodes[0].Kill()
	took, err := t.timeStart(ctx, second...)
	if err != nil {
		return nil, err
	}
	for _, r := range second {
		if r.Offset != 1 {
			return nil, fmt.Errorf("the second record of %s-%d has offset %d", r.Topic, r.Partition, r.Offset)
		}
	}
	peak, err := peakMiB(t.Nodes)
	f[restart], f[memory] = millis(took), max(f[memory], peak)
	return f, err
}

// manyConnections opens connections that each make one request, and then writes beside them.
func manyConnections(ctx context.Context, t *trial, count int) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	start := time.Now()
	for range t.scaled(count) {
		w, err := dial(ctx, t.Nodes[0].Addr)
		if err != nil {
			return nil, err
		}
		defer w.close()
		_, err = w.call(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{}})
		// Without lingering, the ports are free for the next round.
		if err := errors.Join(err, w.Conn.(*net.TCPConn).SetLinger(0)); err != nil {
			return nil, err
		}
	}

	f := figures{elapsed: millis(time.Since(start))}
	if err := t.write(ctx, []*kgo.Record{{Topic: t.newName()}}); err != nil {
		return nil, err
	}
	return t.withMemory(f)
}

// manyGroups has each of count groups commit one offset, and then lists them.
func manyGroups(ctx context.Context, t *trial, count int) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	top, err := t.groupTopic(ctx)
	if err != nil {
		return nil, err
	}

	w, err := dial(ctx, top.leaders[0])
	if err != nil {
		return nil, err
	}
	defer w.close()

	start := time.Now()
	for i := range t.scaled(count) {
		if err := w.commit(fmt.Sprint("group-", i), top.name, 1); err != nil {
			return nil, err
		}
	}

	f := figures{elapsed: millis(time.Since(start))}
	groups, err := t.admin.ListGroups(ctx)
	if err != nil || len(groups) != t.scaled(count) {
		return nil, errors.Join(err, fmt.Errorf("%d of %d groups are listed", len(groups), t.scaled(count)))
	}
	return t.withMemory(f)
}

// sizedRow is a measurement that takes a size. Its methods fix the size, to make a row's measure.
type sizedRow func(ctx context.Context, t *trial, size int) (figures, error)

func (measure sizedRow) at(size int) measureFunc {
	return func(ctx context.Context, t *trial) (figures, error) { return measure(ctx, t, size) }
}

// withGrowth adds, for Klamm, how time and memory grew from a tenth of the size.
func (measure sizedRow) withGrowth(size int) measureFunc {
	return func(ctx context.Context, t *trial) (figures, error) {
		if t.name == apache {
			return measure(ctx, t, size)
		}
		tenth, err := measure(ctx, t, size/10)
		if err != nil {
			return nil, err
		}
		f, err := measure(ctx, t, size)
		if err == nil {
			f[timeGrowth], f[memoryGrowth] = f[elapsed]/tenth[elapsed], f[memory]/tenth[memory]
		}
		return f, err
	}
}
