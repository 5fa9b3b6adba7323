package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// listReassignments serves ListPartitionReassignments (KIP-455). It asks the controller, so that a reassignment that has just
// been started through another broker is never taken for finished.
func (h *Handlers) listReassignments(ctx context.Context, _ *server.Request, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	return forwardOrFail(ctx, h, req, failListReassignments)
}

// guardListReassignments requires Describe on the cluster. A refusal echoes the request's partitions, as in Kafka.
func (c caller) guardListReassignments(req *kmsg.ListPartitionReassignmentsRequest) verdict {
	err := c.checkCluster(auth.Describe)
	if err == nil {
		return allow()
	}

	resp := failListReassignments(req, err).(*kmsg.ListPartitionReassignmentsResponse)
	for _, topic := range req.Topics {
		partitions := mapSlice(topic.Partitions, func(index int32) kmsg.ListPartitionReassignmentsResponseTopicPartition {
			return kmsg.ListPartitionReassignmentsResponseTopicPartition{Partition: index}
		})
		resp.Topics = append(resp.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.Topic, Partitions: partitions})
	}
	return refuse(resp)
}

func failListReassignments(req *kmsg.ListPartitionReassignmentsRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListPartitionReassignmentsResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}
