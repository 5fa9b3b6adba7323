package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Mark is a place in a log.
type Mark int

// HighWatermark is as consumers see it, so a delivery delay holds it back.
const (
	LogStart Mark = iota
	HighWatermark
	LogEnd
)

// Offsets asks the leaders for a mark. Partitions with no answer are left out.
func (v *View) Offsets(ctx context.Context, partitions []protocol.TopicPartition, mark Mark) map[protocol.TopicPartition]int64 {
	byLeader := make(map[int32]map[string][]kmsg.ListOffsetsRequestTopicPartition)
	for _, tp := range partitions {
		leader := v.leader(tp)
		if leader == image.NoLeader {
			continue
		}
		if byLeader[leader] == nil {
			byLeader[leader] = make(map[string][]kmsg.ListOffsetsRequestTopicPartition)
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = tp.Partition, -1
		if mark == LogStart {
			p.Timestamp = -2
		}
		byLeader[leader][tp.Topic] = append(byLeader[leader][tp.Topic], p)
	}
	offsets := make(map[protocol.TopicPartition]int64, len(partitions))
	for leader, topics := range byLeader {
		req := kmsg.NewPtrListOffsetsRequest()
		req.Version, req.ReplicaID = 6, -1
		if mark == LogEnd {
			req.ReplicaID = -2 // Kafka's debugging consumer.
		}
		for topic, asked := range topics {
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: asked})
		}
		resp, err := ask[*kmsg.ListOffsetsResponse](ctx, v, leader, req)
		if err != nil {
			continue
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					offsets[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = p.Offset
				}
			}
		}
	}
	return offsets
}
