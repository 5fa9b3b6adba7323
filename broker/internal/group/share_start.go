package group

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// share.auto.offset.reset is about the records that a topic had before the group turned to it. So it applies to the
// partitions that exist when the group first subscribes, and they get their states then. Any other partition starts at
// its first record: one that is added later, and those of a topic that is created, or created again, under a subscription.

// initNewTopics gives states to the partitions of those topics that no member subscribes to yet. It must be called before a
// member's subscription changes to names. If the group has used a topic before, its stateless partitions were added since.
func (c *shareGroup) initNewTopics(names []string) {
	for _, name := range names {
		topic := c.shard.image.Topic(name)
		switch {
		case topic == nil || c.topics[name] > 0: // These are left to initNewPartitions.
		case c.hasStateOn(topic):
			c.addMissingStates(topic, 0)
		default:
			c.addMissingStates(topic, unknownStart)
		}
	}
}

// initNewPartitions starts at offset 0 each partition that has appeared under a subscription. It must be called before any
// subscription changes or ends, and before each assignment, or the partition would later be taken for an old one.
func (c *shareGroup) initNewPartitions() {
	if c.hashedAt == c.shard.topicsVersion+1 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(c.topics)) {
		if t := c.shard.image.Topic(name); t != nil {
			c.addMissingStates(t, 0)
		}
	}
}

func (c *shareGroup) hasStateOn(t *image.Topic) bool {
	for index := range int32(len(t.Partitions)) {
		if c.states[assignor.Partition{Topic: t.ID, Index: index}] != nil {
			return true
		}
	}
	return false
}

func (c *shareGroup) addMissingStates(t *image.Topic, start int64) {
	for index := range int32(len(t.Partitions)) {
		if p := (assignor.Partition{Topic: t.ID, Index: index}); c.states[p] == nil {
			c.resetState(p, start)
		}
	}
}
