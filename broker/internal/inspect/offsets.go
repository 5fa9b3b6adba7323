package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// OffsetKind names one of a log's offsets.
type OffsetKind int

const (
	// LogStart is the first offset that has not been deleted.
	LogStart OffsetKind = iota
	// HighWatermark is the end of what a read_uncommitted consumer may read now.
	HighWatermark
	// LogEnd is the end of the leader's log, with what is not replicated yet.
	LogEnd
)

// Kafka's protocol gives these values a special meaning.
const (
	consumerReplicaID  = -1
	debuggingReplicaID = -2 // Such a consumer may see past the high watermark.
)

// Offset is a leader's answer, or why there is none.
type Offset struct {
	Offset      int64
	LeaderEpoch int32
	Err         error
}

// Offsets finds one kind of offset, with one request to each leader. Partitions with no answer are left out.
func (v *View) Offsets(ctx context.Context, partitions []protocol.TopicPartition, kind OffsetKind) map[protocol.TopicPartition]int64 {
	offsets := make(map[protocol.TopicPartition]int64, len(partitions))
	offsetSearch{View: v, kind: kind, report: func(tp protocol.TopicPartition, found Offset) {
		if found.Err == nil {
			offsets[tp] = found.Offset
		}
	}}.run(ctx, partitions)
	return offsets
}

// FencedOffsets is Offsets for a caller that acts on the answers. It has one for each partition, which is an error unless the leader
// is in the View's leader epoch.
func (v *View) FencedOffsets(
	ctx context.Context, partitions []protocol.TopicPartition, kind OffsetKind,
) map[protocol.TopicPartition]Offset {
	offsets := make(map[protocol.TopicPartition]Offset, len(partitions))
	for _, tp := range partitions {
		offsets[tp] = Offset{Err: kerr.LeaderNotAvailable}
	}
	report := func(tp protocol.TopicPartition, found Offset) { offsets[tp] = found }
	offsetSearch{View: v, kind: kind, fenced: true, report: report}.run(ctx, partitions)
	return offsets
}

// offsetSearch is one call of Offsets or FencedOffsets.
type offsetSearch struct {
	*View
	kind   OffsetKind
	fenced bool
	report func(protocol.TopicPartition, Offset)
}

// run reads the partitions that this broker leads from memory, since requests for thousands of them would be a large part of an idle
// broker's CPU.
func (s offsetSearch) run(ctx context.Context, partitions []protocol.TopicPartition) {
	byLeader := make(map[int32][]protocol.TopicPartition)
	for _, tp := range partitions {
		switch leader := s.leader(tp); {
		case leader == image.NoLeader:
		case s.replicas != nil && leader == s.replicas.NodeID:
			s.report(tp, s.readLocal(tp))
		default:
			byLeader[leader] = append(byLeader[leader], tp)
		}
	}
	for leader, led := range byLeader {
		s.askLeader(ctx, leader, led)
	}
}

func (s offsetSearch) queryFor(tp protocol.TopicPartition) replica.OffsetQuery {
	query := replica.OffsetQuery{Timestamp: replica.LatestTimestamp, LeaderEpoch: replica.AnyEpoch}
	switch s.kind {
	case LogStart:
		query.Timestamp = replica.EarliestTimestamp
	case LogEnd:
		query.AnyReplica, query.Isolation = true, replica.ReadToEnd
	}
	if s.fenced {
		query.LeaderEpoch = s.Topic(tp.Topic).Partition(tp.Partition).LeaderEpoch
	}
	return query
}

func (s offsetSearch) readLocal(tp protocol.TopicPartition) Offset {
	p, err := s.replicas.Lookup(replica.Ref{TopicID: s.Topic(tp.Topic).ID, Partition: tp.Partition, ByID: true})
	if err != nil {
		return Offset{Err: err}
	}
	found, err := p.ListOffset(s.queryFor(tp))
	return Offset{found.Offset, found.LeaderEpoch, err}
}

func (s offsetSearch) askLeader(ctx context.Context, leader int32, led []protocol.TopicPartition) {
	resp, err := ask[*kmsg.ListOffsetsResponse](ctx, s.View, leader, s.requestFor(led))
	if err != nil {
		for _, tp := range led {
			s.report(tp, Offset{Err: err})
		}
		return
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			tp := protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}
			s.report(tp, Offset{p.Offset, p.LeaderEpoch, kerr.ErrorForCode(p.ErrorCode)})
		}
	}
}

func (s offsetSearch) requestFor(partitions []protocol.TopicPartition) *kmsg.ListOffsetsRequest {
	byTopic := make(map[string][]kmsg.ListOffsetsRequestTopicPartition)
	for _, tp := range partitions {
		query := s.queryFor(tp)
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp, p.CurrentLeaderEpoch = tp.Partition, query.Timestamp, query.LeaderEpoch
		byTopic[tp.Topic] = append(byTopic[tp.Topic], p)
	}

	req := kmsg.NewPtrListOffsetsRequest()
	req.Version = 6 // It has leader epochs, and OFFSET_NOT_AVAILABLE for a high watermark that may be behind.
	req.ReplicaID = consumerReplicaID
	if s.kind == LogEnd {
		req.ReplicaID = debuggingReplicaID
	}
	for topic, asked := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: asked})
	}
	return req
}
