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
		g = s.add(&group{shard: s, id: key.group})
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
		g.classic = restoreClassicGroup(g, value)
	default:
		if g.replayed == nil {
			g.replayed = map[recordKey]any{}
		}
		g.replayed[key] = value
	}
	return nil
}

func (g *group) replayTombstone(key recordKey) {
	switch key.kind {
	case kindOffset:
		g.forgetOffset(protocol.TopicPartition{Topic: key.name, Partition: key.partition})
	case kindClassicGroup:
		g.classic = nil
	default:
		delete(g.replayed, key)
	}
	if g.leftNothing() {
		delete(g.shard.groups, g.id)
	}
}

func (g *group) leftNothing() bool {
	return g.classic == nil && len(g.replayed) == 0 && len(g.offsets) == 0 && len(g.pending) == 0
}

// Loaded implements coord.Machine.
func (s *shard) Loaded() {
	s.image = s.Image()
	for _, g := range s.groups {
		switch {
		case g.leftNothing(): // it had only offsets that were aborted
			delete(s.groups, g.id)
			continue
		case g.classic != nil:
			g.dropReplayed()
			g.classic.resume()
		case g.replayedShareGroup():
			g.share = restoreShareGroup(g)
		case len(g.replayed) > 0:
			g.consumer = restoreConsumerGroup(g)
			g.consumer.resume()
		default:
			g.classic = newClassicGroup(g)
		}
		g.replayed = nil
		s.Split()
		g.forgetDeletedTopics(nil)
		g.measure()
	}
	s.scheduleExpiry()
}

// dropReplayed finishes a change of protocol that was too large for one batch and was cut short. The
// classic record is deleted last on the way up and written first on the way down, so it is the whole one.
func (g *group) dropReplayed() {
	for key := range g.replayed {
		g.shard.put(key, nil)
		g.shard.Split()
	}
}
