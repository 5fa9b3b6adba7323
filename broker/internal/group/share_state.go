package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol"
)

// unknownStart leaves the start to share.auto.offset.reset, which the partition's leader applies.
const unknownStart = -1

// shareState is how far a share group has got on one partition. It has one writer at a time: the leader
// that opened it last.
type shareState struct {
	sharestate.Snapshot
	leaderEpoch int32 // The epoch of that leader. An earlier leader cannot open the state again.
	stateEpoch  int32 // It changes with every opening and reset, and so fences earlier writers.
	sequence    int64 // The number of the newest write in this stateEpoch.
}

// ShareKey names the state of one share group on one partition.
type ShareKey struct {
	Group     string
	TopicID   [16]byte
	Partition int32
}

func (k ShareKey) partition() assignor.Partition {
	return assignor.Partition{Topic: k.TopicID, Index: k.Partition}
}

// OpenShareState returns a state to its partition's leader, with the epoch that its writes must name. It stands for Kafka's
// ReadShareGroupState, and fences whoever wrote the state before.
func (c *Coordinator) OpenShareState(
	ctx context.Context, key ShareKey, leaderEpoch int32,
) (snapshot sharestate.Snapshot, stateEpoch int32, err error) {
	err = c.withShareState(ctx, key, func(share *shareGroup, state *shareState) error {
		if leaderEpoch < state.leaderEpoch {
			return kerr.FencedLeaderEpoch
		}
		snapshot, stateEpoch = state.Snapshot, share.newStateEpoch()
		return share.setState(key.partition(), &shareState{Snapshot: snapshot, leaderEpoch: leaderEpoch, stateEpoch: stateEpoch})
	})
	return snapshot, stateEpoch, err
}

// WriteShareState replaces a state. A write that a later one has overtaken changes nothing.
func (c *Coordinator) WriteShareState(
	ctx context.Context, key ShareKey, stateEpoch int32, sequence int64, snapshot sharestate.Snapshot,
) error {
	return c.withShareState(ctx, key, func(share *shareGroup, state *shareState) error {
		if stateEpoch != state.stateEpoch {
			return kerr.FencedStateEpoch
		}
		if sequence <= state.sequence {
			return nil
		}
		return share.setState(key.partition(), &shareState{snapshot, state.leaderEpoch, stateEpoch, sequence})
	})
}

// withShareState runs op on a state that exists. Only the coordinator creates states, so a leader cannot revive a deleted group.
func (c *Coordinator) withShareState(ctx context.Context, key ShareKey, op func(*shareGroup, *shareState) error) error {
	return c.do(ctx, key.Group, func(s *shard) error {
		share, err := s.shareGroup(key.Group)
		if err != nil {
			return err
		}
		state := share.states[key.partition()]
		if state == nil {
			return protocol.Errorf(kerr.GroupIDNotFound, "share group %q has not been assigned this partition", key.Group)
		}
		share.markActive(s.nowMs())
		return op(share, state)
	})
}

// newStateEpoch is taken from the log, so that it also differs from those of a state that was deleted.
func (c *shareGroup) newStateEpoch() int32 { return int32(c.shard.NextOffset()) }

func (c *shareGroup) stateKey(p assignor.Partition) recordKey {
	return recordKey{kindShareState, c.id, string(p.Topic[:]), p.Index}
}

// setState writes a state, and keeps it unless it is too large for a batch.
func (c *shareGroup) setState(p assignor.Partition, state *shareState) error {
	c.shard.put(c.stateKey(p), state)
	err := c.shard.Seal()
	if err == nil {
		c.states[p] = state
		c.maybeRemind(state)
	}
	return err
}

// resetState forgets all deliveries on a partition.
func (c *shareGroup) resetState(partition assignor.Partition, start int64) {
	state := &shareState{Snapshot: sharestate.Snapshot{Start: start}, stateEpoch: c.newStateEpoch()}
	if old := c.states[partition]; old != nil {
		state.leaderEpoch = old.leaderEpoch
		// A dead-letter topic never forgets a producer ID, so the state goes on with the one that it has.
		state.Letters.Batch = old.Letters.Batch
	}
	c.states[partition] = state
	c.shard.put(c.stateKey(partition), state)
	c.shard.Split()
}

// deleteStates deletes the states of the partitions that shouldDelete picks, and reports whether there were any.
func (c *shareGroup) deleteStates(shouldDelete func(assignor.Partition) bool) (deleted bool) {
	for p := range c.states {
		if shouldDelete(p) {
			delete(c.states, p)
			c.shard.put(c.stateKey(p), nil)
			c.shard.Split()
			c.measureLater()
			deleted = true
		}
	}
	return deleted
}
