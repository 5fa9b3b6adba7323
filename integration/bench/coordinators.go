package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// internalPartitions is Kafka's default for __consumer_offsets and __transaction_state.
const internalPartitions = 50

// commit commits an offset for a group without members. The broker must be alone, and so be the coordinator.
func (w *rawConn) commit(group, topic string, offset int64) error {
	resp, err := w.call(&kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}},
	}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode)
}

// groupTopic makes a topic to commit on, and waits until the coordinators serve.
func (t *trial) groupTopic(ctx context.Context) (topic, error) {
	top, err := t.createTopic(ctx, 1, nil)
	if err != nil {
		return top, err
	}
	if err := t.chooseLogDir(ctx, "__consumer_offsets", internalPartitions); err != nil {
		return top, err
	}

	return top, retryUntilOK(ctx, func() error {
		_, err := t.admin.FetchOffsets(ctx, top.name)
		if err == nil {
			_, err = t.admin.ListGroups(ctx)
		}
		return errors.Join(err, t.checkLogDir("__consumer_offsets"))
	})
}

func (t *trial) checkCommit(ctx context.Context, group, topic string, want int64) error {
	offsets, err := t.admin.FetchOffsets(ctx, group)
	if got, _ := offsets.Lookup(topic, 0); err == nil && got.At != want {
		err = fmt.Errorf("group %s is at %d, and committed %d", group, got.At, want)
	}
	return err
}

// offsetCommits has each of 32 groups commit rising offsets, one at a time.
func offsetCommits(ctx context.Context, t *trial) (figures, error) {
	top, err := t.groupTopic(ctx)
	if err != nil {
		return nil, err
	}
	return t.timed(ctx, func(m *meter) error {
		return inParallel(32, func(i int) error {
			w, err := dial(ctx, top.leaders[0])
			if err != nil {
				return err
			}
			defer w.close()

			group, offset := fmt.Sprint("group-", i), int64(1)
			err = retryUntilOK(ctx, func() error { return w.commit(group, top.name, offset) })
			for err == nil && !m.stop.Load() {
				offset++
				err = w.commit(group, top.name, offset)
				m.done.Add(1)
			}
			if err != nil {
				return err
			}
			return t.checkCommit(ctx, group, top.name, offset)
		})
	})
}

// transactions has each producer commit one 100 B record at a time.
func transactions(ctx context.Context, t *trial) (figures, error) {
	top, err := t.createTopic(ctx, partitionCount, nil)
	if err == nil {
		err = t.chooseLogDir(ctx, "__transaction_state", internalPartitions)
	}
	if err != nil {
		return nil, err
	}

	var committed int64
	f, err := t.timed(ctx, func(m *meter) error {
		defer func() { committed = m.done.Load() }()
		return inParallel(8, func(i int) error {
			client, err := t.client(kgo.TransactionalID(fmt.Sprint("producer-", i)),
				kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()))
			if err != nil {
				return err
			}
			defer client.Close()

			for value := randomBytes(100); !m.stop.Load(); m.done.Add(1) {
				if err := client.BeginTransaction(); err != nil {
					return err
				}
				record := &kgo.Record{Topic: top.name, Partition: int32(i % partitionCount), Value: value}
				if err := client.ProduceSync(ctx, record).FirstErr(); err != nil {
					return err
				}
				if err := client.EndTransaction(ctx, kgo.TryCommit); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	err = t.consume(ctx, top.name, committed, func(*kgo.Record) error { return nil }, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	return f, errors.Join(err, t.checkLogDir("__transaction_state"))
}
