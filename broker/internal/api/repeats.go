package api

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// maxMentions is how often a request may name one thing that is described anew for each mention, as in Kafka.
// Without a limit, a few bytes a mention would make a reply of gigabytes.
const maxMentions = 4

// limitingRepeats hangs up on a request that goes past maxMentions. No inline API needs it.
func limitingRepeats(r row) row {
	handle := r.Handle
	r.Handle = func(ctx context.Context, req *server.Request) server.Reply {
		if repetitive(req.Body) {
			return server.Reply{Close: true, Cause: fmt.Errorf("%s request names the same thing more than %d times", r.Name(), maxMentions)}
		}
		return handle(ctx, req)
	}
	return r
}

// mention is a name, alone or with a partition or a resource type.
type mention struct {
	name   string
	id     [16]byte
	number int32
}

// mentions counts them, and remembers whether any has come too often.
type mentions struct {
	counts   map[mention]int
	tooOften bool
}

func (m *mentions) add(what mention) {
	m.counts[what]++
	m.tooOften = m.tooOften || m.counts[what] > maxMentions
}

func (m *mentions) names(names ...string) {
	for _, name := range names {
		m.add(mention{name: name})
	}
}

func (m *mentions) partitions(topic string, id [16]byte, partitions []int32) {
	for _, p := range partitions {
		m.add(mention{topic, id, p})
	}
}

func repetitive(body kmsg.Request) bool {
	m := mentions{counts: map[mention]int{}}
	switch req := body.(type) {
	case *kmsg.DescribeGroupsRequest:
		m.names(req.Groups...)
	case *kmsg.ConsumerGroupDescribeRequest:
		m.names(req.Groups...)
	case *kmsg.ShareGroupDescribeRequest:
		m.names(req.GroupIDs...)
	case *kmsg.DescribeTransactionsRequest:
		m.names(req.TransactionalIDs...)
	case *kmsg.DescribeShareGroupOffsetsRequest:
		for _, g := range req.Groups {
			m.names(g.GroupID)
		}
	case *kmsg.DescribeConfigsRequest:
		for _, r := range req.Resources {
			m.add(mention{name: r.ResourceName, number: int32(r.ResourceType)})
		}
	case *kmsg.DescribeProducersRequest:
		for _, t := range req.Topics {
			m.partitions(t.Topic, [16]byte{}, t.Partitions)
		}
	case *kmsg.OffsetFetchRequest:
		for _, t := range req.Topics {
			m.partitions(t.Topic, [16]byte{}, t.Partitions)
		}
		for _, g := range req.Groups {
			own := mentions{counts: map[mention]int{}}
			for _, t := range g.Topics {
				own.partitions(t.Topic, t.TopicID, t.Partitions)
			}
			m.names(g.Group)
			m.tooOften = m.tooOften || own.tooOften
		}
	}
	return m.tooOften
}
