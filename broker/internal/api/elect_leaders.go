package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// electLeaders serves v0-2. v0 has no error code of its own, so a failure is repeated for each partition.
func (h *Handlers) electLeaders(ctx context.Context, _ *server.Request, req *kmsg.ElectLeadersRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err == nil {
		return decided
	}
	resp := req.ResponseKind().(*kmsg.ElectLeadersResponse)
	var result kmsg.ElectLeadersResponseTopicPartition
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	resp.ErrorCode = result.ErrorCode
	for _, t := range req.Topics {
		topic := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			result.Partition = index
			topic.Partitions = append(topic.Partitions, result)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
