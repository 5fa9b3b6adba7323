package api

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol"
)

// ShareFetch v1-2. v2 can renew locks (KIP-1222) and hold to its record limit (KIP-1206).

const recordLimitMode = 1

func (h *Handlers) shareFetch(ctx context.Context, r *server.Request, req *kmsg.ShareFetchRequest) kmsg.Response {
	ask := h.shareRequest(r, req.GroupID, req.MemberID, req.ShareSessionEpoch, req.IsRenewAck)
	ask.Fetch = &share.Fetch{
		MaxWait: time.Duration(req.MaxWaitMillis) * time.Millisecond, MinBytes: int(req.MinBytes), MaxBytes: int(req.MaxBytes),
		MaxRecords: int64(req.MaxRecords), BatchSize: int64(req.BatchSize), RecordLimit: req.ShareAcquireMode == recordLimitMode,
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			acks := share.Acks{Ref: byID(t.TopicID, p.Partition)}
			for _, b := range p.AcknowledgementBatches {
				acks.Acks = append(acks.Acks, sharestate.Ack{First: b.FirstOffset, Last: b.LastOffset, Types: b.AcknowledgeTypes})
			}
			ask.Partitions = append(ask.Partitions, acks)
		}
	}
	for _, t := range req.ForgottenTopicsData {
		for _, p := range t.Partitions {
			ask.Fetch.Forget = append(ask.Fetch.Forget, byID(t.TopicID, p))
		}
	}
	answer, err := h.Shares.Do(ctx, ask)
	resp := &kmsg.ShareFetchResponse{
		Version: req.Version, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
		AcquisitionLockTimeoutMillis: int32(answer.LockDuration.Milliseconds()),
	}
	moved := movedLeaders{h: h, session: r.Session}
	for _, results := range resultsByTopic(answer.Results) {
		topic := kmsg.ShareFetchResponseTopic{TopicID: results[0].Ref.TopicID}
		for _, result := range results {
			p := fetchedPartition(result)
			p.CurrentLeader = moved.name(result)
			topic.Partitions = append(topic.Partitions, p)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	resp.NodeEndpoints = moved.endpoints
	return resp
}

func fetchedPartition(result *share.Result) kmsg.ShareFetchResponseTopicPartition {
	p := kmsg.ShareFetchResponseTopicPartition{
		Partition: result.Ref.Partition, ErrorCode: protocol.Code(result.Err), ErrorMessage: protocol.Message(result.Err),
		AcknowledgeErrorCode: protocol.Code(result.AckErr), AcknowledgeErrorMessage: protocol.Message(result.AckErr),
		Records: result.Records,
	}
	if p.Records == nil {
		p.Records = []byte{} // Kafka's schema forbids null
	}
	for _, r := range result.Acquired {
		p.AcquiredRecords = append(p.AcquiredRecords,
			kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{FirstOffset: r.First, LastOffset: r.Last, DeliveryCount: r.Deliveries})
	}
	return p
}

func byID(topicID [16]byte, partition int32) replica.Ref {
	return replica.Ref{TopicID: topicID, Partition: partition, ByID: true}
}

func orEmpty(s *string) string { return *cmp.Or(s, new("")) }

func (h *Handlers) shareRequest(r *server.Request, groupID, memberID *string, epoch int32, renews bool) *share.Request {
	ask := &share.Request{Group: orEmpty(groupID), Member: orEmpty(memberID), Epoch: epoch, Renews: renews}
	if r.Access != nil {
		ask.MayRead = h.readableBy(r.Access)
	}
	return ask
}

// resultsByTopic keeps the order in which the topics first appear.
func resultsByTopic(results []*share.Result) (topics [][]*share.Result) {
	at := map[[16]byte]int{}
	for _, result := range results {
		i, ok := at[result.Ref.TopicID]
		if !ok {
			i, topics = len(topics), append(topics, nil)
			at[result.Ref.TopicID] = i
		}
		topics[i] = append(topics[i], result)
	}
	return topics
}

// movedLeaders gathers the brokers to which a reply sends its client.
type movedLeaders struct {
	h         *Handlers
	session   *server.Session
	endpoints []kmsg.ShareFetchResponseNodeEndpoint
}

func (m *movedLeaders) name(result *share.Result) (current kmsg.ShareFetchResponseTopicPartitionCurrentLeader) {
	if !errors.Is(result.Err, kerr.NotLeaderForPartition) && !errors.Is(result.AckErr, kerr.NotLeaderForPartition) {
		return current
	}
	leader, epoch, ok := m.h.currentLeader(result.Ref, m.session)
	if ok && !slices.ContainsFunc(m.endpoints, func(b kmsg.ShareFetchResponseNodeEndpoint) bool { return b.NodeID == leader.NodeID }) {
		m.endpoints = append(m.endpoints, kmsg.ShareFetchResponseNodeEndpoint(leader))
	}
	return kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: leader.NodeID, LeaderEpoch: epoch}
}
