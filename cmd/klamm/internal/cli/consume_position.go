package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// kgo replaces a position that is outside the log without telling its caller. So the consumer finds its first offsets itself,
// and keeps track of the offsets that are due.

// topicCheck is the time between two looks at a consumer's topics, and the longest that one may take.
const topicCheck = 2 * time.Second

// findStarts settles where each partition is first read, and for --exit where it ends.
func (c *consumer) findStarts(ctx context.Context, from position) (err error) {
	// A consumer that waits for records anyway can leave a partition with no leader to kgo, and read the others meanwhile.
	topics := c.known
	if !c.exit && !from.exact {
		topics = withLeaders(topics)
	}
	c.places, err = c.resolve(ctx, topics, from, !c.uncommitted)
	if err != nil {
		return err
	}
	c.firstCommits, err = c.commits(ctx)
	if err != nil {
		return err
	}
	c.next = map[partitionID]int64{}
	c.unread = map[partitionID]span{}
	committed := 0
	for id, p := range c.places {
		if commit, ok := c.firstCommits.Lookup(id.topic, id.partition); ok && commit.At >= 0 {
			committed++
			p.moveTo(commit.At, fmt.Sprintf("the group's offset %d", commit.At))
			c.places[id] = p
		}
		if c.exit && p.offset < p.visibleEnd {
			c.unread[id] = span{p.offset, p.visibleEnd}
		}
		if c.group == "" {
			c.next[id] = p.offset
		}
	}
	if c.hasFrom && committed > 0 {
		c.remark("klamm: group %q has offsets in %s, which win over --from; klamm group reset moves them", c.group, count(committed, "partition"))
	}
	c.remarkOnPlaces(c.places)
	return nil
}

func withLeaders(topics kadm.TopicDetails) kadm.TopicDetails {
	led := kadm.TopicDetails{}
	for name, t := range topics {
		t.Partitions = maps.Clone(t.Partitions)
		maps.DeleteFunc(t.Partitions, func(_ int32, p kadm.PartitionDetail) bool { return p.Leader < 0 })
		led[name] = t
	}
	return led
}

func (c *consumer) firstOffset(id partitionID, from position) kgo.Offset {
	if p, ok := c.places[id]; ok {
		return kgo.NewOffset().At(p.offset)
	}
	return from.clientOffset()
}

// startAssigned returns kgo's callback for the partitions that the group assigns to this member.
func (c *consumer) startAssigned(from position) func(context.Context, partitionOffsets) (partitionOffsets, error) {
	existing := c.known.TopicsSet()
	return func(_ context.Context, assigned partitionOffsets) (partitionOffsets, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for topic, partitions := range assigned {
			for partition, offset := range partitions {
				id, commit := partitionID{topic, partition}, offset.EpochOffset().Offset
				first, _ := c.firstCommits.Lookup(topic, partition)
				p, found := c.places[id]
				switch {
				case !existing.Lookup(topic, partition): // It was added since, so all its records are new.
				case commit < 0, found && commit == first.At && commit != p.offset:
					partitions[partition] = c.firstOffset(id, from)
				}
				c.next[id] = partitions[partition].EpochOffset().Offset
			}
		}
		return assigned, nil
	}
}

type partitionOffsets = map[string]map[int32]kgo.Offset

// noteFetched remarks if kgo has passed over deleted records to get these.
func (c *consumer) noteFetched(p kgo.FetchTopicPartition) {
	if len(p.Records) == 0 {
		return
	}
	id := partitionID{p.Topic, p.Partition}
	c.mu.Lock()
	due, known := c.next[id]
	c.mu.Unlock()
	if known {
		c.remarkOnDeleted(id, due, min(p.LogStartOffset, p.Records[0].Offset))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next[id] = p.Records[len(p.Records)-1].Offset + 1
}

// remarkOnDeleted says, once, that the log's start has overtaken the offset that was due. A negative one is not known yet.
func (c *consumer) remarkOnDeleted(id partitionID, due, start int64) {
	c.mu.Lock()
	due = max(due, c.next[id])
	overtaken := 0 <= due && due < start
	if overtaken {
		c.next[id] = start
	}
	c.mu.Unlock()
	if overtaken {
		c.remark("klamm: %s: offsets %d to %d were deleted before they were read; going on at the start of the log", id, due, start-1)
	}
}

// checkTopics fails if a topic has been deleted, and starts on partitions that have been added. If the brokers do not answer,
// the next check asks again.
func (c *consumer) checkTopics(ctx context.Context, idle bool) error {
	defer func() { c.topicsChecked = time.Now() }()
	ctx, cancel := context.WithTimeout(ctx, topicCheck)
	defer cancel()
	topics, _ := c.topics(ctx, c.known.Names()...)
	for name, t := range topics {
		switch {
		case errors.Is(t.Err, kerr.UnknownTopicOrPartition):
			return c.topicGone(name, "deleted")
		case t.Err != nil:
		case t.ID != c.known[name].ID:
			return c.topicGone(name, "deleted and created again")
		case c.group == "" && !c.exit && len(c.partitions) == 0:
			c.addPartitions(t)
		}
	}
	// While records arrive, noteFetched sees the gaps. In a group, a partition may have passed to another member.
	if idle && c.group == "" && !c.exit {
		starts, _ := c.listOffsets(ctx, c.known, earliest, false)
		for _, id := range sortedIDs(starts) {
			if due, known := c.next[id]; known {
				c.remarkOnDeleted(id, due, starts[id])
			}
		}
	}
	return nil
}

// addPartitions reads new partitions from their start whatever --from says, since all their records came after the command began.
func (c *consumer) addPartitions(t kadm.TopicDetail) {
	for partition, detail := range t.Partitions {
		if _, known := c.known[t.Topic].Partitions[partition]; !known {
			c.reader.AddConsumePartitions(partitionOffsets{t.Topic: {partition: kgo.NewOffset().AtStart()}})
		}
		c.known[t.Topic].Partitions[partition] = detail
	}
}

// topicGone also drops the topic's offsets, which must not be committed for a new topic of its name.
func (c *consumer) topicGone(name, how string) error {
	c.reader.PurgeTopicsFromConsuming(name)
	return fmt.Errorf("topic %q was %s while it was being read", name, how)
}

func (c *consumer) commits(ctx context.Context) (kadm.OffsetResponses, error) {
	if c.group == "" {
		return nil, nil
	}
	commits, err := c.admin.FetchOffsets(ctx, c.group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return commits, failure("group", c.group, err, "")
}
