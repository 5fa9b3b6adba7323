package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// mirroredTag is a private tagged field of an offset's record, with no content. It marks an offset that a mirror copied, and so may
// replace. Kafka's tools pass over it.
const mirroredTag = 10_220

// MirroredOffset is an offset that a group has committed on a mirror's source.
type MirroredOffset struct {
	TopicID     [16]byte // It is the ID of the copy.
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
}

// LedPartitions returns the partitions of __consumer_offsets that this broker leads.
func (c *Coordinator) LedPartitions() []int32 { return c.runtime.LedPartitions() }

// PartitionOf returns the partition of __consumer_offsets that a group belongs to. That topic must exist.
func (c *Coordinator) PartitionOf(group string) int32 { return c.runtime.Partition(group) }

// StoreMirrored commits the offsets that a mirror has copied. It leaves alone a group that has members here, and each offset that
// a client has committed here, so that a group which has moved is never taken back. InUse reports that it did either.
func (c *Coordinator) StoreMirrored(ctx context.Context, groupID string, copied []MirroredOffset) (inUse bool, err error) {
	err = c.do(ctx, groupID, func(s *shard) error {
		g := s.groups[groupID]
		if g != nil && !g.membership.empty() {
			inUse = true
			return nil
		}

		op := commitOp{group: groupID, generation: -1, image: s.image, retentionMs: -1, mirrored: true}
		for _, o := range copied {
			topic := s.image.TopicByID(o.TopicID)
			if !topic.Mirrored() || topic.Mirror.State != image.Mirroring {
				continue
			}
			tp := protocol.TopicPartition{Topic: topic.Name, Partition: o.Partition}
			if g != nil && g.committedHere(tp) {
				inUse = true
			} else if g == nil || !g.hasMirrored(tp, o) {
				op.addMirrored(topic, o)
			}
		}
		return op.applyMirrored(s)
	})
	return inUse, err
}

// ListMirrored returns the copied offsets of the given topics, by group, for the groups that this broker coordinates.
func (c *Coordinator) ListMirrored(ctx context.Context, topics map[string]*image.Topic) (map[string][]MirroredOffset, error) {
	byGroup := map[string][]MirroredOffset{}
	for _, partition := range c.runtime.LedPartitions() {
		err := c.runtime.Do(ctx, partition, func(s *shard) error {
			for _, g := range s.groups {
				for tp, stored := range g.offsets {
					if t := topics[tp.Topic]; stored.mirrored && t.Partition(tp.Partition) != nil && t.ID == stored.topicID {
						copied := MirroredOffset{t.ID, tp.Partition, stored.offset, stored.leaderEpoch, stored.metadata}
						byGroup[g.id] = append(byGroup[g.id], copied)
					}
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return byGroup, nil
}

// RaiseMirrored replaces copied offsets with higher ones, also after their topic's promotion. It leaves alone what StoreMirrored does.
func (c *Coordinator) RaiseMirrored(ctx context.Context, groupID string, raised []MirroredOffset) error {
	return c.do(ctx, groupID, func(s *shard) error {
		g := s.groups[groupID]
		if g == nil || !g.membership.empty() {
			return nil
		}

		op := commitOp{group: groupID, generation: -1, image: s.image, retentionMs: -1, mirrored: true}
		for _, o := range raised {
			topic := s.image.TopicByID(o.TopicID)
			if topic == nil {
				continue
			}
			tp := protocol.TopicPartition{Topic: topic.Name, Partition: o.Partition}
			if stored := g.offsets[tp]; stored != nil && !g.committedHere(tp) && stored.offset < o.Offset {
				op.addMirrored(topic, o)
			}
		}
		return op.applyMirrored(s)
	})
}

// committedHere reports whether a client of this cluster has committed an offset for the partition, or is about to.
func (g *group) committedHere(tp protocol.TopicPartition) bool {
	stored := g.offsets[tp]
	return stored != nil && !stored.mirrored || g.isPending(tp)
}

// hasMirrored reports whether storing o again would gain nothing. An offset that has not changed is stored again once half its
// retention has passed, since a group that is still on the source must not expire here.
func (g *group) hasMirrored(tp protocol.TopicPartition, o MirroredOffset) bool {
	stored := g.offsets[tp]
	if stored == nil || g.shard.nowMs()-stored.commitMs > g.shard.opts.Config().OffsetsRetention.Milliseconds()/2 {
		return false
	}
	return stored.offset == o.Offset && stored.leaderEpoch == o.LeaderEpoch && stored.metadata == o.Metadata && stored.topicID == o.TopicID
}

func (op *commitOp) addMirrored(topic *image.Topic, o MirroredOffset) {
	if len(op.topics) == 0 || op.topics[len(op.topics)-1].id != topic.ID {
		op.topics = append(op.topics, topicEntry{name: topic.Name, id: topic.ID})
	}
	last := &op.topics[len(op.topics)-1]
	entry := partitionEntry{index: o.Partition, offset: o.Offset, leaderEpoch: o.LeaderEpoch, metadata: o.Metadata}
	last.partitions = append(last.partitions, entry)
}

// applyMirrored is apply for a caller that has no response in which to refuse single partitions.
func (op *commitOp) applyMirrored(s *shard) error {
	if len(op.topics) == 0 {
		return nil
	}
	if err := op.apply(s); err != nil {
		return err
	}
	for _, topic := range op.topics {
		for _, entry := range topic.partitions {
			if entry.code != 0 {
				return kerr.ErrorForCode(entry.code)
			}
		}
	}
	return nil
}
