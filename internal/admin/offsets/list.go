package offsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
)

// The timestamps by which ListOffsets names a log's ends.
const (
	Latest   = -1
	Earliest = -2
)

// ReadCommitted is the isolation level of Fetch and ListOffsets that ends at the last stable offset.
const ReadCommitted = 1

// pollInterval is the time between two looks for a new leader.
const pollInterval = 100 * time.Millisecond

// await is List for a caller that needs every partition. It waits through an election if need be, and writes the new
// leaders into topics.
func await(
	ctx context.Context, client *kgo.Client, topics kadm.TopicDetails, timestamp int64, committed bool,
) (map[protocol.TopicPartition]int64, error) {
	for {
		offsets, err := List(ctx, client, topics, timestamp, committed)
		if !kerr.IsRetriable(err) || !retry.Sleep(ctx, nil, pollInterval) {
			return offsets, err
		}

		fresh, freshErr := kadm.NewClient(client).Metadata(ctx, topics.Names()...)
		fresh.Topics.EachError(func(t kadm.TopicDetail) { freshErr = fmt.Errorf("topic %q: %w", t.Topic, t.Err) })
		if freshErr != nil {
			return nil, errors.Join(err, freshErr)
		}
		topics.EachPartition(func(p kadm.PartitionDetail) {
			p.Leader = fresh.Topics[p.Topic].Partitions[p.Partition].Leader
			topics[p.Topic].Partitions[p.Partition] = p
		})
	}
}

// List returns the offsets that it could learn, and one of the failures. Unlike kadm's, it asks for the given partitions
// only, and does not wait for one that has no leader.
func List(
	ctx context.Context, client *kgo.Client, topics kadm.TopicDetails, timestamp int64, committed bool,
) (map[protocol.TopicPartition]int64, error) {
	offsets := map[protocol.TopicPartition]int64{}
	req, err := listOffsetsRequest(topics, timestamp)
	if len(req.Topics) == 0 {
		return offsets, err
	}
	if committed {
		req.IsolationLevel = ReadCommitted
	}

	for _, shard := range client.RequestSharded(ctx, req) {
		if shard.Err != nil {
			err = cmp.Or(err, shard.Err)
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				id := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				if p.ErrorCode != 0 {
					err = cmp.Or(err, fmt.Errorf(`partition "%s-%d": %w`, id.Topic, id.Partition, kerr.ErrorForCode(p.ErrorCode)))
					continue
				}
				offsets[id] = p.Offset
			}
		}
	}
	return offsets, err
}

// listOffsetsRequest always returns a request. It leaves out the partitions that have no leader, and the error names one of them.
func listOffsetsRequest(topics kadm.TopicDetails, timestamp int64) (req *kmsg.ListOffsetsRequest, leaderless error) {
	req = kmsg.NewPtrListOffsetsRequest()
	for _, t := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			if p.Leader < 0 {
				cause := manage.Refusal(kerr.LeaderNotAvailable, "it has no leader")
				leaderless = fmt.Errorf(`partition "%s-%d": %w`, t.Topic, p.Partition, cause)
				continue
			}
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{
				Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: timestamp,
			})
		}
		if len(asked.Partitions) > 0 {
			req.Topics = append(req.Topics, asked)
		}
	}
	return req, leaderless
}
