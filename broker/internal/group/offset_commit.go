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

// commit is an OffsetCommit or a TxnOffsetCommit.
type commit struct {
	group      string
	memberID   string
	instanceID *string
	generation int32
	version    int16
	topics     topicList
	image      *image.Image // the one that topics were resolved in

	retentionMs int64     // -1 for the broker's
	producer    *producer // set in a transaction
}

type producer struct {
	id    int64
	epoch int16
	guard storage.Guard
}

// OffsetCommit stores offsets. Those of one request are stored together or not at all.
func (c *Coordinator) OffsetCommit(ctx context.Context, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	topics := make(topicList, len(req.Topics))
	for i, t := range req.Topics {
		topics[i] = topicEntry{t.Topic, t.TopicID, make([]partitionEntry, len(t.Partitions))}
		for j, p := range t.Partitions {
			topics[i].partitions[j] = partitionEntry{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: orEmpty(p.Metadata)}
		}
	}
	op := commit{
		group: req.Group, memberID: req.MemberID, instanceID: req.InstanceID, generation: req.Generation,
		version: req.Version, image: c.runtime.Image(), retentionMs: req.RetentionTimeMillis,
	}
	var unknown topicList
	if op.topics, unknown = topics.resolve(op.image, req.Version >= 10); len(op.topics) > 0 {
		op.topics.fail(c.do(ctx, req.Group, op.apply))
	}
	topics = unknown.merge(op.topics)
	resp := &kmsg.OffsetCommitResponse{Version: req.Version, Topics: make([]kmsg.OffsetCommitResponseTopic, len(topics))}
	for i, t := range topics {
		partitions := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.partitions))
		for j, p := range t.partitions {
			partitions[j] = kmsg.OffsetCommitResponseTopicPartition{Partition: p.index, ErrorCode: p.code}
		}
		resp.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: t.name, TopicID: t.id, Partitions: partitions}
	}
	return resp
}

func (op *commit) apply(s *shard) error {
	limit := s.opts.Config().OffsetMetadataMaxBytes
	for _, t := range op.topics {
		for i := range t.partitions {
			// Despite the setting's name, Kafka counts UTF-16 units.
			if p := &t.partitions[i]; len(p.metadata) > limit && len(utf16.Encode([]rune(p.metadata))) > limit {
				p.code = kerr.OffsetMetadataTooLarge.Code
			}
		}
	}
	g, err := op.admit(s)
	if err != nil {
		return err
	}
	if err := op.reserveMemory(g); err != nil {
		return err
	}
	now, position := s.nowMs(), s.NextOffset()
	for t, p := range op.topics.accepted {
		s.putOffset(g.id, t.name, p.index, op.offset(t, p, now))
	}
	if op.producer == nil {
		err = s.Seal()
	} else if s.NextOffset() > position {
		err = s.AppendTransactional(op.producer.id, op.producer.epoch, op.producer.guard)
	}
	if err != nil {
		return err
	}
	for t, p := range op.topics.accepted {
		tp, o := protocol.TopicPartition{Topic: t.name, Partition: p.index}, op.offset(t, p, now)
		o.position = position
		position++
		if op.producer == nil {
			g.setOffset(tp, o)
		} else {
			g.setPending(op.producer.id, tp, o)
		}
	}
	if op.image != s.image { // a topic may have been deleted while the request waited
		g.forgetDeletedTopics(nil)
	}
	return nil
}

// reserveMemory makes room for the request's offsets. The error is fatal to a transactional producer, so one that only
// replaces committed offsets is never refused. That at most doubles the group's offsets, until the transaction ends.
func (op *commit) reserveMemory(g *group) error {
	if op.producer == nil {
		return g.reserve(g.offsets.growth(op.topics), kerr.InvalidCommitOffsetSize)
	}
	growth := g.pending[op.producer.id].growth(op.topics)
	if growth > 0 && op.onlyReplacesOffsets(g) {
		g.markActive(g.shard.nowMs())
		g.charge(int64(growth))
		return nil
	}
	return g.reserve(growth, kerr.InvalidCommitOffsetSize)
}

// onlyReplacesOffsets reports whether each partition has a committed offset that is no smaller, and no pending one.
func (op *commit) onlyReplacesOffsets(g *group) bool {
	for t, p := range op.topics.accepted {
		tp := protocol.TopicPartition{Topic: t.name, Partition: p.index}
		committed := g.offsets[tp]
		if committed == nil || len(p.metadata) > len(committed.metadata) || g.isPending(tp) {
			return false
		}
	}
	return true
}

func (op *commit) offset(t *topicEntry, p *partitionEntry, now int64) offset {
	if op.retentionMs != -1 {
		return offset{offset: p.offset, leaderEpoch: -1, metadata: p.metadata, commitMs: now, expireMs: now + op.retentionMs}
	}
	return offset{offset: p.offset, leaderEpoch: p.leaderEpoch, metadata: p.metadata, commitMs: now, expireMs: noExpiry, topicID: t.id}
}

// admit returns the group if the sender may commit to it. A commit from outside any group creates one.
func (op *commit) admit(s *shard) (*group, error) {
	g := s.groups[op.group]
	switch {
	case g == nil && op.generation < 0:
		if err := s.admitGroup(op.group); err != nil {
			return nil, err
		}
		return s.addClassic(op.group), nil
	case g == nil && op.knowsMemberEpochs():
		return nil, kerr.GroupIDNotFound
	case g == nil:
		return nil, kerr.IllegalGeneration
	}
	return g, g.membership.validateOffsetCommit(op)
}

// knowsMemberEpochs reports whether the request's version has the consumer protocol's error codes.
func (op *commit) knowsMemberEpochs() bool {
	if op.producer != nil {
		return op.version >= 6
	}
	return op.version >= 9
}

// anonymous reports whether the request names no member, as older transactional producers' do.
func (op *commit) anonymous() bool {
	return op.generation < 0 && op.memberID == "" && op.instanceID == nil
}
