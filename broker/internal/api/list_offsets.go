package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// These values of a request's replica ID say that the sender is no follower.
const (
	consumerReplicaID = -1
	// debuggingReplicaID lets a tool ask any replica, and not only the leader.
	debuggingReplicaID = -2
)

// listOffsets serves ListOffsets. v2 has isolation levels, v4 leader epochs (KIP-320) and v5 OFFSET_NOT_AVAILABLE (KIP-207).
// Later versions each add a special timestamp.
func (h *Handlers) listOffsets(_ context.Context, _ *server.Request, req *kmsg.ListOffsetsRequest) kmsg.Response {
	mentions := map[replica.Ref]int{}
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			mentions[replica.Ref{Topic: topic.Topic, Partition: asked.Partition}]++
		}
	}

	resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
	for _, topic := range req.Topics {
		result := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			ref := replica.Ref{Topic: topic.Topic, Partition: asked.Partition}
			switch {
			case mentions[ref] == 1:
				result.Partitions = append(result.Partitions, h.listOffset(req, ref, asked))
			case mentions[ref] > 1:
				// As in Kafka, a partition that is named more than once gets one error and no offset.
				result.Partitions = append(result.Partitions, failListOffset(asked, kerr.InvalidRequest))
				mentions[ref] = 0
			}
		}
		if len(result.Partitions) > 0 {
			resp.Topics = append(resp.Topics, result)
		}
	}
	return resp
}

func (h *Handlers) listOffset(
	req *kmsg.ListOffsetsRequest, ref replica.Ref, asked kmsg.ListOffsetsRequestTopicPartition,
) kmsg.ListOffsetsResponseTopicPartition {
	if !knowsTimestamp(req.Version, asked.Timestamp) {
		return failListOffset(asked, kerr.UnsupportedVersion)
	}
	if err := validateIsolation(req.IsolationLevel); err != nil {
		return failListOffset(asked, err)
	}
	partition, err := h.Replicas.Lookup(ref)
	if err != nil {
		return failListOffset(asked, err)
	}

	query := replica.OffsetQuery{
		Timestamp: asked.Timestamp, LeaderEpoch: asked.CurrentLeaderEpoch, AnyReplica: req.ReplicaID == debuggingReplicaID,
	}
	switch {
	case req.ReplicaID != consumerReplicaID:
		query.Isolation = replica.ReadToEnd
	case req.IsolationLevel == int8(replica.ReadCommitted):
		query.Isolation = replica.ReadCommitted
	}

	found, err := partition.ListOffset(query)
	if errors.Is(err, kerr.OffsetNotAvailable) && req.Version < 5 {
		err = kerr.LeaderNotAvailable
	}
	return kmsg.ListOffsetsResponseTopicPartition{
		Partition: asked.Partition, ErrorCode: protocol.Code(err),
		Offset: found.Offset, Timestamp: found.Timestamp, LeaderEpoch: found.LeaderEpoch,
	}
}

// knowsTimestamp reports whether a request of that version can ask for the timestamp. Negative ones have special meanings.
func knowsTimestamp(version int16, timestamp int64) bool {
	switch timestamp {
	case replica.MaxTimestamp:
		return version >= 7
	case replica.EarliestLocalTimestamp:
		return version >= 8
	case replica.LatestTieredTimestamp:
		return version >= 9
	case replica.EarliestPendingUploadTimestamp:
		return version >= 11
	}
	return timestamp >= replica.EarliestTimestamp
}

// guardListOffsets requires Describe on each topic.
func (c caller) guardListOffsets(req *kmsg.ListOffsetsRequest) verdict {
	check := func(topic kmsg.ListOffsetsRequestTopic) error { return c.checkTopic(auth.Describe, topic.Topic) }
	refused := removeDenied(&req.Topics, check, failListOffsetsTopic)
	return amend(func(resp *kmsg.ListOffsetsResponse) { resp.Topics = append(resp.Topics, refused...) })
}

func failListOffsetsTopic(topic kmsg.ListOffsetsRequestTopic, err error) kmsg.ListOffsetsResponseTopic {
	return kmsg.ListOffsetsResponseTopic{Topic: topic.Topic, Partitions: failAll(topic.Partitions, err, failListOffset)}
}

func failListOffset(asked kmsg.ListOffsetsRequestTopicPartition, err error) kmsg.ListOffsetsResponseTopicPartition {
	result := kmsg.NewListOffsetsResponseTopicPartition()
	result.Partition, result.ErrorCode = asked.Partition, protocol.Code(err)
	return result
}
