package group

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
)

func (c *consumerGroup) hashTopics() int64 {
	c.hashedAt = c.shard.topicsVersion + 1
	return c.shard.hashTopics(c.topics)
}

// hashTopics sums up all the metadata that an assignment depends on: which subscribed topics exist, and their sizes. The group
// stores the hash and not the topics, as in KIP-1101. A sum does not depend on the order of the map.
func (s *shard) hashTopics(subscribed map[string]int) (sum int64) {
	for name := range subscribed {
		if t := s.image.Topic(name); t != nil {
			hash := sha256.Sum256(binary.BigEndian.AppendUint32(slices.Clone(t.ID[:]), uint32(len(t.Partitions))))
			sum += int64(binary.BigEndian.Uint64(hash[:]))
		}
	}
	return sum
}

func (c *consumerGroup) bumpGroupEpoch() {
	c.groupEpoch = groupEpoch{c.epoch + 1, c.hashTopics()}
	c.put(kindGroupEpoch, "", c.groupEpoch)
}

// maybeBumpGroupEpoch bumps the group epoch if the members changed in a way that matters, or the subscribed topics did.
func (c *consumerGroup) maybeBumpGroupEpoch(membersChanged bool) {
	topicsMayDiffer := c.hashedAt != c.shard.topicsVersion+1
	if membersChanged || topicsMayDiffer && c.hashTopics() != c.metadataHash {
		c.bumpGroupEpoch()
	}
}

// assignorName returns the assignor that most members ask for, or the broker's first if none asks.
func (c *consumerGroup) assignorName() string {
	if name := mostVoted(c.assignorVotes); name != "" {
		return name
	}
	return c.shard.opts.Config().GroupConsumerAssignors[0]
}

// subscribedTopicNames returns the names of the member's topics. It may repeat some.
func (c *consumerGroup) subscribedTopicNames(member *consumerMember) []string {
	if member.regex == "" {
		return member.topics
	}
	matches := slices.DeleteFunc(slices.Clone(c.regexes[member.regex].topics), func(name string) bool { return member.hiddenTopics[name] })
	return append(matches, member.topics...)
}

// maybeUpdateTarget brings the target assignment up to the group epoch. It does so at most once in
// group.consumer.assignment.interval.ms, so that many members who join together share one run of the assignor.
func (c *consumerGroup) maybeUpdateTarget() {
	if c.target.epoch >= c.epoch {
		return
	}
	now := c.shard.nowMs()
	if age := now - c.target.computedMs; age >= 0 && age < c.config().ConsumerAssignmentInterval.Milliseconds() {
		return
	}

	members := c.sortedMembers()
	previous := make([][]assignor.Partition, len(members))
	for i, m := range members {
		previous[i] = m.target
	}
	assign := assignor.Uniform
	if c.assignorName() == "range" {
		assign = assignor.Range
	}

	// A large target takes several batches. Its epoch is written last, so if a failover cuts it short, it is computed again.
	for i, next := range assign(c.assignorTopics(members), previous) {
		if m := members[i]; !slices.Equal(m.target, next) {
			m.target = next
			c.shard.Split()
			c.put(kindTargetAssignment, m.id, m.target)
		}
	}
	c.target = targetEpoch{epoch: c.epoch, computedMs: now}
	c.put(kindTargetEpoch, "", c.target)
	c.shard.Split()
	c.info().Int32("epoch", c.epoch).Int("members", len(members)).Msg("group reassigned")
}

// assignorTopics returns the assignor's input, which names each member by its index in members.
func (c *consumerGroup) assignorTopics(members []*consumerMember) []assignor.Topic {
	subscribers := map[string][]int{}
	for i, m := range members {
		for _, name := range c.subscribedTopicNames(m) {
			subscribers[name] = append(subscribers[name], i)
		}
	}
	return c.shard.existingTopics(subscribers)
}

// existingTopics returns those of the subscribed topics that exist.
func (s *shard) existingTopics(subscribers map[string][]int) (topics []assignor.Topic) {
	for _, name := range slices.Sorted(maps.Keys(subscribers)) {
		if t := s.image.Topic(name); t != nil {
			// A member appears twice if it names a topic that its pattern matches too.
			members := slices.Compact(subscribers[name])
			topics = append(topics, assignor.Topic{ID: t.ID, Partitions: int32(len(t.Partitions)), Subscribers: members})
		}
	}
	return topics
}
