package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// ListOffsets v1-11. v2 has isolation levels, v4 leader epochs and v5
// OFFSET_NOT_AVAILABLE; later versions each add a special timestamp.

const (
	consumerReplicaID  = -1
	debuggingReplicaID = -2
)

func (h *Handlers) listOffsets(_ context.Context, _ *server.Request, req *kmsg.ListOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
	mentions := make(map[replica.Ref]int)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			mentions[replica.Ref{Topic: t.Topic, Partition: p.Partition}]++
		}
	}
	for _, t := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			ref := replica.Ref{Topic: t.Topic, Partition: p.Partition}
			reply := kmsg.NewListOffsetsResponseTopicPartition()
			reply.Partition = p.Partition
			switch mentions[ref] {
			case 0:
				continue
			case 1:
				reply.ErrorCode = protocol.Code(h.listOffset(req, ref, &p, &reply))
			default:
				reply.ErrorCode, mentions[ref] = kerr.InvalidRequest.Code, 0
			}
			topic.Partitions = append(topic.Partitions, reply)
		}
		if len(topic.Partitions) > 0 {
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return resp
}

func (h *Handlers) listOffset(req *kmsg.ListOffsetsRequest, ref replica.Ref, asked *kmsg.ListOffsetsRequestTopicPartition, reply *kmsg.ListOffsetsResponseTopicPartition) error {
	if !knowsTimestamp(req.Version, asked.Timestamp) {
		return kerr.UnsupportedVersion
	}
	if err := checkIsolation(req.IsolationLevel); err != nil {
		return err
	}
	p, err := h.Replicas.Lookup(ref)
	if err != nil {
		return err
	}
	query := replica.OffsetQuery{Timestamp: asked.Timestamp, LeaderEpoch: asked.CurrentLeaderEpoch, AnyReplica: req.ReplicaID == debuggingReplicaID}
	switch {
	case req.ReplicaID != consumerReplicaID:
		query.Isolation = replica.ReadToEnd
	case req.IsolationLevel == int8(replica.ReadCommitted):
		query.Isolation = replica.ReadCommitted
	}
	found, err := p.ListOffset(query)
	reply.Offset, reply.Timestamp, reply.LeaderEpoch = found.Offset, found.Timestamp, found.LeaderEpoch
	if errors.Is(err, kerr.OffsetNotAvailable) && req.Version < 5 {
		return kerr.LeaderNotAvailable
	}
	return err
}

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
