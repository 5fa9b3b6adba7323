package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// alterReassignments serves AlterPartitionReassignments (KIP-455), which starts or cancels moves of replicas.
func (h *Handlers) alterReassignments(ctx context.Context, _ *server.Request, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	return forwardOrFail(ctx, h, req, failAlterReassignments)
}

// guardAlterReassignments requires Alter on the cluster. A refusal is repeated for each partition, as in Kafka.
func (c caller) guardAlterReassignments(req *kmsg.AlterPartitionAssignmentsRequest) verdict {
	err := c.checkCluster(auth.Alter)
	if err == nil {
		return allow()
	}

	resp := failAlterReassignments(req, err).(*kmsg.AlterPartitionAssignmentsResponse)
	for _, topic := range req.Topics {
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			result.Partitions = append(result.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage,
			})
		}
		resp.Topics = append(resp.Topics, result)
	}
	return refuse(resp)
}

func failAlterReassignments(req *kmsg.AlterPartitionAssignmentsRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterPartitionAssignmentsResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}

func logAlterReassignments(changes changeLog, req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) {
	codes := map[topicPartition]int16{}
	for _, topic := range resp.Topics {
		for _, result := range topic.Partitions {
			codes[topicPartition{topic.Topic, result.Partition}] = result.ErrorCode
		}
	}

	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			code := codes[topicPartition{topic.Topic, asked.Partition}]
			line := changes.entry(resp.ErrorCode, code).Str("topic", topic.Topic).Int32("partition", asked.Partition)
			if asked.Replicas == nil {
				line.Msg("cancelled a reassignment")
			} else {
				line.Ints32("replicas", asked.Replicas).Msg("reassigned a partition")
			}
		}
	}
}
