package group

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/broker/internal/pattern"
)

// regex is a pattern that members subscribe with.
type regex struct {
	members   int
	topics    []string // sorted
	resolved  bool
	checkedAt uint64 // the shard's topicsVersion, plus one, when topics were last matched
}

func (c *consumerGroup) hashTopics() int64 {
	c.hashedAt = c.shard.topicsVersion + 1
	return c.shard.hashTopics(c.topics)
}

// hashTopics sums up all that an assignment depends on: which subscribed topics exist, and their sizes.
func (s *shard) hashTopics(subscribed map[string]int) (sum int64) {
	for name := range subscribed {
		if t := s.image.Topic(name); t != nil {
			hash := sha256.Sum256(binary.BigEndian.AppendUint32(slices.Clone(t.ID[:]), uint32(len(t.Partitions))))
			sum += int64(binary.BigEndian.Uint64(hash[:]))
		}
	}
	return sum
}

func (c *consumerGroup) raiseEpoch() {
	c.groupEpoch = groupEpoch{c.epoch + 1, c.hashTopics()}
	c.put(kindGroupEpoch, "", c.groupEpoch)
}

// raiseEpochIf raises the epoch if the members changed in a way that matters, or the topics did.
func (c *consumerGroup) raiseEpochIf(changed bool) {
	if changed || c.hashedAt != c.shard.topicsVersion+1 && c.hashTopics() != c.metadataHash {
		c.raiseEpoch()
	}
}

// assignorName returns the assignor that most members ask for.
func (c *consumerGroup) assignorName() string {
	if name := mostVoted(c.assignorVotes); name != "" {
		return name
	}
	return c.shard.opts.Config().GroupConsumerAssignors[0]
}

// subscribed returns the names of the member's topics. It may repeat some.
func (c *consumerGroup) subscribed(m *consumerMember) []string {
	if m.regex == "" {
		return m.topics
	}
	matches := slices.DeleteFunc(slices.Clone(c.regexes[m.regex].topics), func(name string) bool { return m.hidden[name] })
	return append(matches, m.topics...)
}

// screen finds the matches that the member may not see, and reports whether its target may be wrong for that. A
// target computed since its last heartbeat can hold such a topic, but only this heartbeat could hand it over.
func (c *consumerGroup) screen(m *consumerMember, visible func(topic string) bool) (changed bool) {
	var hidden map[string]bool
	if m.regex != "" && visible != nil {
		hidden, changed = map[string]bool{}, m.restored
		for _, name := range c.regexes[m.regex].topics {
			if !visible(name) {
				hidden[name] = true
			}
		}
	}
	changed = changed || !maps.Equal(hidden, m.hidden)
	m.hidden, m.restored = hidden, false
	return changed
}

// assign brings the target up to the group's epoch, unless the last one was computed too recently.
func (c *consumerGroup) assign() {
	if c.target.epoch >= c.epoch {
		return
	}
	now := c.shard.nowMs()
	if age := now - c.target.computedMs; age >= 0 && age < c.config().ConsumerAssignmentInterval.Milliseconds() {
		return
	}
	members := c.inOrder()
	previous := make([][]assignor.Partition, len(members))
	for i, m := range members {
		previous[i] = m.target
	}
	assign := assignor.Uniform
	if c.assignorName() == "range" {
		assign = assignor.Range
	}
	// A large target may be cut between members. Its epoch comes last, so one cut short is computed again.
	for i, next := range assign(c.assignable(members), previous) {
		if m := members[i]; !slices.Equal(m.target, next) {
			m.target = next
			c.shard.Split()
			c.put(kindTarget, m.id, m.target)
		}
	}
	c.target = targetEpoch{c.epoch, now}
	c.put(kindTargetEpoch, "", c.target)
	c.shard.Split()
	c.info().Int32("epoch", c.epoch).Int("members", len(members)).Msg("group reassigned")
}

func (c *consumerGroup) assignable(members []*consumerMember) []assignor.Topic {
	subscribers := map[string][]int{}
	for i, m := range members {
		for _, name := range c.subscribed(m) {
			subscribers[name] = append(subscribers[name], i)
		}
	}
	return c.shard.assignable(subscribers)
}

// assignable returns those of the subscribed topics that exist.
func (s *shard) assignable(subscribers map[string][]int) (topics []assignor.Topic) {
	for _, name := range slices.Sorted(maps.Keys(subscribers)) {
		if t := s.image.Topic(name); t != nil {
			topics = append(topics, assignor.Topic{ID: t.ID, Partitions: int32(len(t.Partitions)), Subscribers: slices.Compact(subscribers[name])})
		}
	}
	return topics
}

func (c *consumerGroup) setMatches(r *regex, topics []string) {
	for _, name := range r.topics {
		tally(c.topics, name, -1)
	}
	r.topics, r.resolved = topics, true
	for _, name := range r.topics {
		tally(c.topics, name, 1)
	}
}

func (c *consumerGroup) dropIdleRegex(text string) {
	if r := c.regexes[text]; r != nil && r.members == 0 {
		c.setMatches(r, nil)
		delete(c.regexes, text)
		c.put(kindResolvedRegex, text, nil)
	}
}

// resolveRegexes matches the patterns that are new, or were last matched against other topics.
func (c *consumerGroup) resolveRegexes() {
	checked, changed := false, false
	for text, r := range c.regexes {
		if r.checkedAt == c.shard.topicsVersion+1 {
			continue
		}
		checked, r.checkedAt = true, c.shard.topicsVersion+1
		topics := c.match(text)
		same := slices.Equal(topics, r.topics)
		if same && r.resolved {
			continue
		}
		changed = changed || !same
		c.setMatches(r, topics)
		c.shard.Split()
		c.put(kindResolvedRegex, text, resolvedRegex{topics, int64(c.shard.image.Index()), c.shard.nowMs()})
		if c.shard.Seal() != nil { // too many matches to store: a new coordinator finds them again
			c.put(kindResolvedRegex, text, nil)
		}
	}
	if checked {
		c.hashedAt = 0
		c.raiseEpochIf(changed)
	}
}

// match returns the topics whose whole name matches.
func (c *consumerGroup) match(text string) (topics []string) {
	p, err := pattern.Compile(text)
	if err != nil {
		return nil // it was checked when its member subscribed
	}
	for t := range c.shard.image.Topics() {
		if p.Matches(t.Name) {
			topics = append(topics, t.Name)
		}
	}
	slices.Sort(topics)
	return topics
}
