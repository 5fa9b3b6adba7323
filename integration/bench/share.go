package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/retry"
)

// The rows in this file have a share group work on the backlog of one partition.

const (
	shareConsumers = 16
	slowWork       = 5 * time.Millisecond // A slow consumer takes this long over each record.

	jobSize = 100
	// So many jobs make a batch of franz-go's default size, 1 MB, and one of the Java producer's, 16 KiB.
	jobsInLargeBatch, jobsInSmallBatch = 9000, 148
	// fastBacklog lasts consumers that do no work for some seconds.
	fastBacklog = 4_000_000
)

// shareLoad is a backlog, and how consumers work on it.
type shareLoad struct {
	*trial
	topic   topic
	backlog int
	join    func(ctx context.Context, l *shareLoad, group string) (shareConsumer, error)
}

// shareConsumer is a member of a share group.
type shareConsumer interface {
	// run accepts records until ctx ends. It marks each in seen, and counts it in m.
	run(ctx context.Context, seen []atomic.Bool, m *meter) error
	Close()
}

// markSeen fails if a record has come before or is damaged.
func markSeen(seen []atomic.Bool, offset int64, value []byte) error {
	if seen[offset].Swap(true) || len(value) != jobSize {
		return fmt.Errorf("offset %d came twice, or with %d bytes", offset, len(value))
	}
	return nil
}

// shareSpeedup has two groups of slow consumers work in turn: one of one member, and one of many.
func shareSpeedup(ctx context.Context, t *trial) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	load := shareLoad{trial: t, join: joinSlowly}
	if err := load.fill(ctx, shareConsumers*int(3*t.window/slowWork), jobsInLargeBatch); err != nil {
		return nil, err
	}

	one, err := load.measure(ctx, 1)
	if err != nil {
		return nil, err
	}
	many, err := load.measure(ctx, shareConsumers)
	if err != nil {
		return nil, err
	}
	many[speedup] = many[rate] / one[rate]
	return many, nil
}

// shareRate has consumers that fetch as Java's do accept every record at once.
func shareRate(ctx context.Context, t *trial) (figures, error) {
	load := shareLoad{trial: t, join: joinRaw}
	if err := load.fill(ctx, t.scaled(fastBacklog), jobsInSmallBatch); err != nil {
		return nil, err
	}
	return load.measure(ctx, shareConsumers)
}

// fill makes a topic with at least count records.
func (l *shareLoad) fill(ctx context.Context, count, perBatch int) error {
	top, err := l.createTopic(ctx, 1, nil)
	if err != nil {
		return err
	}
	acked, err := shape{records: perBatch, size: jobSize, connections: 1}.generate(ctx, top, count/perBatch+1, new(meter))
	l.topic, l.backlog = top, int(acked[0])
	return err
}

// measure counts the records that a new group finishes, for the window or until the backlog is nearly gone. No record may come twice.
func (l *shareLoad) measure(ctx context.Context, members int) (figures, error) {
	group := l.newName()
	if err := l.startAtEarliest(ctx, group); err != nil {
		return nil, err
	}
	clients := make([]shareConsumer, members)
	for i := range clients {
		member, err := l.join(ctx, l, group)
		if err != nil {
			return nil, err
		}
		defer member.Close()
		clients[i] = member
	}
	if err := retryUntilOK(ctx, func() error { return l.checkAssigned(ctx, group, members) }); err != nil {
		return nil, err
	}

	seen := make([]atomic.Bool, l.backlog)
	polling, stopPolling := context.WithCancel(ctx)
	defer stopPolling()
	load := func(m *meter) error {
		return inParallel(members, func(i int) error { return clients[i].run(polling, seen, m) })
	}
	awaitShare := func(m *meter, limit time.Duration, percent int) {
		waiting, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		for m.done.Load() < int64(l.backlog*percent/100) && retry.Sleep(waiting, nil, 5*time.Millisecond) {
		}
	}
	runUp := func(m *meter) {
		m.awaitDone(ctx, 1)
		awaitShare(m, l.window/10, 10)
	}
	return l.measureLoad(ctx, load, runUp, func(m *meter) {
		awaitShare(m, l.window, 90)
		stopPolling()
	})
}

func (l *shareLoad) startAtEarliest(ctx context.Context, group string) error {
	resp, err := ask(ctx, l.Nodes[0].Addr,
		&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
		}}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode)
}

// checkAssigned fails until every member has the partition, so that joining is not measured.
func (l *shareLoad) checkAssigned(ctx context.Context, group string, members int) error {
	described, err := l.admin.DescribeShareGroups(ctx, group)
	for _, member := range described[group].Members {
		if len(member.Assignment[l.topic.name]) > 0 {
			members--
		}
	}
	if err == nil && members > 0 {
		return fmt.Errorf("%d members have no partition", members)
	}
	return err
}

// shareMember is a slow franz-go consumer, with the first error of its acknowledgements.
type shareMember struct {
	*kgo.Client
	ackErr atomic.Pointer[error]
}

func joinSlowly(_ context.Context, l *shareLoad, group string) (_ shareConsumer, err error) {
	member := new(shareMember)
	noteError := kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
		if err := results.Error(); err != nil {
			member.ackErr.CompareAndSwap(nil, &err)
		}
	})
	member.Client, err = l.client(
		kgo.ShareGroup(group), kgo.ConsumeTopics(l.topic.name), noteError, kgo.ShareMaxRecords(10), kgo.ShareMaxRecordsStrict())
	return member, err
}

func (c *shareMember) run(ctx context.Context, seen []atomic.Bool, m *meter) error {
	for {
		fetches := c.PollFetches(ctx)
		if ctx.Err() != nil {
			return c.finish(context.WithoutCancel(ctx))
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if err := markSeen(seen, r.Offset, r.Value); err != nil {
				return err
			}
			time.Sleep(slowWork)
			m.done.Add(1)
		}
		c.MarkAcks(kgo.AckAccept)
	}
}

// finish fails unless all acknowledgements have succeeded.
func (c *shareMember) finish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	err := c.FlushAcks(ctx)
	if failed := c.ackErr.Load(); failed != nil {
		return errors.Join(err, *failed)
	}
	return err
}
