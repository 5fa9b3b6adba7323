package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol"
)

// recordLimitMode is the acquire mode in which a fetch gets no more than its MaxRecords, even if that splits a batch.
const recordLimitMode = 1

// shareFetch serves ShareFetch (KIP-932), which acknowledges records and acquires further ones. v2 can renew locks (KIP-1222)
// and hold to its record limit (KIP-1206).
func (h *Handlers) shareFetch(ctx context.Context, r *server.Request, req *kmsg.ShareFetchRequest) kmsg.Response {
	answer, err := h.Shares.Do(ctx, h.decodeShareFetch(r, req))
	resp := &kmsg.ShareFetchResponse{Version: req.Version, AcquisitionLockTimeoutMillis: int32(answer.LockDuration.Milliseconds())}
	resp.ErrorCode, resp.ErrorMessage = codeAndMessage(err)

	leaders := shareLeaders{handlers: h, session: r.Session}
	for _, results := range groupResultsByTopic(answer.Results) {
		topic := kmsg.ShareFetchResponseTopic{TopicID: results[0].Ref.TopicID}
		for _, result := range results {
			h.countShareFetch(r.Session, result)
			partition := encodeShareFetchResult(result)
			partition.CurrentLeader = leaders.redirect(result)
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	resp.NodeEndpoints = leaders.endpoints
	return resp
}

func (h *Handlers) decodeShareFetch(r *server.Request, req *kmsg.ShareFetchRequest) *share.Request {
	decoded := &share.Request{
		Group: orEmpty(req.GroupID), Member: orEmpty(req.MemberID), Epoch: req.ShareSessionEpoch, Renews: req.IsRenewAck,
		MayRead: h.readCheckFor(r),
	}
	maxWait := time.Duration(r.Login.LimitWait(req.MaxWaitMillis)) * time.Millisecond
	decoded.Fetch = &share.Fetch{
		MaxWait: maxWait, MinBytes: int(req.MinBytes), MaxBytes: int(req.MaxBytes),
		MaxRecords: int64(req.MaxRecords), BatchSize: int64(req.BatchSize), RecordLimit: req.ShareAcquireMode == recordLimitMode,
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
	for _, topic := range req.ForgottenTopicsData {
		for _, index := range topic.Partitions {
			decoded.Fetch.Forget = append(decoded.Fetch.Forget, refByID(topic.TopicID, index))
		}
	}
	return decoded
}

func encodeShareFetchResult(result *share.Result) kmsg.ShareFetchResponseTopicPartition {
	partition := kmsg.ShareFetchResponseTopicPartition{Partition: result.Ref.Partition, Records: result.Records}
	partition.ErrorCode, partition.ErrorMessage = codeAndMessage(result.Err)
	partition.AcknowledgeErrorCode, partition.AcknowledgeErrorMessage = codeAndMessage(result.AckErr)
	if partition.Records == nil {
		// Kafka's schema forbids null here.
		partition.Records = []byte{}
	}

	for _, acquired := range result.Acquired {
		partition.AcquiredRecords = append(partition.AcquiredRecords, kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{
			FirstOffset: acquired.First, LastOffset: acquired.Last, DeliveryCount: acquired.Deliveries,
		})
	}
	return partition
}

// groupResultsByTopic keeps the order in which the topics first appear.
func groupResultsByTopic(results []*share.Result) (topics [][]*share.Result) {
	indexOf := map[[16]byte]int{}
	for _, result := range results {
		i, seen := indexOf[result.Ref.TopicID]
		if !seen {
			i = len(topics)
			indexOf[result.Ref.TopicID] = i
			topics = append(topics, nil)
		}
		topics[i] = append(topics[i], result)
	}
	return topics
}

// shareLeaders gathers the brokers to which one response redirects its client.
type shareLeaders struct {
	handlers  *Handlers
	session   *server.Session
	endpoints []kmsg.ShareFetchResponseNodeEndpoint
}

// redirect returns the leader of a partition that this broker does not lead, and lists its endpoint. For any other result it
// returns the zero value.
func (l *shareLeaders) redirect(result *share.Result) kmsg.ShareFetchResponseTopicPartitionCurrentLeader {
	if !errors.Is(result.Err, kerr.NotLeaderForPartition) && !errors.Is(result.AckErr, kerr.NotLeaderForPartition) {
		return kmsg.ShareFetchResponseTopicPartitionCurrentLeader{}
	}

	leader, epoch, ok := l.handlers.currentLeader(result.Ref, l.session)
	listed := slices.ContainsFunc(l.endpoints, func(e kmsg.ShareFetchResponseNodeEndpoint) bool { return e.NodeID == leader.NodeID })
	if ok && !listed {
		l.endpoints = append(l.endpoints, kmsg.ShareFetchResponseNodeEndpoint(leader))
	}
	return kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: leader.NodeID, LeaderEpoch: epoch}
}

// guardShareFetch requires Read on the group. Read on each topic is checked as it is read, since the share session holds
// topics that the request does not name.
func (c caller) guardShareFetch(req *kmsg.ShareFetchRequest) verdict {
	if err := c.checkGroup(auth.Read, orEmpty(req.GroupID)); err != nil {
		return refuse(&kmsg.ShareFetchResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return allow()
}
