package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/fetch"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// pendingFetch is one request between its first look at the logs and its reply.
type pendingFetch struct {
	*fetch.Fetch
	handlers *Handlers
	session  *server.Session
}

// fetch serves Fetch. v7 has sessions (KIP-227), v11 may read from a follower (KIP-392), v12 detects a divergence, v13 names
// topics by ID, and v16 names the new leader (KIP-951).
func (h *Handlers) fetch(_ context.Context, r *server.Request, req *kmsg.FetchRequest) server.Reply {
	checkRead := h.readCheckFor(r)
	if err := validateIsolation(req.IsolationLevel); err != nil {
		checkRead = func(replica.Ref) error { return err }
	}

	req.MaxWaitMillis = r.Login.LimitWait(req.MaxWaitMillis)
	origin := fetch.Origin{Peer: r.Peer && checkRead == nil, Encrypted: r.Encrypted, MayRead: checkRead, Meter: r.Meter}
	pending := &pendingFetch{Fetch: h.Fetches.StartFrom(req, origin), handlers: h, session: r.Session}
	if pending.Ready() {
		return pending.encode()
	}
	return server.Reply{Pending: pending}
}

// validateIsolation keeps a client that asks for an unknown level from getting aborted records.
func validateIsolation(level int8) error {
	if level != int8(replica.ReadUncommitted) && level != int8(replica.ReadCommitted) {
		return kerr.InvalidRequest
	}
	return nil
}

// Wait returns the reply once there are enough records or the request's time is up.
func (f *pendingFetch) Wait(ctx context.Context) server.Reply {
	f.Fetch.Wait(ctx)
	return f.encode()
}

func (f *pendingFetch) encode() server.Reply {
	resp, records := f.Finish()
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		for j := range topic.Partitions {
			result := &topic.Partitions[j]
			if result.ErrorCode != 0 {
				ref := replica.Ref{Topic: topic.Topic, TopicID: topic.TopicID, ByID: resp.Version >= 13}
				f.handlers.countRefusal(f.session, ref, kmsg.Fetch, result.ErrorCode)
			}
			switch result.ErrorCode {
			case kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.TopicAuthorizationFailed.Code:
				// Kafka's list is not null with these errors.
				result.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			case kerr.KafkaStorageError.Code:
				if resp.Version < 6 {
					// This is the nearest code on which such a client retries.
					result.ErrorCode = kerr.NotLeaderForPartition.Code
				}
			case kerr.NotLeaderForPartition.Code, kerr.FencedLeaderEpoch.Code:
				if resp.Version >= 16 {
					f.nameLeader(resp, topic.TopicID, result)
				}
			}
		}
	}
	return server.Reply{Response: resp, Records: records, Memory: f.Fetch}
}

func (f *pendingFetch) nameLeader(resp *kmsg.FetchResponse, topicID [16]byte, result *kmsg.FetchResponseTopicPartition) {
	leader, epoch, ok := f.handlers.currentLeader(refByID(topicID, result.Partition), f.session)
	result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = leader.NodeID, epoch

	listed := slices.ContainsFunc(resp.Brokers, func(broker kmsg.FetchResponseBroker) bool { return broker.NodeID == leader.NodeID })
	if ok && !listed {
		resp.Brokers = append(resp.Brokers, leader)
	}
}

// guardFetch requires ClusterAction on the cluster of a caller who claims to be a replica. Read on each topic is checked as it
// is read, by readCheckFor, since a fetch session holds topics that the request does not name.
func (c caller) guardFetch(req *kmsg.FetchRequest) verdict {
	replicaID := req.ReplicaID
	if req.Version >= 15 {
		replicaID = req.ReplicaState.ID
	}
	if replicaID < 0 || c.check(auth.ClusterAction, auth.Cluster(), kerr.TopicAuthorizationFailed) == nil {
		return allow()
	}
	return refuse(&kmsg.FetchResponse{Topics: failAll(req.Topics, kerr.TopicAuthorizationFailed, failFetchTopic)})
}

func failFetchTopic(topic kmsg.FetchRequestTopic, err error) kmsg.FetchResponseTopic {
	partitions := mapSlice(topic.Partitions, func(asked kmsg.FetchRequestTopicPartition) kmsg.FetchResponseTopicPartition {
		result := kmsg.NewFetchResponseTopicPartition()
		result.Partition, result.ErrorCode = asked.Partition, protocol.Code(err)
		result.HighWatermark, result.RecordBatches = -1, []byte{}
		return result
	})
	return kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: partitions}
}
