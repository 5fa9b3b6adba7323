package queues

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// leaderTimeout is all that a silent leader adds to Describe.
const leaderTimeout = 3 * time.Second

// Queue is a share group's records by state. The totals are over all its partitions.
type Queue struct {
	Counts
	// DeadLetterTopic is empty if the group has none, or if the caller may not describe it, which TopicHidden then says.
	DeadLetterTopic string `json:"dead_letter_topic,omitzero"`
	TopicHidden     bool   `json:"dead_letter_topic_hidden,omitzero"`
	// Obstacle says why that topic cannot take letters now.
	Obstacle   string      `json:"obstacle,omitzero"`
	Partitions []Partition `json:"partitions"`
}

// Counts has nil for each number that is not known.
type Counts struct {
	Available *int64 `json:"available"`
	Locked    *int64 `json:"locked"`
	Waiting   *int64 `json:"waiting"` // These wait for their back-off to end.
	// Dead counts the records that were rejected or out of deliveries since the last reset. Of those, Unwritten still wait for their
	// letters, and Dropped got none.
	Dead      *int64 `json:"dead"`
	Unwritten int64  `json:"unwritten"`
	Dropped   *int64 `json:"dropped"`
}

// Partition is one partition of a Queue.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Counts
}

// Describe asks a share group's coordinator, and the leaders of its partitions. They answer a moment apart, so the counts of a busy
// group are approximate. The client needs private.ClientOptions.
func Describe(ctx context.Context, client *kgo.Client, group string, coordinator int32) (*Queue, error) {
	request := private.DescribeShareLetters{Args: private.DescribeShareLettersArgs{Group: group}}
	letters, err := request.Send(ctx, client.Broker(int(coordinator)))
	if err != nil {
		return nil, err
	}
	described, err := kadm.NewClient(client).DescribeShareGroupOffsets(ctx, group)
	if err := cmp.Or(err, described[group].Err); err != nil {
		return nil, err
	}
	locks, err := describeLocks(ctx, client, group, letters.Partitions)
	if err != nil {
		return nil, err
	}

	q := &Queue{DeadLetterTopic: letters.Topic, TopicHidden: letters.TopicHidden, Obstacle: letters.Obstacle, Partitions: []Partition{}}
	q.Counts = Counts{Available: new(int64), Locked: new(int64), Waiting: new(int64), Dead: new(int64), Dropped: new(int64)}
	for _, dead := range letters.Partitions {
		counts := Counts{Unwritten: dead.Unwritten}
		if letters.Counted {
			counts.Dead, counts.Dropped = new(dead.Written+dead.Unwritten+dead.Dropped), new(dead.Dropped)
		}
		if held, known := locks[protocol.TopicPartition{Topic: dead.Topic, Partition: dead.Partition}]; known {
			counts.Locked, counts.Waiting = new(held.Locked), new(held.Waiting)
			offset, found := described[group].Offsets[dead.Topic][dead.Partition]
			if found && offset.Err == nil && offset.Lag >= 0 {
				counts.Available = new(max(0, offset.Lag-held.Locked-held.Waiting-dead.Unwritten))
			}
		}
		q.add(counts)
		q.Partitions = append(q.Partitions, Partition{dead.Topic, dead.Partition, counts})
	}
	return q, nil
}

// add makes a total unknown if a part of it is.
func (c *Counts) add(part Counts) {
	sum := func(total, part *int64) *int64 {
		if total == nil || part == nil {
			return nil
		}
		return new(*total + *part)
	}
	*c = Counts{
		Available: sum(c.Available, part.Available), Locked: sum(c.Locked, part.Locked), Waiting: sum(c.Waiting, part.Waiting),
		Dead: sum(c.Dead, part.Dead), Unwritten: c.Unwritten + part.Unwritten, Dropped: sum(c.Dropped, part.Dropped),
	}
}

// describeLocks has an entry for each of the partitions whose leader has answered.
func describeLocks(
	ctx context.Context, client *kgo.Client, group string, partitions []private.PartitionLetters,
) (map[protocol.TopicPartition]private.PartitionLocks, error) {
	var topics []string
	for _, p := range partitions {
		topics = append(topics, p.Topic)
	}
	if len(topics) == 0 {
		return nil, nil
	}
	metadata, err := kadm.NewClient(client).Metadata(ctx, slices.Compact(topics)...)
	if err != nil {
		return nil, err
	}
	led := map[int32][]protocol.TopicPartition{}
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		if p.Leader >= 0 {
			led[p.Leader] = append(led[p.Leader], protocol.TopicPartition{Topic: p.Topic, Partition: p.Partition})
		}
	})

	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		locks  = map[protocol.TopicPartition]private.PartitionLocks{}
	)
	for leader, names := range led {
		asking.Go(func() {
			request := private.DescribeShareLocks{Args: private.DescribeShareLocksArgs{Group: group}}
			answer, err := request.Send(ctx, client.Broker(int(leader)))
			if err != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			for _, name := range names {
				locks[name] = private.PartitionLocks{} // A leader leaves out a partition on which nothing is held.
			}
			for _, held := range answer.Partitions {
				locks[protocol.TopicPartition{Topic: held.Topic, Partition: held.Partition}] = held
			}
		})
	}
	asking.Wait()
	return locks, nil
}
