package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// rawShareMember sends what Java's share consumer does at its defaults: one fetch at a time, which accepts the records of the one
// before. franz-go fetches ahead and acknowledges nothing meanwhile, so with it a full window measures only the fetch's wait.
type rawShareMember struct {
	conn      *rawConn
	group, id string
	topicID   [16]byte

	stopHeartbeats context.CancelFunc
	heartbeats     sync.WaitGroup
}

type (
	shareFetchAck = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch
	shareAck      = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch
)

func joinRaw(ctx context.Context, l *shareLoad, group string) (shareConsumer, error) {
	topics, err := l.admin.ListTopics(ctx, l.topic.name)
	if err := cmp.Or(err, topics.Error()); err != nil {
		return nil, err
	}
	conn, err := l.topic.dial(ctx, 0)
	if err != nil {
		return nil, err
	}
	client, err := l.client()
	if err != nil {
		conn.close()
		return nil, err
	}

	var uuid [16]byte // Kafka wants a member's ID to be one.
	_, _ = rand.Read(uuid[:])
	c := &rawShareMember{conn: conn, group: group, id: base64.RawURLEncoding.EncodeToString(uuid[:]), topicID: topics[l.topic.name].ID}
	ctx, c.stopHeartbeats = context.WithCancel(ctx)
	c.heartbeats.Go(func() {
		defer client.Close()
		c.heartbeat(ctx, client, l.topic.name)
	})
	return c, nil
}

// heartbeat leaves failures to checkAssigned.
func (c *rawShareMember) heartbeat(ctx context.Context, client *kgo.Client, topic string) {
	req := kmsg.ShareGroupHeartbeatRequest{GroupID: c.group, MemberID: c.id, SubscribedTopicNames: []string{topic}}
	for goOn := true; goOn; goOn = retry.Sleep(ctx, nil, time.Second) {
		if resp, err := req.RequestWith(ctx, client); err == nil && resp.ErrorCode == 0 {
			req.MemberEpoch = resp.MemberEpoch
		}
	}
}

func (c *rawShareMember) Close() {
	c.stopHeartbeats()
	c.heartbeats.Wait()
	c.conn.close()
}

func (c *rawShareMember) run(ctx context.Context, seen []atomic.Bool, m *meter) error {
	var acks []shareFetchAck
	for epoch := int32(0); epoch == 0 || ctx.Err() == nil; epoch++ {
		got, err := c.fetch(epoch, acks)
		if err != nil {
			return err
		}
		count, err := markAcquired(seen, got)
		if err != nil {
			return err
		}
		m.done.Add(count)

		const accept = 1
		acks = acks[:0]
		for _, r := range got.AcquiredRecords {
			acks = append(acks, shareFetchAck{FirstOffset: r.FirstOffset, LastOffset: r.LastOffset, AcknowledgeTypes: []int8{accept}})
		}
	}
	return c.closeSession(acks)
}

// closeSession sends the last acknowledgements.
func (c *rawShareMember) closeSession(acks []shareFetchAck) error {
	req := &kmsg.ShareAcknowledgeRequest{Version: 1, GroupID: &c.group, MemberID: &c.id, ShareSessionEpoch: -1}
	var last kmsg.ShareAcknowledgeRequestTopicPartition
	for _, ack := range acks {
		last.AcknowledgementBatches = append(last.AcknowledgementBatches, shareAck(ack))
	}
	if len(acks) > 0 {
		req.Topics = []kmsg.ShareAcknowledgeRequestTopic{
			{TopicID: c.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{last}},
		}
	}
	answer, err := c.conn.call(req)
	if err != nil {
		return err
	}
	resp := answer.(*kmsg.ShareAcknowledgeResponse)
	if len(resp.Topics) > 0 && len(resp.Topics[0].Partitions) > 0 {
		err = kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	return cmp.Or(kerr.ErrorForCode(resp.ErrorCode), err)
}

// fetch fails if an acknowledgement does. A passing error of the fetch itself, as while a partition is loaded, is an empty reply.
func (c *rawShareMember) fetch(epoch int32, acks []shareFetchAck) (got kmsg.ShareFetchResponseTopicPartition, _ error) {
	answer, err := c.conn.call(&kmsg.ShareFetchRequest{
		Version: 1, GroupID: &c.group, MemberID: &c.id, ShareSessionEpoch: epoch,
		MaxWaitMillis: 500, MinBytes: 1, MaxBytes: 50 << 20, MaxRecords: 500, BatchSize: 500,
		Topics: []kmsg.ShareFetchRequestTopic{
			{TopicID: c.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{AcknowledgementBatches: acks}}},
		},
	})
	if err != nil {
		return got, err
	}
	resp := answer.(*kmsg.ShareFetchResponse)
	if len(resp.Topics) > 0 && len(resp.Topics[0].Partitions) > 0 {
		got = resp.Topics[0].Partitions[0]
	}
	fetchErr := kerr.ErrorForCode(got.ErrorCode)
	if kerr.IsRetriable(fetchErr) {
		fetchErr = nil
	}
	return got, cmp.Or(kerr.ErrorForCode(resp.ErrorCode), kerr.ErrorForCode(got.AcknowledgeErrorCode), fetchErr)
}

// markAcquired decodes a reply's batches, which may hold records of other members too, and fails unless it finds each acquired one.
func markAcquired(seen []atomic.Bool, got kmsg.ShareFetchResponseTopicPartition) (count int64, err error) {
	var acquired int64
	ranges := got.AcquiredRecords
	for _, r := range ranges {
		acquired += r.LastOffset - r.FirstOffset + 1
	}
	visit := func(r batch.Record) error {
		for len(ranges) > 0 && ranges[0].LastOffset < r.Offset {
			ranges = ranges[1:]
		}
		if len(ranges) == 0 || r.Offset < ranges[0].FirstOffset {
			return nil
		}
		count++
		return markSeen(seen, r.Offset, r.Value)
	}
	for rest := got.Records; count < acquired; {
		var b batch.Batch
		b, rest, err = batch.Next(rest)
		if err != nil {
			return 0, fmt.Errorf("a reply has only %d of its %d acquired records: %w", count, acquired, err)
		}
		if err := cmp.Or(b.CheckCRC(), b.Each(visit)); err != nil {
			return 0, err
		}
	}
	return count, nil
}
