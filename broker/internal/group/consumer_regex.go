package group

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/pattern"
)

// regex is a pattern that members subscribe with. In the consumer protocol the coordinator matches it, not the client.
type regex struct {
	members   int      // How many members use it.
	topics    []string // Its matches, sorted.
	resolved  bool     // It has been matched at least once.
	checkedAt uint64   // The shard's topicsVersion plus one, as of the last match. Zero is never.
}

// maxRecentTopics bounds shard.recentTopics. A pattern that has missed more changes is matched against all topics again.
const maxRecentTopics = 256

// noteTopicChange records that a topic has appeared, disappeared or grown.
func (s *shard) noteTopicChange(name string) {
	s.topicsVersion++
	if len(s.recentTopics) == maxRecentTopics {
		s.recentTopics = slices.Delete(s.recentTopics, 0, maxRecentTopics/2)
	}
	s.recentTopics = append(s.recentTopics, name)
}

// resolveRegexes matches the patterns that are new, or were last matched against other topics.
func (c *consumerGroup) resolveRegexes() {
	checked, changed := false, false
	for text, re := range c.regexes {
		if re.checkedAt == c.shard.topicsVersion+1 {
			continue
		}
		topics := c.matchingTopics(text, re)
		checked, re.checkedAt = true, c.shard.topicsVersion+1
		same := slices.Equal(topics, re.topics)
		if same && re.resolved {
			continue
		}
		changed = changed || !same
		c.setMatches(re, topics)
		c.shard.Split()
		c.put(kindResolvedRegex, text, resolvedRegex{topics, int64(c.shard.image.Index()), c.shard.nowMs()})
		if c.shard.Seal() != nil { // There are too many matches to store, so a new coordinator finds them again.
			c.put(kindResolvedRegex, text, nil)
		}
	}

	if checked {
		c.hashedAt = 0 // The subscribed topics may be others now, so they must be hashed again.
		c.maybeBumpGroupEpoch(changed)
	}
}

// matchingTopics returns the topics whose whole name matches. Where it can, it looks only at those that have changed since the
// last match, so that a new topic does not cost every pattern a pass over all the others.
func (c *consumerGroup) matchingTopics(text string, re *regex) (topics []string) {
	p, err := pattern.Compile(text)
	if err != nil {
		return nil // It was checked when its member subscribed.
	}

	recent := c.shard.recentTopics
	if missed := c.shard.topicsVersion + 1 - re.checkedAt; re.checkedAt > 0 && missed <= uint64(len(recent)) {
		topics = slices.Clone(re.topics)
		for _, name := range recent[len(recent)-int(missed):] {
			at, listed := slices.BinarySearch(topics, name)
			matches := c.shard.image.Topic(name) != nil && p.Matches(name)
			if matches && !listed {
				topics = slices.Insert(topics, at, name)
			} else if listed && !matches {
				topics = slices.Delete(topics, at, at+1)
			}
		}
		return topics
	}

	for t := range c.shard.image.Topics() {
		if p.Matches(t.Name) {
			topics = append(topics, t.Name)
		}
	}
	slices.Sort(topics)
	return topics
}

func (c *consumerGroup) setMatches(re *regex, topics []string) {
	for _, name := range re.topics {
		addCount(c.topics, name, -1)
	}
	re.topics, re.resolved = topics, true
	for _, name := range re.topics {
		addCount(c.topics, name, 1)
	}
}

func (c *consumerGroup) dropUnusedRegex(text string) {
	if r := c.regexes[text]; r != nil && r.members == 0 {
		c.setMatches(r, nil)
		delete(c.regexes, text)
		c.put(kindResolvedRegex, text, nil)
	}
}

// hideUnauthorizedTopics notes which matches of its pattern the member may not describe, and reports whether its target must
// be computed again for that. Its user is known only during its own heartbeat. A target that was computed since the last one
// can hold such a topic, but only this heartbeat could hand it over.
func (c *consumerGroup) hideUnauthorizedTopics(member *consumerMember, visible func(topic string) bool) (changed bool) {
	var hidden map[string]bool
	if member.regex != "" && visible != nil {
		hidden, changed = map[string]bool{}, member.restored
		for _, name := range c.regexes[member.regex].topics {
			if !visible(name) {
				hidden[name] = true
			}
		}
	}
	changed = changed || !maps.Equal(hidden, member.hiddenTopics)
	member.hiddenTopics, member.restored = hidden, false
	return changed
}
