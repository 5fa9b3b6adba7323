package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol"
)

// shareAcknowledge serves ShareAcknowledge (KIP-932), which is a ShareFetch that acquires nothing. v2 can renew locks (KIP-1222).
func (h *Handlers) shareAcknowledge(ctx context.Context, r *server.Request, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	answer, err := h.Shares.Do(ctx, h.decodeShareAcknowledge(r, req))
	resp := &kmsg.ShareAcknowledgeResponse{Version: req.Version, AcquisitionLockTimeoutMillis: int32(answer.LockDuration.Milliseconds())}
	resp.ErrorCode, resp.ErrorMessage = codeAndMessage(err)

	leaders := shareLeaders{handlers: h, session: r.Session}
	for _, results := range groupResultsByTopic(answer.Results) {
		topic := kmsg.ShareAcknowledgeResponseTopic{TopicID: results[0].Ref.TopicID}
		for _, result := range results {
			topic.Partitions = append(topic.Partitions, kmsg.ShareAcknowledgeResponseTopicPartition{
				Partition: result.Ref.Partition, ErrorCode: protocol.Code(result.AckErr), ErrorMessage: protocol.Message(result.AckErr),
				CurrentLeader: kmsg.ShareAcknowledgeResponseTopicPartitionCurrentLeader(leaders.redirect(result)),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	for _, endpoint := range leaders.endpoints {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint(endpoint))
	}
	return resp
}

func (h *Handlers) decodeShareAcknowledge(r *server.Request, req *kmsg.ShareAcknowledgeRequest) *share.Request {
	decoded := &share.Request{
		Group: orEmpty(req.GroupID), Member: orEmpty(req.MemberID), Epoch: req.ShareSessionEpoch, Renews: req.IsRenewAck,
		MayRead: h.readCheckFor(r),
	}
	for _, topic := range req.Topics {
		for _, partition := range topic.Partitions {
			acks := share.Acks{Ref: refByID(topic.TopicID, partition.Partition)}
			for _, ack := range partition.AcknowledgementBatches {
				acks.Acks = append(acks.Acks, sharestate.Ack{First: ack.FirstOffset, Last: ack.LastOffset, Types: ack.AcknowledgeTypes})
			}
			decoded.Partitions = append(decoded.Partitions, acks)
		}
	}
	return decoded
}

// guardShareAcknowledge requires Read on the group. Read on each topic is checked as its acknowledgements are applied.
func (c caller) guardShareAcknowledge(req *kmsg.ShareAcknowledgeRequest) verdict {
	if err := c.checkGroup(auth.Read, orEmpty(req.GroupID)); err != nil {
		return refuse(&kmsg.ShareAcknowledgeResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return allow()
}
