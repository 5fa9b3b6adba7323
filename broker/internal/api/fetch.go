package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/fetch"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// Fetch v4-18. v7 has sessions, v11 may read from a follower, v12 detects
// divergence, v13 names topics by ID, and v16 names the new leader.

type pendingFetch struct {
	*fetch.Fetch
	h       *Handlers
	session *server.Session
}

func (h *Handlers) fetch(_ context.Context, r *server.Request, req *kmsg.FetchRequest) server.Reply {
	f := &pendingFetch{h: h, session: r.Session}
	switch err := checkIsolation(req.IsolationLevel); {
	case err != nil:
		f.Fetch = h.Fetches.StartRestricted(req, func(replica.Ref) error { return err })
	case r.Access == nil:
		f.Fetch = h.Fetches.Start(req, r.Peer)
	default:
		f.Fetch = h.Fetches.StartRestricted(req, h.readableBy(r.Access))
	}
	if f.Ready() {
		return f.finish()
	}
	return server.Reply{Pending: f}
}

// checkIsolation keeps a client that asks for an unknown level from getting aborted records.
func checkIsolation(level int8) error {
	if level != int8(replica.ReadUncommitted) && level != int8(replica.ReadCommitted) {
		return kerr.InvalidRequest
	}
	return nil
}

func (f *pendingFetch) Wait(ctx context.Context) server.Reply {
	f.Fetch.Wait(ctx)
	return f.finish()
}

func (f *pendingFetch) finish() server.Reply {
	resp, records := f.Finish()
	for i := range resp.Topics {
		t := &resp.Topics[i]
		for j := range t.Partitions {
			switch p := &t.Partitions[j]; p.ErrorCode {
			case kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.TopicAuthorizationFailed.Code:
				p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{} // not null, as in Kafka
			case kerr.KafkaStorageError.Code:
				if resp.Version < 6 {
					p.ErrorCode = kerr.NotLeaderForPartition.Code // the nearest that such a client retries
				}
			case kerr.NotLeaderForPartition.Code, kerr.FencedLeaderEpoch.Code:
				if resp.Version >= 16 {
					f.nameLeader(resp, t.TopicID, p)
				}
			}
		}
	}
	return server.Reply{Response: resp, Records: records}
}

func (f *pendingFetch) nameLeader(resp *kmsg.FetchResponse, topicID [16]byte, p *kmsg.FetchResponseTopicPartition) {
	leader, epoch, ok := f.h.currentLeader(replica.Ref{TopicID: topicID, Partition: p.Partition, ByID: true}, f.session)
	p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = leader.NodeID, epoch
	if ok && !slices.ContainsFunc(resp.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == leader.NodeID }) {
		resp.Brokers = append(resp.Brokers, leader)
	}
}

// currentLeader says where a client that reached the wrong broker should go. It
// uses the newest metadata, which the replicas may still be acting on. Where
// there is nowhere to go, the leader's ID is -1.
func (h *Handlers) currentLeader(ref replica.Ref, s *server.Session) (leader kmsg.FetchResponseBroker, epoch int32, ok bool) {
	img, nobody := h.Meta.Images().Current(), kmsg.FetchResponseBroker{NodeID: -1}
	p := ref.In(img).Partition(ref.Partition)
	if p == nil {
		return nobody, -1, false
	}
	brokers := clusterView{img, s}.brokers(false)
	i := slices.IndexFunc(brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == p.Leader })
	if i < 0 {
		return nobody, p.LeaderEpoch, false
	}
	return kmsg.FetchResponseBroker(brokers[i]), p.LeaderEpoch, true
}
