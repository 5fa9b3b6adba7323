// Package schedules is the client's side of the calls about schedules, which docs/delays.md describes. The CLI and the console share
// it. Each partition's leader knows only its own records, so the package asks them all and joins their answers.
//
// The client must have private.ClientOptions. The package has no state and no locks. It is not a supported API.
package schedules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// A call is tried for a few seconds, which outlasts an orderly change of leader.
	attempts   = 12
	retryPause = 250 * time.Millisecond
)

// leaders holds a topic's partitions by their leaders. Those without one are under -1.
type leaders map[int32][]int32

func findLeaders(ctx context.Context, client *kgo.Client, topic string) (leaders, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}

	found := leaders{}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return nil, err
		}
		for _, p := range t.Partitions {
			found[p.Leader] = append(found[p.Leader], p.Partition)
		}
	}
	return found, nil
}

// askEach calls ask for all the leaders at once. The answers are in the order of the brokers' IDs, and zero where there is an error.
func askEach[T any](client *kgo.Client, all leaders, ask func(leader *kgo.Broker, partitions []int32) (T, error)) ([]T, error) {
	answers, errs := make([]T, len(all)), make([]error, len(all))
	var asking sync.WaitGroup
	for i, id := range slices.Sorted(maps.Keys(all)) {
		if id < 0 {
			errs[i] = fmt.Errorf("partition %d has no leader: %w", slices.Min(all[id]), kerr.LeaderNotAvailable)
			continue
		}
		asking.Go(func() { answers[i], errs[i] = ask(client.Broker(int(id)), all[id]) })
	}
	asking.Wait()
	return answers, cmp.Or(append(errs, nil)...)
}

// withLeaders calls do, and again with new leaders for as long as it fails in a way that a change of leader explains.
func withLeaders[T any](ctx context.Context, client *kgo.Client, topic string, do func(leaders) (T, error)) (result T, err error) {
	for attempt := 1; ; attempt++ {
		all, err := findLeaders(ctx, client, topic)
		if err != nil {
			return result, err
		}
		result, err = do(all)
		// Retention can pass a record that was finished or copied after the leader had found it.
		mayPass := kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err) || errors.Is(err, kerr.OffsetOutOfRange)
		if !mayPass || attempt == attempts || !retry.Sleep(ctx, nil, retryPause) {
			return result, err
		}
	}
}

// Summary is the counts of a whole schedule.
type Summary struct {
	Topic, Target string
	// Partitions has those whose counts are known, in order. Unknown lists the others, which the sums leave out.
	Partitions []private.SchedulePartition
	Unknown    []int32

	Pending, Overdue int
	// FirstDueMs means nothing unless records are pending.
	FirstDueMs int64
	// Obstacle is the reason why records are overdue, or cannot be counted, in the first partition that has one.
	Obstacle string
}

// Describe returns what the leaders of a schedule tell at once. Every partition of a topic that is no schedule is unknown.
func Describe(ctx context.Context, client *kgo.Client, topic string) (Summary, error) {
	all, err := findLeaders(ctx, client, topic)
	if err != nil {
		return Summary{}, err
	}
	// A leader that does not answer leaves its partitions unknown, and a schedule in trouble is the one most worth describing.
	answers, _ := askEach(client, all, func(leader *kgo.Broker, led []int32) ([]private.SchedulePartition, error) {
		partitions, err := (&private.DescribeSchedules{Args: private.DescribeSchedulesArgs{Topic: topic}}).Send(ctx, leader)
		return slices.DeleteFunc(partitions, func(p private.SchedulePartition) bool { return !slices.Contains(led, p.Partition) }), err
	})

	summary := Summary{Topic: topic, Unknown: slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(all))...)))}
	partitions := slices.Concat(answers...)
	slices.SortFunc(partitions, func(a, b private.SchedulePartition) int { return cmp.Compare(a.Partition, b.Partition) })
	for _, p := range partitions {
		summary.add(p)
	}
	return summary, nil
}

func (s *Summary) add(p private.SchedulePartition) {
	s.Target = p.Target
	s.Obstacle = cmp.Or(s.Obstacle, p.Obstacle)
	if p.Loading {
		return
	}
	if p.Pending > 0 && (s.Pending == 0 || p.FirstDueMs < s.FirstDueMs) {
		s.FirstDueMs = p.FirstDueMs
	}
	s.Pending += p.Pending
	s.Overdue += p.Overdue
	s.Partitions = append(s.Partitions, p)
	s.Unknown = slices.DeleteFunc(s.Unknown, func(partition int32) bool { return partition == p.Partition })
}

// Trace returns what has become of records in one partition of a schedule, by their offsets.
func Trace(ctx context.Context, client *kgo.Client, topic string, partition int32, offsets []int64) (map[int64]private.TimerTrace, error) {
	return withLeaders(ctx, client, topic, func(all leaders) (map[int64]private.TimerTrace, error) {
		maps.DeleteFunc(all, func(_ int32, led []int32) bool { return !slices.Contains(led, partition) })
		answers, err := askEach(client, all, func(leader *kgo.Broker, _ []int32) (map[int64]private.TimerTrace, error) {
			req := private.TraceTimers{Args: private.TraceTimersArgs{Topic: topic, Partition: partition, Offsets: offsets}}
			return req.Send(ctx, leader)
		})
		if len(answers) == 0 {
			return nil, fmt.Errorf("topic %s has no partition %d", topic, partition)
		}
		return answers[0], err
	})
}
