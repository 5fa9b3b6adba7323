package group

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

type (
	fetchedTopic     = kmsg.OffsetFetchResponseGroupTopic
	fetchedPartition = kmsg.OffsetFetchResponseGroupTopicPartition
)

// fetchOp is the part of an OffsetFetch request that is about one group.
type fetchOp struct {
	*kmsg.OffsetFetchRequestGroup
	byID          bool // Topics are named by their IDs.
	requireStable bool // A partition with an offset in an open transaction gets UNSTABLE_OFFSET_COMMIT (KIP-447).
}

// OffsetFetch returns committed offsets. From version 8 on, one request can name several groups (KIP-709).
func (c *Coordinator) OffsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	if req.Version < 8 {
		return c.fetchOneGroup(ctx, req)
	}
	resp := &kmsg.OffsetFetchResponse{Version: req.Version}
	for i := range req.Groups {
		topics, err := c.fetch(ctx, fetchOp{&req.Groups[i], req.Version >= 10, req.RequireStable})
		fetched := kmsg.OffsetFetchResponseGroup{Group: req.Groups[i].Group, Topics: topics, ErrorCode: protocol.Code(err)}
		resp.Groups = append(resp.Groups, fetched)
	}
	return resp
}

// fetchOneGroup serves the versions that have no list of groups.
func (c *Coordinator) fetchOneGroup(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < 2 { // From version 2 on, a null list asks for all topics.
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
		for i, t := range req.Topics {
			asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
		}
	}

	topics, err := c.fetch(ctx, fetchOp{&asked, false, req.RequireStable})
	if err != nil && req.Version < 2 { // These versions have no error code for the whole group.
		for _, t := range asked.Topics {
			topics = append(topics, failedTopic(t, err))
		}
	}

	resp := &kmsg.OffsetFetchResponse{Version: req.Version, ErrorCode: protocol.Code(err)}
	for _, t := range topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// fetch returns one group's offsets. Like any read of a shard it waits for earlier writes, so it shows no uncommitted offset.
func (c *Coordinator) fetch(ctx context.Context, op fetchOp) (topics []fetchedTopic, err error) {
	err = c.do(ctx, op.Group, func(s *shard) error {
		if s.log().CheckLease() != nil {
			// A read writes nothing, so only the lease can tell that a successor may have taken newer commits.
			return kerr.NotCoordinator
		}
		g := s.groups[op.Group]
		if g == nil {
			g = &group{shard: s} // A group that does not exist is answered as one without offsets.
		} else if err := g.membership.validateOffsetFetch(op.MemberID, op.MemberEpoch); err != nil {
			return err
		}
		if op.Topics == nil {
			topics = op.fetchAll(g)
		} else {
			topics = op.fetchListed(g)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return topics, nil
}

// fetchListed answers for the partitions that the request names. Topic IDs that do not exist come last, as in Kafka.
func (op fetchOp) fetchListed(g *group) []fetchedTopic {
	var topics, unknown []fetchedTopic
	for _, t := range op.Topics {
		if op.byID {
			topic := g.shard.image.TopicByID(t.TopicID)
			if topic == nil {
				unknown = append(unknown, failedTopic(t, kerr.UnknownTopicID))
				continue
			}
			t.Topic = topic.Name
		}
		topic := fetchedTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: make([]fetchedPartition, len(t.Partitions))}
		for i, index := range t.Partitions {
			topic.Partitions[i] = op.fetchPartition(g, protocol.TopicPartition{Topic: t.Topic, Partition: index}, t.TopicID)
		}
		topics = append(topics, topic)
	}
	return append(topics, unknown...)
}

// fetchAll answers for every partition that has a committed offset, sorted.
func (op fetchOp) fetchAll(g *group) (topics []fetchedTopic) {
	partitions := slices.SortedFunc(maps.Keys(g.offsets), func(a, b protocol.TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	for _, tp := range partitions {
		var id [16]byte
		if op.byID {
			topic := g.shard.image.Topic(tp.Topic)
			if topic == nil {
				continue
			}
			id = topic.ID
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != tp.Topic {
			topics = append(topics, fetchedTopic{Topic: tp.Topic, TopicID: id})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, op.fetchPartition(g, tp, id))
	}
	return topics
}

// fetchPartition answers for one partition.
func (op fetchOp) fetchPartition(g *group, tp protocol.TopicPartition, topicID [16]byte) fetchedPartition {
	// The transaction may yet commit, and a consumer that started from the old offset would process its records again.
	if op.requireStable && g.isPending(tp) {
		return noOffset(tp.Partition, kerr.UnstableOffsetCommit)
	}

	committed, ok := g.offsets[tp]
	if !ok {
		return noOffset(tp.Partition, nil)
	}

	ofEarlierTopic := op.byID && committed.topicID != [16]byte{} && committed.topicID != topicID
	if ofEarlierTopic {
		return noOffset(tp.Partition, nil)
	}

	return fetchedPartition{
		Partition: tp.Partition, Offset: committed.offset, LeaderEpoch: committed.leaderEpoch, Metadata: new(committed.metadata),
	}
}

func failedTopic(t kmsg.OffsetFetchRequestGroupTopic, err error) fetchedTopic {
	topic := fetchedTopic{Topic: t.Topic, TopicID: t.TopicID}
	for _, index := range t.Partitions {
		topic.Partitions = append(topic.Partitions, noOffset(index, err))
	}
	return topic
}

// noOffset has empty metadata, since some clients cannot decode null there.
func noOffset(partition int32, err error) fetchedPartition {
	return fetchedPartition{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: protocol.Code(err)}
}
