package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// OffsetKind names one of a log's offsets.
type OffsetKind int

const (
	// LogStart is the first offset that has not been deleted.
	LogStart OffsetKind = iota
	// HighWatermark is the end of what a read_uncommitted consumer may read now.
	HighWatermark
	// LogEnd is the end of the leader's log, with what is not replicated yet.
	LogEnd
)

// Kafka's protocol gives these values a special meaning.
const (
	latestTimestamp   = -1
	earliestTimestamp = -2

	consumerReplicaID  = -1
	debuggingReplicaID = -2 // Such a consumer may see past the high watermark.
)

// Offsets asks the partitions' leaders for one kind of offset, with one request to each. Partitions with no answer are left out.
func (v *View) Offsets(ctx context.Context, partitions []protocol.TopicPartition, kind OffsetKind) map[protocol.TopicPartition]int64 {
	byLeader := make(map[int32][]protocol.TopicPartition)
	for _, tp := range partitions {
		if leader := v.leader(tp); leader != image.NoLeader {
			byLeader[leader] = append(byLeader[leader], tp)
		}
	}

	offsets := make(map[protocol.TopicPartition]int64, len(partitions))
	for leader, led := range byLeader {
		resp, err := ask[*kmsg.ListOffsetsResponse](ctx, v, leader, listOffsetsRequest(led, kind))
		if err != nil {
			continue // Failures has it.
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 {
					offsets[protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = p.Offset
				}
			}
		}
	}
	return offsets
}

func listOffsetsRequest(partitions []protocol.TopicPartition, kind OffsetKind) *kmsg.ListOffsetsRequest {
	byTopic := make(map[string][]kmsg.ListOffsetsRequestTopicPartition)
	for _, tp := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition = tp.Partition
		p.Timestamp = latestTimestamp
		if kind == LogStart {
			p.Timestamp = earliestTimestamp
		}
		byTopic[tp.Topic] = append(byTopic[tp.Topic], p)
	}

	req := kmsg.NewPtrListOffsetsRequest()
	req.Version = 6
	req.ReplicaID = consumerReplicaID
	if kind == LogEnd {
		req.ReplicaID = debuggingReplicaID
	}
	for topic, asked := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: asked})
	}
	return req
}
