package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/retry"
)

// The timestamps by which ListOffsets names a log's ends.
const (
	latest   = -1
	earliest = -2
)

// readCommitted is the isolation level of Fetch and ListOffsets that ends at the last stable offset.
const readCommitted = 1

// awaitOffsets is listOffsets for a caller that needs every partition. It waits through an election if need be, and writes the new
// leaders into topics.
func (s *session) awaitOffsets(
	ctx context.Context, topics kadm.TopicDetails, timestamp int64, committed bool,
) (map[partitionID]int64, error) {
	for {
		offsets, err := s.listOffsets(ctx, topics, timestamp, committed)
		if !kerr.IsRetriable(err) || !retry.Sleep(ctx, nil, pollInterval) {
			return offsets, err
		}

		fresh, freshErr := s.describeTopics(ctx, topics.Names()...)
		if freshErr != nil {
			return nil, errors.Join(err, freshErr)
		}
		topics.EachPartition(func(p kadm.PartitionDetail) {
			p.Leader = fresh[p.Topic].Partitions[p.Partition].Leader
			topics[p.Topic].Partitions[p.Partition] = p
		})
	}
}

// listOffsets returns the offsets that it could learn, and one of the failures. Unlike kadm's, it asks for the given partitions
// only, and does not wait for one that has no leader.
func (s *session) listOffsets(
	ctx context.Context, topics kadm.TopicDetails, timestamp int64, committed bool,
) (map[partitionID]int64, error) {
	offsets := map[partitionID]int64{}
	req, err := listOffsetsRequest(topics, timestamp)
	if len(req.Topics) == 0 {
		return offsets, err
	}
	if committed {
		req.IsolationLevel = readCommitted
	}

	for _, shard := range s.client.RequestSharded(ctx, req) {
		if shard.Err != nil {
			err = cmp.Or(err, shard.Err)
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				id := partitionID{t.Topic, p.Partition}
				if p.ErrorCode != 0 {
					err = cmp.Or(err, partitionError(id, kerr.ErrorForCode(p.ErrorCode), ""))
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
				id := partitionID{t.Topic, p.Partition}
				leaderless = partitionError(id, kerr.LeaderNotAvailable, "it has no leader")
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
