package api

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/remotelog"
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
func (h *Handlers) listOffsets(ctx context.Context, _ *server.Request, req *kmsg.ListOffsetsRequest) kmsg.Response {
	resp := h.listKnownOffsets(req)
	h.awaitRemoteOffsets(ctx, req, resp)
	return resp
}

// listKnownOffsets answers REQUEST_TIMED_OUT for each lookup that has had to begin a download from the bucket.
func (h *Handlers) listKnownOffsets(req *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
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
				answer, _ := h.listOffset(req, ref, asked)
				result.Partitions = append(result.Partitions, answer)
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

// awaitRemoteOffsets repeats the lookups that wait for the bucket, until they are answered or the request's time is up (KIP-1075).
func (h *Handlers) awaitRemoteOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	waiting := map[replica.Ref]*kmsg.ListOffsetsResponseTopicPartition{}
	for _, topic := range resp.Topics {
		for i, answer := range topic.Partitions {
			if answer.ErrorCode == kerr.RequestTimedOut.Code {
				waiting[replica.Ref{Topic: topic.Topic, Partition: answer.Partition}] = &topic.Partitions[i]
			}
		}
	}
	if len(waiting) == 0 {
		return
	}
	timeout := h.Config().Remote.ListOffsetsTimeout
	if req.Version >= 10 && req.TimeoutMillis > 0 {
		timeout = time.Duration(req.TimeoutMillis) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var lookups sync.WaitGroup
	slots := make(chan struct{}, h.Config().Remote.ReaderThreads)
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			ref := replica.Ref{Topic: topic.Topic, Partition: asked.Partition}
			answer := waiting[ref]
			if answer == nil {
				continue
			}
			slots <- struct{}{}
			lookups.Go(func() {
				defer func() { <-slots }()
				_ = remotelog.Await(ctx, func() (err error) { // The answer has the error's code.
					*answer, err = h.listOffset(req, ref, asked)
					return err
				})
			})
		}
	}
	lookups.Wait()
}

// listOffset also returns the error of the lookup itself, which may say that it is worth repeating.
func (h *Handlers) listOffset(
	req *kmsg.ListOffsetsRequest, ref replica.Ref, asked kmsg.ListOffsetsRequestTopicPartition,
) (answer kmsg.ListOffsetsResponseTopicPartition, cause error) {
	if !knowsTimestamp(req.Version, asked.Timestamp) {
		return failListOffset(asked, kerr.UnsupportedVersion), nil
	}
	if err := validateIsolation(req.IsolationLevel); err != nil {
		return failListOffset(asked, err), nil
	}
	partition, err := h.Replicas.Lookup(ref)
	if err != nil {
		return failListOffset(asked, err), nil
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
	}, err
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
