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

// fetch is an OffsetFetch for one group.
type fetch struct {
	*kmsg.OffsetFetchRequestGroup
	byID, requireStable bool
}

// OffsetFetch returns committed offsets.
func (c *Coordinator) OffsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	if req.Version < 8 {
		return c.fetchOneGroup(ctx, req)
	}
	resp := &kmsg.OffsetFetchResponse{Version: req.Version}
	for i := range req.Groups {
		topics, err := c.fetch(ctx, fetch{&req.Groups[i], req.Version >= 10, req.RequireStable})
		resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: req.Groups[i].Group, Topics: topics, ErrorCode: protocol.Code(err)})
	}
	return resp
}

// fetchOneGroup serves the versions that have no list of groups.
func (c *Coordinator) fetchOneGroup(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < 2 {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
		for i, t := range req.Topics {
			asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
		}
	}
	topics, err := c.fetch(ctx, fetch{&asked, false, req.RequireStable})
	if err != nil && req.Version < 2 { // these have no error code for the whole group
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

func (c *Coordinator) fetch(ctx context.Context, op fetch) (topics []fetchedTopic, err error) {
	err = c.do(ctx, op.Group, func(s *shard) error {
		if s.log().CheckLease() != nil {
			return kerr.NotCoordinator // a successor may hold newer offsets
		}
		g := s.groups[op.Group]
		if g == nil {
			g = &group{shard: s} // A group that does not exist is answered as one without offsets.
		} else if err := g.membership.validateOffsetFetch(op.MemberID, op.MemberEpoch); err != nil {
			return err
		}
		if op.Topics == nil {
			topics = op.all(g)
		} else {
			topics = op.listed(g)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return topics, nil
}

func (op fetch) listed(g *group) []fetchedTopic {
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
			topic.Partitions[i] = op.partition(g, protocol.TopicPartition{Topic: t.Topic, Partition: index}, t.TopicID)
		}
		topics = append(topics, topic)
	}
	return append(topics, unknown...)
}

func (op fetch) all(g *group) (topics []fetchedTopic) {
	for _, tp := range slices.SortedFunc(maps.Keys(g.offsets), func(a, b protocol.TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	}) {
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
		last.Partitions = append(last.Partitions, op.partition(g, tp, id))
	}
	return topics
}

func (op fetch) partition(g *group, tp protocol.TopicPartition, topicID [16]byte) fetchedPartition {
	o, ok := g.offsets[tp]
	switch {
	case op.requireStable && g.isPending(tp):
		return noOffset(tp.Partition, kerr.UnstableOffsetCommit)
	case !ok, op.byID && o.topicID != [16]byte{} && o.topicID != topicID:
		return noOffset(tp.Partition, nil)
	}
	return fetchedPartition{Partition: tp.Partition, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: new(o.metadata)}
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
