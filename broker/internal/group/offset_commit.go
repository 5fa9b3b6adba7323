package group

import (
	"context"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// commitOp is an OffsetCommit or a TxnOffsetCommit request being served.
type commitOp struct {
	group      string
	memberID   string
	instanceID *string
	generation int32 // A classic generation or a member epoch. It is negative if the sender is not a member.
	version    int16
	topics     topicList
	image      *image.Image // The image in which topics were resolved.

	retentionMs int64     // -1 stands for the broker's. Only versions 2 to 4 can ask for another (KIP-211).
	producer    *producer // It is nil outside a transaction.
	mirrored    bool      // The sender is a mirror.
}

// producer is the sender of a TxnOffsetCommit.
type producer struct {
	id    int64
	epoch int16
	guard storage.Guard // Proves to the log that no marker has come between the verification and the append.
}

// OffsetCommit stores offsets. Those of one request are stored together or not at all.
func (c *Coordinator) OffsetCommit(ctx context.Context, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	topics := make(topicList, len(req.Topics))
	for i, t := range req.Topics {
		topics[i] = topicEntry{t.Topic, t.TopicID, make([]partitionEntry, len(t.Partitions))}
		for j, p := range t.Partitions {
			topics[i].partitions[j] = partitionEntry{
				index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: orEmpty(p.Metadata),
			}
		}
	}

	op := commitOp{
		group: req.Group, memberID: req.MemberID, instanceID: req.InstanceID, generation: req.Generation,
		version: req.Version, image: c.runtime.Image(), retentionMs: req.RetentionTimeMillis,
	}
	var unknown topicList
	op.topics, unknown = topics.resolve(op.image, req.Version >= 10)
	if len(op.topics) > 0 {
		op.topics.fail(c.do(ctx, req.Group, op.apply))
	}

	topics = unknown.merge(op.topics)
	resp := &kmsg.OffsetCommitResponse{Version: req.Version, Topics: make([]kmsg.OffsetCommitResponseTopic, len(topics))}
	for i, entry := range topics {
		partitions := make([]kmsg.OffsetCommitResponseTopicPartition, len(entry.partitions))
		for j, p := range entry.partitions {
			partitions[j] = kmsg.OffsetCommitResponseTopicPartition{Partition: p.index, ErrorCode: p.code}
		}
		resp.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: entry.name, TopicID: entry.id, Partitions: partitions}
	}
	return resp
}

// apply checks the request, writes its offsets and stores them in memory.
func (op *commitOp) apply(s *shard) error {
	op.refuseLargeMetadata(s.opts.Config().OffsetMetadataMaxBytes)
	g, err := op.validateGroup(s)
	if err != nil {
		return err
	}
	if err := op.reserveMemory(g); err != nil {
		return err
	}

	// The write can be refused for its size or its producer, so it comes before any change to memory.
	nowMs, position := s.nowMs(), s.NextOffset()
	for topic, entry := range op.topics.accepted {
		s.putOffset(g.id, topic.name, entry.index, op.offsetToStore(topic, entry, nowMs))
	}
	if op.producer == nil {
		err = s.Seal()
	} else if s.NextOffset() > position {
		err = s.AppendTransactional(op.producer.id, op.producer.epoch, op.producer.guard)
	}
	if err != nil {
		return err
	}

	for topic, entry := range op.topics.accepted {
		tp := protocol.TopicPartition{Topic: topic.name, Partition: entry.index}
		stored := op.offsetToStore(topic, entry, nowMs)
		stored.position = position
		position++
		if op.producer == nil {
			g.setOffset(tp, stored)
		} else {
			g.setPending(op.producer.id, tp, stored)
		}
	}
	if op.image != s.image { // A topic may have been deleted while the request waited for the shard.
		g.forgetDeletedTopics(nil)
	}
	return nil
}

// refuseLargeMetadata applies offset.metadata.max.bytes to each partition. Despite the name, Kafka counts UTF-16 units.
func (op *commitOp) refuseLargeMetadata(limit int) {
	for _, topic := range op.topics {
		for i := range topic.partitions {
			entry := &topic.partitions[i]
			if len(entry.metadata) > limit && len(utf16.Encode([]rune(entry.metadata))) > limit {
				entry.code = kerr.OffsetMetadataTooLarge.Code
			}
		}
	}
}

// reserveMemory makes room for the request's offsets. The error is fatal to a transactional producer, so one that only
// replaces committed offsets is never refused. That at most doubles the group's offsets, until the transaction ends.
func (op *commitOp) reserveMemory(g *group) error {
	if op.producer == nil {
		return g.reserveMemory(g.offsets.growth(op.topics), kerr.InvalidCommitOffsetSize)
	}
	growth := g.pending[op.producer.id].growth(op.topics)
	if growth > 0 && op.onlyReplacesOffsets(g) {
		g.markActive(g.shard.nowMs())
		g.charge(int64(growth))
		return nil
	}
	return g.reserveMemory(growth, kerr.InvalidCommitOffsetSize)
}

// onlyReplacesOffsets reports whether each partition has a committed offset that is no smaller, and no pending one.
func (op *commitOp) onlyReplacesOffsets(g *group) bool {
	for t, p := range op.topics.accepted {
		tp := protocol.TopicPartition{Topic: t.name, Partition: p.index}
		committed := g.offsets[tp]
		if committed == nil || len(p.metadata) > len(committed.metadata) || g.isPending(tp) {
			return false
		}
	}
	return true
}

// offsetToStore returns what to store for one partition. The record format that holds a client's own retention has no room for
// a leader epoch or a topic ID.
func (op *commitOp) offsetToStore(t *topicEntry, p *partitionEntry, now int64) offset {
	if op.retentionMs != -1 {
		return offset{offset: p.offset, leaderEpoch: -1, metadata: p.metadata, commitMs: now, expireMs: now + op.retentionMs}
	}
	return offset{
		offset: p.offset, leaderEpoch: p.leaderEpoch, metadata: p.metadata, commitMs: now, expireMs: noExpiry, topicID: t.id,
		mirrored: op.mirrored,
	}
}

// validateGroup returns the group if the sender may commit to it. A sender that is no member creates it, as what Kafka calls a
// simple group.
func (op *commitOp) validateGroup(s *shard) (*group, error) {
	g := s.groups[op.group]
	switch {
	case g == nil && op.generation < 0:
		if err := s.checkCanCreateGroup(op.group); err != nil {
			return nil, err
		}
		return s.addClassicGroup(op.group), nil
	case g == nil && op.knowsMemberEpochs():
		return nil, kerr.GroupIDNotFound
	case g == nil:
		return nil, kerr.IllegalGeneration
	}
	return g, g.membership.validateOffsetCommit(op)
}

// knowsMemberEpochs reports whether the request's version has the consumer protocol's error codes.
func (op *commitOp) knowsMemberEpochs() bool {
	if op.producer != nil {
		return op.version >= 6
	}
	return op.version >= 9
}

// anonymous reports whether the request names no member, like that of a transactional producer from before KIP-447.
func (op *commitOp) anonymous() bool {
	return op.generation < 0 && op.memberID == "" && op.instanceID == nil
}
