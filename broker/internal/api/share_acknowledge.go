package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol"
)

// shareAcknowledge serves v1-2. Version 2 can renew locks.
func (h *Handlers) shareAcknowledge(ctx context.Context, r *server.Request, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	ask := h.shareRequest(r, req.GroupID, req.MemberID, req.ShareSessionEpoch, req.IsRenewAck)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			acks := share.Acks{Ref: byID(t.TopicID, p.Partition)}
			for _, b := range p.AcknowledgementBatches {
				acks.Acks = append(acks.Acks, sharestate.Ack{First: b.FirstOffset, Last: b.LastOffset, Types: b.AcknowledgeTypes})
			}
			ask.Partitions = append(ask.Partitions, acks)
		}
	}
	answer, err := h.Shares.Do(ctx, ask)
	resp := &kmsg.ShareAcknowledgeResponse{
		Version: req.Version, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
		AcquisitionLockTimeoutMillis: int32(answer.LockDuration.Milliseconds()),
	}
	moved := movedLeaders{h: h, session: r.Session}
	for _, results := range resultsByTopic(answer.Results) {
		topic := kmsg.ShareAcknowledgeResponseTopic{TopicID: results[0].Ref.TopicID}
		for _, result := range results {
			topic.Partitions = append(topic.Partitions, kmsg.ShareAcknowledgeResponseTopicPartition{
				Partition: result.Ref.Partition, ErrorCode: protocol.Code(result.AckErr), ErrorMessage: protocol.Message(result.AckErr),
				CurrentLeader: kmsg.ShareAcknowledgeResponseTopicPartitionCurrentLeader(moved.name(result)),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	for _, endpoint := range moved.endpoints {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint(endpoint))
	}
	return resp
}
