package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// uncleanElection is the election type that may pick a replica from outside the ISR.
const uncleanElection = 1

// electLeaders serves ElectLeaders (KIP-460).
func (h *Handlers) electLeaders(ctx context.Context, _ *server.Request, req *kmsg.ElectLeadersRequest) kmsg.Response {
	return forwardOrFail(ctx, h, req, failElectLeaders)
}

// guardElectLeaders requires Alter on the cluster.
func (c caller) guardElectLeaders(req *kmsg.ElectLeadersRequest) verdict {
	return refuseIf(c.checkCluster(auth.Alter), req, failElectLeaders)
}

// failElectLeaders repeats the error for each partition, since a response of v0 has no code of its own.
func failElectLeaders(req *kmsg.ElectLeadersRequest, err error) kmsg.Response {
	code, message := controller.Outcome(err)
	resp := &kmsg.ElectLeadersResponse{Version: req.Version, ErrorCode: code}
	for _, topic := range req.Topics {
		partitions := mapSlice(topic.Partitions, func(index int32) kmsg.ElectLeadersResponseTopicPartition {
			return kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: code, ErrorMessage: message}
		})
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: topic.Topic, Partitions: partitions})
	}
	return resp
}

func logElectLeaders(changes changeLog, req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) {
	unclean := req.ElectionType == uncleanElection
	if req.Topics == nil && resp.ErrorCode != 0 {
		// The response then lists no partition, and yet the election may have taken place.
		changes.entry(resp.ErrorCode).Bool("unclean", unclean).Msg("elected the leaders of all partitions")
	}
	for _, topic := range resp.Topics {
		for _, result := range topic.Partitions {
			changes.entry(resp.ErrorCode, result.ErrorCode).Str("topic", topic.Topic).Int32("partition", result.Partition).
				Bool("unclean", unclean).Msg("elected a leader")
		}
	}
}
