package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/offsets"
)

// offsetRange is the offsets of a partition that --exit still waits for. The end is exclusive, and is fixed when the command starts.
type offsetRange struct{ from, end int64 }

// advance notes that a record was read, and reports whether it lies before the end.
func (c *consumer) advance(id partitionID, offset int64) bool {
	left, ok := c.unread[id]
	if ok {
		c.skipTo(id, offset+1)
	}
	return ok && offset < left.end
}

// skipTo notes that nothing before offset is left to read.
func (c *consumer) skipTo(id partitionID, offset int64) {
	if end := c.unread[id].end; offset < end {
		c.unread[id] = offsetRange{offset, end}
	} else {
		delete(c.unread, id)
	}
}

// skipInvisible moves past offsets at which no record will ever arrive: those that are aborted,
// compacted or deleted, or that another member of the group has read.
func (c *consumer) skipInvisible(ctx context.Context) error {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	commits, err := c.committedOffsets(ctx)
	if err != nil {
		return err
	}

	names := kadm.TopicsSet{}
	for id := range c.unread {
		names.Add(id.topic)
	}
	topics, err := c.describeTopics(ctx, names.Topics()...)
	if err != nil {
		return err
	}

	for id, left := range c.unread {
		if topics[id.topic].ID != c.knownTopics[id.topic].ID {
			return c.abandonTopic(id.topic, "deleted and created again")
		}
		if commit, ok := commits.Lookup(id.topic, id.partition); ok {
			left.from = max(left.from, commit.At)
		}
		next, damaged := c.nextVisible(ctx, topics[id.topic], id.partition, left.from)
		if damaged && next < left.end {
			return fmt.Errorf("%s is damaged at offset %d, and no other replica has a copy; the broker's log says where the damage ends",
				id, next)
		}
		c.skipTo(id, next)
	}
	return nil
}

// nextVisible returns how far the consumer can skip from offset without missing a record. It sends a Fetch of its own, because kgo
// does not tell how far it has passed over invisible batches. If that fails it returns offset, and the next idle poll tries again.
// It also reports whether the last copy is damaged at offset, which kgo would retry in silence for ever.
func (c *consumer) nextVisible(ctx context.Context, t kadm.TopicDetail, partition int32, offset int64) (next int64, damaged bool) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition = partition
	asked.FetchOffset = offset
	asked.PartitionMaxBytes = 1 << 20
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: t.Topic, TopicID: t.ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	opts := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: offset, Topic: t.Topic, Partition: partition}
	if !c.uncommitted {
		req.IsolationLevel = offsets.ReadCommitted
		opts.IsolationLevel = kgo.ReadCommitted()
	}

	leader := t.Partitions[partition].Leader
	if leader < 0 {
		return offset, false
	}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(leader)))
	if err != nil || len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return offset, false
	}

	fetched, next := kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	switch {
	case errors.Is(fetched.Err, kerr.OffsetOutOfRange):
		// Retention has deleted the offset, so the log now starts after it.
		only := kadm.TopicDetail{Topic: t.Topic, Partitions: kadm.PartitionDetails{partition: t.Partitions[partition]}}
		starts, _ := c.listOffsets(ctx, kadm.TopicDetails{t.Topic: only}, offsets.Earliest, false)
		id := partitionID{t.Topic, partition}
		c.remarkOnDeleted(id, offset, starts[id])
		return max(offset, starts[id]), false
	case errors.Is(fetched.Err, kerr.CorruptMessage):
		return offset, true
	case len(fetched.Records) > 0:
		return fetched.Records[0].Offset, false
	}
	return max(offset, next), false
}
