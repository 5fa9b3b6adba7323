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

	"github.com/klamm-mq/klamm/internal/admin/offsets"
)

// kgo replaces a position that is outside the log without telling its caller. So the consumer finds its first offsets itself,
// and keeps track of the offset that each partition should yield next.

// topicCheckInterval is the time between two looks at a consumer's topics, and the longest that one may take.
const topicCheckInterval = 2 * time.Second

// findStartPositions decides where each partition is first read, and for --exit where it ends.
func (c *consumer) findStartPositions(ctx context.Context) (err error) {
	// A consumer that waits for records anyway reads the other partitions while one has no leader.
	topics := c.knownTopics
	if !c.exit {
		topics = filterPartitions(topics, func(p kadm.PartitionDetail) bool { return p.Leader >= 0 })
	}
	c.firstCommits, err = c.committedOffsets(ctx)
	if err != nil {
		return err
	}
	c.startPositions, err = c.resolveStart(ctx, topics)
	if err != nil {
		return err
	}

	c.nextOffsets = map[partitionID]int64{}
	c.unread = map[partitionID]offsetRange{}
	for id, p := range c.startPositions {
		if c.exit && p.Offset < p.VisibleEnd {
			c.unread[id] = offsetRange{p.Offset, p.VisibleEnd}
		}
		if c.group == "" {
			c.nextOffsets[id] = p.Offset
		}
	}

	c.leaderless = map[partitionID]bool{}
	withCommit := 0
	c.knownTopics.EachPartition(func(p kadm.PartitionDetail) {
		id := partitionID{p.Topic, p.Partition}
		if _, resolved := c.startPositions[id]; !resolved {
			c.leaderless[id] = true
		}
		if c.firstCommit(id) >= 0 {
			withCommit++
		}
	})

	if c.hasFrom && withCommit > 0 {
		c.remark("klamm: group %q has offsets in %s, which win over --from; klamm group reset moves them",
			c.group, plural(withCommit, "partition"))
	}
	if len(c.leaderless) > 0 {
		c.remark("klamm: no leader for %s, such as %s; the position in each is found once it has one",
			plural(len(c.leaderless), "partition"), sortedIDs(c.leaderless)[0])
	}
	c.remarkOnPositions(c.startPositions)
	return nil
}

// resolveStart finds where to start in each partition. A group's committed offset wins over --from, as it wins over auto.offset.reset
// in other clients.
func (c *consumer) resolveStart(ctx context.Context, topics kadm.TopicDetails) (map[partitionID]offsets.Resolved, error) {
	positions, err := c.resolvePosition(ctx, topics, c.fromPosition, !c.uncommitted)
	for id, p := range positions {
		if commit := c.firstCommit(id); commit >= 0 {
			p.MoveTo(commit, fmt.Sprintf("the group's offset %d", commit))
			positions[id] = p
		}
	}
	return positions, err
}

// firstCommit returns the group's offset as it was when the command began, or a negative one if it had none.
func (c *consumer) firstCommit(id partitionID) int64 {
	if commit, ok := c.firstCommits.Lookup(id.topic, id.partition); ok {
		return commit.At
	}
	return -1
}

// filterPartitions returns a copy of the topics with only the partitions to keep.
func filterPartitions(topics kadm.TopicDetails, keep func(kadm.PartitionDetail) bool) kadm.TopicDetails {
	kept := kadm.TopicDetails{}
	for name, t := range topics {
		t.Partitions = maps.Clone(t.Partitions)
		maps.DeleteFunc(t.Partitions, func(_ int32, p kadm.PartitionDetail) bool { return !keep(p) })
		kept[name] = t
	}
	return kept
}

// startElected starts on the partitions that have got a leader since the command began. If the brokers do not answer, the next check
// asks again.
func (c *consumer) startElected(ctx context.Context, topics kadm.TopicDetails) error {
	elected := filterPartitions(topics, func(p kadm.PartitionDetail) bool {
		return p.Leader >= 0 && c.leaderless[partitionID{p.Topic, p.Partition}]
	})
	positions, _ := c.resolveStart(ctx, elected)
	if len(positions) == 0 {
		return nil
	}
	if c.group != "" {
		return c.rejoinAt(ctx, positions)
	}

	for id, p := range positions {
		delete(c.leaderless, id)
		c.nextOffsets[id] = p.Offset
		c.reader.AddConsumePartitions(partitionOffsets{id.topic: {id.partition: kgo.NewOffset().At(p.Offset)}})
	}
	c.remarkOnPositions(positions)
	return nil
}

// rejoinAt joins the group anew with more start positions, since kgo takes a member's offsets only as partitions are assigned to it.
// It first commits what was printed, so that nothing is printed twice.
func (c *consumer) rejoinAt(ctx context.Context, positions map[partitionID]offsets.Resolved) error {
	if err := c.commit(ctx); err != nil {
		if isTransientGroupError(err) {
			return nil
		}
		return err
	}

	c.reader.Close()
	for id, p := range positions {
		delete(c.leaderless, id)
		c.startPositions[id] = p
	}
	c.remarkOnPositions(positions)
	return c.openReader()
}

// adjustAssignedOffsets is kgo's callback for the partitions that the group assigns to this member. It gets the committed
// offsets, and replaces those that are missing or outside the log by the start positions that the user was told of.
func (c *consumer) adjustAssignedOffsets(_ context.Context, assigned partitionOffsets) (partitionOffsets, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for topic, partitions := range assigned {
		for partition, offset := range partitions {
			id := partitionID{topic, partition}
			commit := offset.EpochOffset().Offset
			// A partition that was added since the command began has no start position, because all its records are new.
			start, resolved := c.startPositions[id]
			// A commit that has changed since then is another member's progress, and stands.
			outsideLog := commit == c.firstCommit(id) && commit != start.Offset
			if resolved && (commit < 0 || outsideLog) {
				partitions[partition] = kgo.NewOffset().At(start.Offset)
			}
			c.nextOffsets[id] = partitions[partition].EpochOffset().Offset
		}
	}
	return assigned, nil
}

// partitionOffsets is how kgo takes offsets: by topic, and then by partition.
type partitionOffsets = map[string]map[int32]kgo.Offset

// noteFetched advances nextOffsets, and remarks if kgo has passed over deleted records to get these. A gap above the log's start is
// no loss: compaction and aborted transactions leave such gaps.
func (c *consumer) noteFetched(p kgo.FetchTopicPartition) {
	if len(p.Records) == 0 {
		return
	}
	id := partitionID{p.Topic, p.Partition}
	c.mu.Lock()
	expected, known := c.nextOffsets[id]
	c.mu.Unlock()
	if known {
		c.remarkOnDeleted(id, expected, min(p.LogStartOffset, p.Records[0].Offset))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextOffsets[id] = p.Records[len(p.Records)-1].Offset + 1
}

// remarkOnDeleted says, once, that the log's start has overtaken the offset that was expected next. It takes c.mu.
func (c *consumer) remarkOnDeleted(id partitionID, expected, start int64) {
	c.mu.Lock()
	expected = max(expected, c.nextOffsets[id])
	overtaken := 0 <= expected && expected < start
	if overtaken {
		c.nextOffsets[id] = start
	}
	c.mu.Unlock()
	if overtaken {
		c.remark("klamm: %s: offsets %d to %d were deleted before they were read; going on at the start of the log", id, expected, start-1)
	}
}

// checkTopics fails if a topic has been deleted, and starts on partitions that have been added or have got a leader. If the
// brokers do not answer, the next check asks again.
func (c *consumer) checkTopics(ctx context.Context, idle bool) error {
	defer func() { c.topicsCheckedAt = time.Now() }()
	ctx, cancel := context.WithTimeout(ctx, topicCheckInterval)
	defer cancel()
	topics, _ := c.describeTopics(ctx, c.knownTopics.Names()...)
	for name, t := range topics {
		switch {
		case errors.Is(t.Err, kerr.UnknownTopicOrPartition):
			return c.abandonTopic(name, "deleted")
		case t.Err != nil:
			// The next check asks again.
		case t.ID != c.knownTopics[name].ID:
			return c.abandonTopic(name, "deleted and created again")
		case c.group == "" && !c.exit && len(c.partitions) == 0:
			// In a group, the next rebalance assigns new partitions.
			c.addPartitions(t)
		}
	}

	// While records arrive, noteFetched sees the gaps. This finds those after which nothing has arrived. A group is left out, since
	// the partition may have passed to another member. Without a group no other goroutine uses nextOffsets.
	if idle && c.group == "" && !c.exit {
		starts, _ := c.listOffsets(ctx, c.knownTopics, offsets.Earliest, false)
		for _, id := range sortedIDs(starts) {
			if expected, known := c.nextOffsets[id]; known {
				c.remarkOnDeleted(id, expected, starts[id])
			}
		}
	}
	return c.startElected(ctx, topics)
}

// addPartitions reads new partitions from their start whatever --from says, since all their records came after the command began.
func (c *consumer) addPartitions(t kadm.TopicDetail) {
	for partition, detail := range t.Partitions {
		if _, known := c.knownTopics[t.Topic].Partitions[partition]; !known {
			c.reader.AddConsumePartitions(partitionOffsets{t.Topic: {partition: kgo.NewOffset().AtStart()}})
		}
		c.knownTopics[t.Topic].Partitions[partition] = detail
	}
}

// abandonTopic returns the error for a deleted topic. It also drops the topic's offsets, which must not be committed for a new topic
// of the same name.
func (c *consumer) abandonTopic(name, how string) error {
	c.reader.PurgeTopicsFromConsuming(name)
	return fmt.Errorf("topic %q was %s while it was being read", name, how)
}

// committedOffsets returns none if there is no group, or if the group does not exist yet.
func (c *consumer) committedOffsets(ctx context.Context) (kadm.OffsetResponses, error) {
	if c.group == "" {
		return nil, nil
	}
	var commits kadm.OffsetResponses
	err := untilCoordinatorFound(ctx, func() (err error) {
		commits, err = c.admin.FetchOffsets(ctx, c.group)
		return err
	})
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return commits, resourceError("group", c.group, err, "")
}
