package schedules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// cancelTimeoutMs bounds the leader's wait for a cancellation to commit.
const cancelTimeoutMs = 10_000

var (
	// ErrNotPending is the error for an ID that no pending record has.
	ErrNotPending = errors.New("no pending record has this ID")
	// ErrDelivering is the error for a record that is past cancelling.
	ErrDelivering = errors.New("the record is already on its way to the target, and can no longer be cancelled")
)

// List returns the first pending records after a position, which may be nil, by due time. A page may hold fewer than limit even if
// there are more. It fails unless every partition answers, since a list with gaps would pass for a whole one.
func List(ctx context.Context, client *kgo.Client, topic string, after *private.TimerPosition, limit int) (private.TimerPage, error) {
	return list(ctx, client, private.ListTimersArgs{Topic: topic, After: after, Limit: min(limit, private.MaxTimers)})
}

// Find returns the pending records with an ID, with their values and headers. There is usually one at most. But one may be on its way
// to the target while another waits, and below format level 2 each partition may have its own.
func Find(ctx context.Context, client *kgo.Client, topic string, id []byte) ([]private.Timer, error) {
	page, err := list(ctx, client, private.ListTimersArgs{Topic: topic, ID: append([]byte{}, id...), Limit: private.MaxTimers})
	return page.Timers, err
}

func list(ctx context.Context, client *kgo.Client, args private.ListTimersArgs) (private.TimerPage, error) {
	return withLeaders(ctx, client, args.Topic, func(all leaders) (private.TimerPage, error) {
		pages, err := askEach(client, all, func(leader *kgo.Broker, partitions []int32) (private.TimerPage, error) {
			req := &private.ListTimers{Args: args}
			req.Args.Partitions = partitions
			return req.Send(ctx, leader)
		})
		if err != nil {
			return private.TimerPage{}, err
		}
		return merge(pages, args.Limit), nil
	})
}

// merge joins the pages of several leaders. It ends where the first leader's page does that has more, since that leader's next
// records may come before those of the others.
func merge(pages []private.TimerPage, limit int) (merged private.TimerPage) {
	for _, page := range pages {
		merged.Timers = append(merged.Timers, page.Timers...)
	}
	slices.SortFunc(merged.Timers, func(a, b private.Timer) int { return a.Compare(b.TimerPosition) })

	for _, page := range pages {
		if page.More && len(page.Timers) > 0 {
			last := page.Timers[len(page.Timers)-1].TimerPosition
			merged.Timers = slices.DeleteFunc(merged.Timers, func(t private.Timer) bool { return t.Compare(last) > 0 })
			merged.More = true
		}
	}
	if len(merged.Timers) > limit {
		merged.Timers, merged.More = merged.Timers[:limit], true
	}
	return merged
}

// FormatPosition writes a position for a flag or a URL.
func FormatPosition(p private.TimerPosition) string {
	return fmt.Sprintf("%d.%d.%d", p.DueMs, p.Partition, p.Offset)
}

// ParsePosition reads what FormatPosition wrote. It returns nil for an empty text.
func ParsePosition(text string) (*private.TimerPosition, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, nil
	}
	var p private.TimerPosition
	_, err := fmt.Sscanf(text, "%d.%d.%d", &p.DueMs, &p.Partition, &p.Offset)
	if err != nil || FormatPosition(p) != text {
		return nil, fmt.Errorf("%.60q is not the position of a record in a list", text)
	}
	return &p, nil
}

// Cancel cancels the pending record with an ID, and returns it as it was just before. Like any cancellation, this one may come too
// late for a record that falls due meanwhile. If another delivery with the ID is on its way, as that of a repeating timer may be, it
// returns that one instead: it will still arrive, which may be long after.
func Cancel(ctx context.Context, client *kgo.Client, topic string, id []byte) (private.Timer, error) {
	found, err := Find(ctx, client, topic, id)
	if err != nil {
		return private.Timer{}, err
	}
	waiting := slices.DeleteFunc(slices.Clone(found), func(t private.Timer) bool { return t.Delivering })
	switch {
	case len(found) == 0:
		return private.Timer{}, ErrNotPending
	case len(waiting) == 0:
		return found[0], ErrDelivering
	}

	for _, timer := range waiting {
		if err := writeCancellation(ctx, client, topic, timer); err != nil {
			return timer, err
		}
	}
	return deliveringOrFirst(found), nil
}

func deliveringOrFirst(timers []private.Timer) private.Timer {
	return timers[max(0, slices.IndexFunc(timers, func(t private.Timer) bool { return t.Delivering }))]
}

// writeCancellation writes to the timer's own partition, which works at every format level. It makes the request itself, because
// kgo's producer chooses the partition by the client's options, and drops the broker's reason for a refusal.
func writeCancellation(ctx context.Context, client *kgo.Client, topic string, timer private.Timer) error {
	var headers []byte
	headers = kbin.AppendVarint(headers, 1)
	headers = kbin.AppendVarintString(headers, "schedule-id")
	headers = kbin.AppendVarintBytes(headers, timer.ID)
	record := batch.Record{Timestamp: time.Now().UnixMilli(), Key: timer.Key, Headers: headers}

	meta := kmsg.NewPtrMetadataRequest()
	meta.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	described, err := meta.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, t := range described.Topics {
		for _, p := range t.Partitions {
			if p.Partition == timer.Partition && p.Leader >= 0 {
				records := batch.Build(batch.NoProducer(), []batch.Record{record})
				data := kmsg.ProduceRequestTopicPartition{Partition: p.Partition, Records: records}
				return produce(ctx, client.Broker(int(p.Leader)), kmsg.ProduceRequestTopic{
					Topic: topic, TopicID: t.TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{data},
				})
			}
		}
	}
	return fmt.Errorf("partition %d has no leader: %w", timer.Partition, kerr.LeaderNotAvailable)
}

// produce does not try again, since a second cancellation could take a record that was written after the first.
func produce(ctx context.Context, leader *kgo.Broker, data kmsg.ProduceRequestTopic) error {
	req := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: cancelTimeoutMs, Topics: []kmsg.ProduceRequestTopic{data}}
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		return err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return errors.New("the broker's reply does not name the partition")
	}
	reply := resp.Topics[0].Partitions[0]
	err = kerr.ErrorForCode(reply.ErrorCode)
	if err != nil && reply.ErrorMessage != nil {
		return fmt.Errorf("%s: %w", *reply.ErrorMessage, err)
	}
	return err
}
