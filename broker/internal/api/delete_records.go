package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
)

// deleteRecords serves DeleteRecords (KIP-107). The reply waits until every live replica has the new log start.
func (h *Handlers) deleteRecords(ctx context.Context, _ *server.Request, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteRecordsResponse)
	deadline := time.Now().Add(time.Duration(req.TimeoutMillis) * time.Millisecond)

	// All deletions start before any is waited for, so that their followers catch up side by side.
	started := map[*kmsg.DeleteRecordsResponseTopicPartition]replica.Deletion{}
	for _, topic := range req.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		for i, asked := range topic.Partitions {
			deletion, err := h.startDeletion(topic.Topic, asked)
			if err != nil {
				results[i] = failDeletion(asked, err)
				continue
			}
			results[i].Partition = asked.Partition
			started[&results[i]] = deletion
		}
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic, Partitions: results})
	}

	for result, deletion := range started {
		lowWatermark, err := deletion.Wait(ctx, deadline)
		result.LowWatermark, result.ErrorCode = lowWatermark, protocol.Code(err)
	}
	return resp
}

func (h *Handlers) startDeletion(topic string, asked kmsg.DeleteRecordsRequestTopicPartition) (replica.Deletion, error) {
	partition, err := h.Replicas.Lookup(replica.Ref{Topic: topic, Partition: asked.Partition})
	if err != nil {
		return replica.Deletion{}, err
	}
	if systopic.Is(topic) {
		return replica.Deletion{}, kerr.InvalidTopicException
	}
	return partition.DeleteRecords(asked.Offset)
}

// guardDeleteRecords requires Delete on each topic.
func (c caller) guardDeleteRecords(req *kmsg.DeleteRecordsRequest) verdict {
	check := func(topic kmsg.DeleteRecordsRequestTopic) error { return c.checkTopic(auth.Delete, topic.Topic) }
	refused := removeDenied(&req.Topics, check, failDeleteRecordsTopic)
	return amend(func(resp *kmsg.DeleteRecordsResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failDeleteRecordsTopic(topic kmsg.DeleteRecordsRequestTopic, err error) kmsg.DeleteRecordsResponseTopic {
	return kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic, Partitions: failAll(topic.Partitions, err, failDeletion)}
}

func failDeletion(asked kmsg.DeleteRecordsRequestTopicPartition, err error) kmsg.DeleteRecordsResponseTopicPartition {
	return kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, ErrorCode: protocol.Code(err), LowWatermark: -1}
}

func logDeleteRecords(changes changeLog, req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	askedOffsets := map[topicPartition]int64{}
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			askedOffsets[topicPartition{topic.Topic, asked.Partition}] = asked.Offset
		}
	}

	for _, topic := range resp.Topics {
		for _, result := range topic.Partitions {
			before := askedOffsets[topicPartition{topic.Topic, result.Partition}]
			if before < 0 {
				// The request said "up to the high watermark", and only the result tells where that was.
				before = result.LowWatermark
			}
			changes.entry(result.ErrorCode).Str("topic", topic.Topic).Int32("partition", result.Partition).Int64("before", before).
				Msg("deleted records")
		}
	}
}
