package api

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// maxMentions is how often a request may name one thing that is described anew for each mention, as in Kafka. Without a
// limit, a few bytes for each mention would make a reply of gigabytes.
const maxMentions = 4

// withRepeatLimit closes the connection of a request that goes past maxMentions. No inline API needs it.
func withRepeatLimit(apiName string, handle server.Handler) server.Handler {
	return func(ctx context.Context, r *server.Request) server.Reply {
		if repeatsTooOften(r.Body) {
			return server.Reply{Close: true, Cause: fmt.Errorf("%s request names the same thing more than %d times", apiName, maxMentions)}
		}
		return handle(ctx, r)
	}
}

func repeatsTooOften(body kmsg.Request) bool {
	mentions := newMentionCounter()
	switch req := body.(type) {
	case *kmsg.DescribeGroupsRequest:
		mentions.addNames(req.Groups...)
	case *kmsg.ConsumerGroupDescribeRequest:
		mentions.addNames(req.Groups...)
	case *kmsg.ShareGroupDescribeRequest:
		mentions.addNames(req.GroupIDs...)
	case *kmsg.DescribeTransactionsRequest:
		mentions.addNames(req.TransactionalIDs...)
	case *kmsg.DescribeShareGroupOffsetsRequest:
		for _, group := range req.Groups {
			mentions.addNames(group.GroupID)
		}
	case *kmsg.DescribeConfigsRequest:
		for _, resource := range req.Resources {
			mentions.add(mention{name: resource.ResourceName, number: int32(resource.ResourceType)})
		}
	case *kmsg.DescribeProducersRequest:
		for _, topic := range req.Topics {
			mentions.addPartitions(topic.Topic, [16]byte{}, topic.Partitions)
		}
	case *kmsg.OffsetFetchRequest:
		mentions.addOffsetFetch(req)
	}
	return mentions.tooOften
}

// mention is a name or a topic ID, alone or with the number of a partition or of a resource type.
type mention struct {
	name   string
	id     [16]byte
	number int32
}

type mentionCounter struct {
	counts map[mention]int
	// tooOften is set once any count has passed maxMentions.
	tooOften bool
}

func newMentionCounter() mentionCounter { return mentionCounter{counts: map[mention]int{}} }

func (m *mentionCounter) add(what mention) {
	m.counts[what]++
	m.tooOften = m.tooOften || m.counts[what] > maxMentions
}

func (m *mentionCounter) addNames(names ...string) {
	for _, name := range names {
		m.add(mention{name: name})
	}
}

func (m *mentionCounter) addPartitions(topic string, id [16]byte, partitions []int32) {
	for _, partition := range partitions {
		m.add(mention{name: topic, id: id, number: partition})
	}
}

// addOffsetFetch counts each group's partitions apart, since many groups may rightly be asked about the same partition.
func (m *mentionCounter) addOffsetFetch(req *kmsg.OffsetFetchRequest) {
	for _, topic := range req.Topics {
		m.addPartitions(topic.Topic, [16]byte{}, topic.Partitions)
	}
	for _, group := range req.Groups {
		ofGroup := newMentionCounter()
		for _, topic := range group.Topics {
			ofGroup.addPartitions(topic.Topic, topic.TopicID, topic.Partitions)
		}
		m.addNames(group.Group)
		m.tooOften = m.tooOften || ofGroup.tooOften
	}
}
