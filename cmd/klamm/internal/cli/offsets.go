package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps by which ListOffsets names a log's ends.
const (
	latest   = -1
	earliest = -2
)

// awaitOffsets is listOffsets for all the partitions, through an election if need be.
func (s *session) awaitOffsets(ctx context.Context, topics kadm.TopicDetails, timestamp int64, committed bool) (map[partitionID]int64, error) {
	for {
		offsets, err := s.listOffsets(ctx, topics, timestamp, committed)
		if !kerr.IsRetriable(err) || pause(ctx) != nil {
			return offsets, err
		}
		fresh, freshErr := s.topics(ctx, topics.Names()...)
		if freshErr != nil {
			return nil, errors.Join(err, freshErr)
		}
		topics.EachPartition(func(p kadm.PartitionDetail) {
			p.Leader = fresh[p.Topic].Partitions[p.Partition].Leader
			topics[p.Topic].Partitions[p.Partition] = p
		})
	}
}

// listOffsets returns what it could learn, and the first failure. Unlike kadm's, it asks for the given
// partitions only and does not wait for one that has no leader.
func (s *session) listOffsets(ctx context.Context, topics kadm.TopicDetails, timestamp int64, committed bool) (offsets map[partitionID]int64, err error) {
	req := kmsg.NewPtrListOffsetsRequest()
	if committed {
		req.IsolationLevel = 1
	}
	for _, t := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			if p.Leader < 0 {
				err = failure("partition", partitionID{t.Topic, p.Partition}.String(), kerr.LeaderNotAvailable, "it has no leader")
				continue
			}
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: timestamp})
		}
		if len(asked.Partitions) > 0 {
			req.Topics = append(req.Topics, asked)
		}
	}
	offsets = map[partitionID]int64{}
	if len(req.Topics) == 0 {
		return offsets, err
	}
	for _, shard := range s.client.RequestSharded(ctx, req) {
		if err = cmp.Or(err, shard.Err); shard.Err != nil {
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				id := partitionID{t.Topic, p.Partition}
				if err = cmp.Or(err, failure("partition", id.String(), kerr.ErrorForCode(p.ErrorCode), "")); p.ErrorCode == 0 {
					offsets[id] = p.Offset
				}
			}
		}
	}
	return offsets, err
}
