package group

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// Replay implements coord.Machine. Compaction keeps only the newest record of each key, so no record may
// rely on another having come first; groups are put together in Loaded.
func (s *shard) Replay(b batch.Batch, r batch.Record) error {
	key, err := decodeKey(r.Key)
	if key.kind.onlyInKafka() {
		return nil
	}
	if err != nil {
		return err
	}

	g := s.groups[key.group]
	if r.Value == nil {
		if g != nil {
			g.replayTombstone(key)
		}
		return nil
	}

	value, err := decodeValue(key.kind, r.Value)
	if err != nil {
		return fmt.Errorf("record of type %d for group %q: %w", key.kind, key.group, err)
	}
	if g == nil {
		g = s.addGroup(&group{shard: s, id: key.group})
	}

	g.markActive(max(g.activeMs, r.Timestamp))
	switch value := value.(type) {
	case offset:
		value.position = r.Offset
		tp := protocol.TopicPartition{Topic: key.name, Partition: key.partition}
		if b.Transactional() {
			g.setPending(b.ProducerID(), tp, value)
		} else {
			g.setOffset(tp, value)
		}
	case *kmsg.GroupMetadataValue:
		g.membership = restoreClassicGroup(g, value)
	default:
		if g.replayed == nil {
			g.replayed = map[recordKey]any{}
		}
		g.replayed[key] = value
	}
	return nil
}

// replayTombstone undoes the key's earlier record. A group has no tombstone of its own, and goes with its last record.
func (g *group) replayTombstone(key recordKey) {
	switch key.kind {
	case kindOffset:
		g.forgetOffset(protocol.TopicPartition{Topic: key.name, Partition: key.partition})
	case kindClassicGroup:
		g.membership = nil
	default:
		delete(g.replayed, key)
	}
	if g.hasNoRecords() {
		delete(g.shard.groups, g.id)
	}
}

func (g *group) hasNoRecords() bool {
	return g.membership == nil && len(g.replayed) == 0 && len(g.offsets) == 0 && len(g.pending) == 0
}

// Loaded implements coord.Machine. It puts each group together, and starts its timers.
func (s *shard) Loaded() {
	s.image = s.Image()
	for _, g := range s.groups {
		if g.hasNoRecords() { // Its only offsets were those of aborted transactions.
			delete(s.groups, g.id)
			continue
		}
		g.restoreMembership()
		g.replayed = nil
		s.Split()
		g.forgetDeletedTopics(nil)
		g.measure()
	}
	s.scheduleExpiry()
}

// restoreMembership gives the group the protocol that its records belong to. A classic group is a single record, so Replay
// has restored that already.
func (g *group) restoreMembership() {
	classic, isClassic := g.membership.(*classicGroup)
	switch {
	case isClassic:
		g.deleteReplayedRecords()
		classic.resume()
	case g.replayedShareGroup():
		g.membership = restoreShareGroup(g)
	case len(g.replayed) > 0:
		consumer := restoreConsumerGroup(g)
		g.membership = consumer
		consumer.resume()
	default: // The group only stores offsets.
		g.membership = newClassicGroup(g)
	}
}

// deleteReplayedRecords deletes the consumer group records that lie beside a classic one. They are left by a change of
// protocol that took several batches and was cut short. The classic record is deleted last in an upgrade and written first in
// a downgrade, so whenever it exists it is the complete group.
func (g *group) deleteReplayedRecords() {
	for key := range g.replayed {
		g.shard.put(key, nil)
		g.shard.Split()
	}
}
