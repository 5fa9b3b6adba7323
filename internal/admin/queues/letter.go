package queues

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
)

// Origin is where the record of a dead letter lay.
type Origin struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

func (o Origin) String() string {
	return fmt.Sprintf("offset %d of %s-%d", o.Offset, o.Topic, o.Partition)
}

// parseLetter reports false for a record that is not one of the group's dead letters.
func parseLetter(r *kgo.Record, group string) (_ Origin, ok bool) {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	partition, partitionErr := strconv.ParseUint(headers[protocol.DeadLetterPartition], 10, 31)
	offset, offsetErr := strconv.ParseUint(headers[protocol.DeadLetterOffset], 10, 63)
	origin := Origin{headers[protocol.DeadLetterTopic], int32(partition), int64(offset)}
	return origin, headers[protocol.DeadLetterGroup] == group && errors.Join(partitionErr, offsetErr) == nil
}

// isFromBroker reports whether a record has one of the producer IDs that no client can use (package storage/producer).
func isFromBroker(r *kgo.Record) bool { return r.ProducerID>>56 == 0x73 }

// isBare reports whether a letter has no copy of its record.
func isBare(letter *kgo.Record) bool {
	return letter.Key == nil && letter.Value == nil && copyOf(letter, "").Headers == nil
}

// copyOf returns a record for a topic, with the key, the value and the own headers of a letter or of its original.
func copyOf(r *kgo.Record, topic string) *kgo.Record {
	copied := &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		if !strings.HasPrefix(h.Key, protocol.DeadLetterPrefix) {
			copied.Headers = append(copied.Headers, h)
		}
	}
	return copied
}

// reader reads partitions at chosen offsets. It keeps the last fetch, since the originals of neighbouring letters lie close together.
type reader struct {
	client *kgo.Client

	from    Origin
	records []*kgo.Record
	next    int64 // The fetch has covered the offsets from from.Offset up to this.
}

// original returns a letter's record, or nil if that has been deleted.
func (r *reader) original(ctx context.Context, at Origin) (*kgo.Record, error) {
	if at.Topic != r.from.Topic || at.Partition != r.from.Partition || at.Offset < r.from.Offset || at.Offset >= r.next {
		err := r.fetch(ctx, at)
		if errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, errNoPartition) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
	}
	for _, record := range r.records {
		if record.Offset == at.Offset {
			return record, nil
		}
	}
	return nil, nil
}

var errNoPartition = errors.New("there is no such partition")

// fetch reads from an offset on, through changes of the leader.
func (r *reader) fetch(ctx context.Context, at Origin) error {
	backoff := retry.Backoff{Min: minRetryDelay, Max: maxRetryDelay}
	for {
		err := r.tryFetch(ctx, at)
		_, isRefusal := errors.AsType[*kerr.Error](err)
		isFinal := err == nil || errors.Is(err, errNoPartition) || isRefusal && !kerr.IsRetriable(err)
		if isFinal || !backoff.Wait(ctx, nil) {
			return err
		}
	}
}

// tryFetch asks for the metadata each time, since only a fresh answer tells a deleted topic from a leader that has moved.
func (r *reader) tryFetch(ctx context.Context, at Origin) error {
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &at.Topic}}}).RequestWith(ctx, r.client)
	if err != nil {
		return err
	}
	topic, leader := metadata.Topics[0], int32(-1)
	err = kerr.ErrorForCode(topic.ErrorCode)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) {
		return errNoPartition
	}
	if err == nil && int(at.Partition) >= len(topic.Partitions) {
		return errNoPartition
	}
	for _, p := range topic.Partitions {
		if p.Partition == at.Partition {
			leader = p.Leader
		}
	}
	if leader < 0 {
		return cmp.Or[error](err, kerr.LeaderNotAvailable)
	}

	wanted, req := kmsg.NewFetchRequestTopicPartition(), kmsg.NewPtrFetchRequest()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = at.Partition, at.Offset, fetchBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: at.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	resp, err := req.RequestWith(ctx, r.client.Broker(int(leader)))
	if err != nil {
		return err
	}
	if resp.ErrorCode != 0 || len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return cmp.Or[error](kerr.ErrorForCode(resp.ErrorCode), kerr.UnknownServerError)
	}

	opts := kgo.ProcessFetchPartitionOpts{Topic: at.Topic, Partition: at.Partition, Offset: at.Offset}
	fetched, next := kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		return fetched.Err
	}
	if next <= at.Offset {
		return kerr.OffsetNotAvailable // A new leader's high watermark may be behind, which must not pass for a deleted record.
	}
	r.from, r.records, r.next = at, fetched.Records, next
	return nil
}
