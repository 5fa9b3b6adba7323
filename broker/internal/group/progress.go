package group

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/protocol"
)

// noPosition is the offset of a partition that is assigned and has no commit.
const noPosition = -1

// Position is how far a group has got on a partition. Offset is -1 if the partition is assigned and has no commit.
type Position struct {
	protocol.TopicPartition
	Offset int64
}

// Progress is one group and its positions, in no order.
type Progress struct {
	ID, Type, State string
	Positions       []Position
	Bytes           int64 // About what the group takes in memory, and so to describe.
}

// EachGroup calls visit for every group on this broker, without copying them all. visit holds up the group's shard, so it must
// be quick and call no coordinator. It may not keep Positions, and what it sees may not be committed yet.
func (c *Coordinator) EachGroup(ctx context.Context, visit func(Progress)) error {
	var positions []Position
	return c.eachShard(ctx, func(s *shard) {
		for _, g := range s.groups {
			listed := g.membership.summary()
			positions = g.appendProgress(positions[:0])
			visit(Progress{ID: g.id, Type: listed.GroupType, State: listed.GroupState, Positions: positions, Bytes: g.bytes})
		}
	})
}

// eachShard passes over a shard that this broker has just lost, and fails on one that is still loading.
func (c *Coordinator) eachShard(ctx context.Context, visit func(*shard)) error {
	for _, partition := range c.runtime.LedPartitions() {
		err := c.runtime.DoWithoutWait(ctx, partition, func(s *shard) error {
			visit(s)
			return nil
		})
		if err != nil && !errors.Is(err, kerr.NotCoordinator) {
			return err
		}
	}
	return nil
}

// appendProgress appends the group's committed offsets, and then the other partitions that it consumes.
func (g *group) appendProgress(positions []Position) []Position {
	for tp, committed := range g.offsets {
		positions = append(positions, Position{tp, committed.offset})
	}
	return g.membership.appendPositions(positions)
}

// appendUncommitted appends a position, unless the partition has a committed offset.
func (g *group) appendUncommitted(positions []Position, tp protocol.TopicPartition, offset int64) []Position {
	if g.offsets[tp] != nil {
		return positions
	}
	return append(positions, Position{tp, offset})
}

// appendUncommittedByID is appendUncommitted for a partition whose topic may have been deleted.
func (g *group) appendUncommittedByID(positions []Position, partition assignor.Partition, offset int64) []Position {
	topic := g.shard.image.TopicByID(partition.Topic)
	if topic == nil {
		return positions
	}
	return g.appendUncommitted(positions, protocol.TopicPartition{Topic: topic.Name, Partition: partition.Index}, offset)
}

// Count returns the groups on this broker, and their part of max.groups. It fails while a shard is loading.
func (c *Coordinator) Count(ctx context.Context) (fairshare.Usage, error) {
	usage := fairshare.Usage{Setting: "max.groups", Refused: c.limits.groupRefusals.Count()}
	err := c.eachShard(ctx, func(s *shard) {
		usage.Used += int64(len(s.groups))
		usage.Limit += int64(s.groupLimit())
	})
	return usage, err
}

// Memory returns what the groups on this broker take.
func (c *Coordinator) Memory() fairshare.Usage {
	return fairshare.Usage{
		Setting: "group.coordinator.max.bytes", Used: c.limits.memory.Used(), Limit: c.opts.Config().GroupCoordinatorMaxBytes,
		Refused: c.limits.memoryRefusals.Count(),
	}
}

// Evicted counts the abandoned groups whose offsets were deleted before their time, to make room.
func (c *Coordinator) Evicted() int64 { return c.limits.evicted.Load() }
