package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
)

// DeleteRecords v0-2. The reply waits until every live replica has the new start.

func (h *Handlers) deleteRecords(ctx context.Context, _ *server.Request, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteRecordsResponse)
	deadline := time.Now().Add(time.Duration(req.TimeoutMillis) * time.Millisecond)
	started := make(map[*kmsg.DeleteRecordsResponseTopicPartition]replica.Deletion)
	for _, t := range req.Topics {
		replies := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		for i, asked := range t.Partitions {
			deletion, err := h.startDeletion(t.Topic, asked)
			replies[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, LowWatermark: -1, ErrorCode: protocol.Code(err)}
			if err == nil {
				started[&replies[i]] = deletion
			}
		}
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: replies})
	}
	for reply, deletion := range started {
		lowWatermark, err := deletion.Wait(ctx, deadline)
		reply.LowWatermark, reply.ErrorCode = lowWatermark, protocol.Code(err)
	}
	return resp
}

func (h *Handlers) startDeletion(topic string, asked kmsg.DeleteRecordsRequestTopicPartition) (replica.Deletion, error) {
	p, err := h.Replicas.Lookup(replica.Ref{Topic: topic, Partition: asked.Partition})
	switch {
	case err != nil:
		return replica.Deletion{}, err
	case systopic.Is(topic):
		return replica.Deletion{}, kerr.InvalidTopicException
	}
	return p.DeleteRecords(asked.Offset)
}
