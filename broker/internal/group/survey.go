package group

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/protocol"
)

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

// Survey shows visit every group on this broker, without copying them all. visit runs in a shard's turn, so it must be
// quick and call no coordinator, and it may not keep Positions. What it sees may not be committed yet.
func (c *Coordinator) Survey(ctx context.Context, visit func(Progress)) error {
	var positions []Position
	return c.eachShard(ctx, func(s *shard) {
		for _, g := range s.groups {
			listed := g.listed()
			positions = g.appendPositions(positions[:0])
			visit(Progress{ID: g.id, Type: listed.GroupType, State: listed.GroupState, Positions: positions, Bytes: g.bytes})
		}
	})
}

func (c *Coordinator) eachShard(ctx context.Context, visit func(*shard)) error {
	for _, partition := range c.runtime.Led() {
		err := c.runtime.Peek(ctx, partition, func(s *shard) error {
			visit(s)
			return nil
		})
		if err != nil && !errors.Is(err, kerr.NotCoordinator) {
			return err
		}
	}
	return nil
}

func (g *group) appendPositions(positions []Position) []Position {
	for tp, o := range g.offsets {
		positions = append(positions, Position{tp, o.offset})
	}
	addUncommitted := func(tp protocol.TopicPartition, offset int64) {
		if g.offsets[tp] == nil {
			positions = append(positions, Position{tp, offset})
		}
	}
	addByID := func(p assignor.Partition, offset int64) {
		if t := g.shard.image.TopicByID(p.Topic); t != nil {
			addUncommitted(protocol.TopicPartition{Topic: t.Name, Partition: p.Index}, offset)
		}
	}
	switch {
	case g.share != nil:
		for p, state := range g.share.states {
			addByID(p, state.Start+state.Finished())
		}
	case g.consumer != nil:
		for p := range g.consumer.owners {
			addByID(p, -1)
		}
	case g.classic.protocolType == consumerProtocolType:
		for _, m := range g.classic.members {
			var assignment kmsg.ConsumerMemberAssignment
			if assignment.ReadFrom(m.assignment) != nil {
				continue
			}
			for _, t := range assignment.Topics {
				for _, index := range t.Partitions {
					addUncommitted(protocol.TopicPartition{Topic: t.Topic, Partition: index}, -1)
				}
			}
		}
	}
	return positions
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
