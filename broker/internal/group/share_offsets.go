package group

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/protocol"
)

// A share group has no committed offsets: its progress is in its states. So OffsetCommit and OffsetDelete do not find it,
// and OffsetFetch finds nothing in it.

func (*shareGroup) validateOffsetCommit(*commitOp) error         { return kerr.GroupIDNotFound }
func (*shareGroup) validateOffsetDelete() error                  { return kerr.GroupIDNotFound }
func (*shareGroup) validateOffsetFetch(*string, int32) error     { return nil }
func (*shareGroup) retentionStartMs(*offset) (ms int64, ok bool) { return 0, false }

func (c *shareGroup) subscribedTo(topic string) bool { return c.topics[topic] > 0 }
func (c *shareGroup) storesProgress() bool           { return len(c.states) > 0 }

// expirable lets the group go as a whole, once it has been unused for as long as a committed offset is kept.
func (*shareGroup) expirable(idleMs, retentionMs int64) bool { return idleMs >= retentionMs }

func (c *shareGroup) onTopicsDeleted() {
	for p, state := range c.states {
		if c.shard.image.TopicDeleted(p.Topic) && state.Dead() > 0 {
			c.shard.opts.Log.Warn().Str("group", c.id).Int32("partition", p.Index).Int64("letters", state.Dead()).
				Msg("gave up the waiting dead letters of a topic that was deleted")
		}
	}
	c.deleteStates(func(p assignor.Partition) bool { return c.shard.image.TopicDeleted(p.Topic) })
}

// appendPositions counts finished records as if they all followed the start offset, so that the lag is what is left to deliver.
func (c *shareGroup) appendPositions(positions []Position) []Position {
	for partition, state := range c.states {
		positions = c.appendUncommittedByID(positions, partition, state.Start+state.Finished())
	}
	return positions
}

// ShareOffset is how far a share group has got on one partition.
type ShareOffset struct {
	Partition   int32
	Start       int64 // The share-partition start offset. It is -1 until the group has fetched.
	Finished    int64 // How many offsets above Start need no delivery any more.
	LeaderEpoch int32
	// These count dead records: those whose letters are written or not yet, and those that get none.
	Written, Unwritten, Dropped int64
}

// ShareOffsets are those of one topic.
type ShareOffsets struct {
	Topic      string
	TopicID    [16]byte
	Partitions []ShareOffset
}

// ShareOffsets returns the offsets that req names, or all of the group's if it names none. As in Kafka, it
// is no error if the group or a partition does not exist.
func (c *Coordinator) ShareOffsets(
	ctx context.Context, req kmsg.DescribeShareGroupOffsetsRequestGroup,
) (topics []ShareOffsets, err error) {
	err = c.doShare(ctx, req.GroupID, func(s *shard) error {
		var states map[assignor.Partition]*shareState
		if share, err := s.shareGroup(req.GroupID); err == nil {
			states = share.states
		}
		if req.Topics == nil {
			req.Topics = s.topicsWithState(states)
		}
		for _, wanted := range req.Topics {
			topic := ShareOffsets{Topic: wanted.Topic}
			if t := s.image.Topic(wanted.Topic); t != nil {
				topic.TopicID = t.ID
			}
			for _, index := range wanted.Partitions {
				offset := ShareOffset{Partition: index, Start: unknownStart}
				if state := states[assignor.Partition{Topic: topic.TopicID, Index: index}]; state != nil {
					offset = ShareOffset{
						Partition: index, Start: state.Start, Finished: state.Finished(), LeaderEpoch: state.leaderEpoch,
						Written: state.Letters.Written, Unwritten: state.Dead(), Dropped: state.Letters.Dropped,
					}
				}
				topic.Partitions = append(topic.Partitions, offset)
			}
			topics = append(topics, topic)
		}
		return nil
	})
	return topics, err
}

// topicsWithState lists the partitions that have a state, as a request would name them. The topics are sorted by name.
func (s *shard) topicsWithState(states map[assignor.Partition]*shareState) (topics []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) {
	for id, indexes := range byTopic(slices.SortedFunc(maps.Keys(states), assignor.Compare)) {
		if topic := s.image.TopicByID(id); topic != nil {
			topics = append(topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: topic.Name, Partitions: indexes})
		}
	}
	slices.SortFunc(topics, func(a, b kmsg.DescribeShareGroupOffsetsRequestGroupTopic) int { return cmp.Compare(a.Topic, b.Topic) })
	return topics
}

// AlterShareGroupOffsets sets where an empty group starts, and creates the group if need be.
func (c *Coordinator) AlterShareGroupOffsets(
	ctx context.Context, req *kmsg.AlterShareGroupOffsetsRequest,
) *kmsg.AlterShareGroupOffsetsResponse {
	resp := &kmsg.AlterShareGroupOffsetsResponse{Version: req.Version}
	err := c.doShare(ctx, req.GroupID, func(s *shard) error {
		share, err := s.ensureShareGroup(req.GroupID)
		if err != nil {
			return err
		}
		if !share.empty() {
			return kerr.NonEmptyGroup
		}
		if err := share.checkNoLettersWait(); err != nil {
			return err
		}
		if err := share.reserveMemory(share.statesGrowth(req.Topics), kerr.GroupMaxSizeReached); err != nil {
			return err
		}

		// As in Kafka, topics that do not exist come first in the response.
		var known []kmsg.AlterShareGroupOffsetsResponseTopic
		for _, t := range req.Topics {
			if altered := share.alterOffsets(t); altered.TopicID == [16]byte{} {
				resp.Topics = append(resp.Topics, altered)
			} else {
				known = append(known, altered)
			}
		}
		resp.Topics = append(resp.Topics, known...)
		return nil
	})
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage, resp.Topics = protocol.Code(err), protocol.Message(err), nil
	}
	return resp
}

// statesGrowth returns the size of the states that a request adds.
func (c *shareGroup) statesGrowth(topics []kmsg.AlterShareGroupOffsetsRequestTopic) (bytes int) {
	for _, requested := range topics {
		t := c.shard.image.Topic(requested.Topic)
		for _, p := range requested.Partitions {
			if t.Partition(p.Partition) != nil && c.states[assignor.Partition{Topic: t.ID, Index: p.Partition}] == nil {
				bytes += shareStateBytes
			}
		}
	}
	return bytes
}

// alterOffsets resets the states of one topic's partitions, and returns the outcome for each.
func (c *shareGroup) alterOffsets(req kmsg.AlterShareGroupOffsetsRequestTopic) kmsg.AlterShareGroupOffsetsResponseTopic {
	resp, topic := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: req.Topic}, c.shard.image.Topic(req.Topic)
	if topic != nil {
		resp.TopicID = topic.ID
	}

	for _, p := range req.Partitions {
		var err error
		switch {
		case topic.Partition(p.Partition) == nil:
			err = kerr.UnknownTopicOrPartition
		case p.StartOffset < unknownStart:
			err = protocol.Errorf(kerr.InvalidRequest, "the start offset %d is negative", p.StartOffset)
		default:
			c.resetState(assignor.Partition{Topic: topic.ID, Index: p.Partition}, p.StartOffset)
		}
		resp.Partitions = append(resp.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{
			Partition: p.Partition, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
		})
	}
	return resp
}

// DeleteShareGroupOffsets makes an empty group forget topics.
func (c *Coordinator) DeleteShareGroupOffsets(
	ctx context.Context, req *kmsg.DeleteShareGroupOffsetsRequest,
) *kmsg.DeleteShareGroupOffsetsResponse {
	resp := &kmsg.DeleteShareGroupOffsetsResponse{Version: req.Version}
	err := c.doShare(ctx, req.GroupID, func(s *shard) error {
		share, err := s.shareGroup(req.GroupID)
		if err != nil {
			return err
		}
		if !share.empty() {
			return kerr.NonEmptyGroup
		}
		if err := share.checkNoLettersWait(); err != nil {
			return err
		}
		for _, t := range req.Topics {
			id, err := share.deleteTopicOffsets(t.Topic)
			resp.Topics = append(resp.Topics, kmsg.DeleteShareGroupOffsetsResponseTopic{
				Topic: t.Topic, TopicID: id, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			})
		}
		return nil
	})
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage, resp.Topics = protocol.Code(err), protocol.Message(err), nil
	}
	return resp
}

// deleteTopicOffsets deletes a topic's states. If the group subscribes again, share.auto.offset.reset applies anew.
func (c *shareGroup) deleteTopicOffsets(name string) (topicID [16]byte, err error) {
	topic := c.shard.image.Topic(name)
	if topic == nil {
		return topicID, kerr.UnknownTopicOrPartition
	}
	if !c.deleteStates(func(p assignor.Partition) bool { return p.Topic == topic.ID }) {
		return topicID, protocol.Errorf(kerr.UnknownTopicOrPartition, "the group has no offsets for topic %q", name)
	}
	return topic.ID, nil
}
