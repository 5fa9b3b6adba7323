package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// offsetForLeaderEpoch serves OffsetForLeaderEpoch, by which consumers detect that a log was truncated (KIP-320). Followers
// do not use it, since they learn of a divergence from Fetch.
func (h *Handlers) offsetForLeaderEpoch(_ context.Context, _ *server.Request, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, topic := range req.Topics {
		result := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			result.Partitions = append(result.Partitions, h.endOfEpoch(topic.Topic, asked))
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func (h *Handlers) endOfEpoch(
	topic string, asked kmsg.OffsetForLeaderEpochRequestTopicPartition,
) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	partition, err := h.Replicas.Lookup(replica.Ref{Topic: topic, Partition: asked.Partition})
	if err != nil {
		return failEndOfEpoch(asked, err)
	}
	epoch, endOffset, err := partition.EndOfEpoch(asked.CurrentLeaderEpoch, asked.LeaderEpoch)
	return kmsg.OffsetForLeaderEpochResponseTopicPartition{
		Partition: asked.Partition, ErrorCode: protocol.Code(err), LeaderEpoch: epoch, EndOffset: endOffset,
	}
}

// guardOffsetForLeaderEpoch requires ClusterAction on the cluster, or else Describe on each topic.
func (c caller) guardOffsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) verdict {
	if c.Allows(auth.ClusterAction, auth.Cluster()) {
		return allow()
	}
	check := func(topic kmsg.OffsetForLeaderEpochRequestTopic) error {
		return c.checkTopic(auth.Describe, topic.Topic)
	}
	refused := removeDenied(&req.Topics, check, failOffsetForLeaderEpochTopic)
	return amend(func(resp *kmsg.OffsetForLeaderEpochResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failOffsetForLeaderEpochTopic(topic kmsg.OffsetForLeaderEpochRequestTopic, err error) kmsg.OffsetForLeaderEpochResponseTopic {
	return kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic, Partitions: failAll(topic.Partitions, err, failEndOfEpoch)}
}

func failEndOfEpoch(asked kmsg.OffsetForLeaderEpochRequestTopicPartition, err error) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	return kmsg.OffsetForLeaderEpochResponseTopicPartition{
		Partition: asked.Partition, ErrorCode: protocol.Code(err), LeaderEpoch: -1, EndOffset: -1,
	}
}
