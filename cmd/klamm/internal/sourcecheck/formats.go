package sourcecheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// Old formats lie at the start of a log, since a broker only ever moved on to newer ones. So the first batch of each partition
// tells. Kafka sends a batch above the limit only for the first partition in a request, and the others are then asked for again.
const (
	partitionsPerFetch = 16
	bytesPerPartition  = 32 << 10
	magicEnd           = 17 // Every format has its number in the last of so many bytes.
)

// logStart is where a partition that has records begins.
type logStart struct {
	topic     string
	topicID   [16]byte
	partition int32
	offset    int64
}

func (s logStart) String() string { return fmt.Sprintf("%s-%d", s.topic, s.partition) }

func (c *checker) checkFormats(ctx context.Context) {
	byLeader := map[int32][]logStart{}
	c.withTimeout(ctx, func(ctx context.Context) { c.findStarts(ctx, byLeader) })

	for _, leader := range slices.Sorted(maps.Keys(byLeader)) {
		var err error // A broker that has failed once is not waited for again.
		for left := byLeader[leader]; len(left) > 0; {
			asked := left[:min(len(left), partitionsPerFetch)]
			var resp *kmsg.FetchResponse
			if err == nil {
				resp, err = c.fetch(ctx, leader, asked)
			}

			// The partitions to ask for again move up to those that have not been asked for yet.
			again := c.readFormats(asked, resp, err)
			left = left[len(asked)-len(again):]
			copy(left, again)
		}
	}
}

func (c *checker) findStarts(ctx context.Context, byLeader map[int32][]logStart) {
	var names []string
	for _, t := range c.topics {
		names = append(names, t.Topic)
	}
	if len(names) == 0 {
		return
	}
	starts, startsErr := c.admin.ListStartOffsets(ctx, names...)
	ends, endsErr := c.admin.ListEndOffsets(ctx, names...)

	for _, t := range c.topics {
		for _, p := range t.Partitions.Sorted() {
			start, hasStart := starts.Lookup(t.Topic, p.Partition)
			end, hasEnd := ends.Lookup(t.Topic, p.Partition)
			err := cmp.Or(start.Err, end.Err)
			if !hasStart || !hasEnd {
				err = cmp.Or(startsErr, endsErr, errors.New("the source gave no offsets"))
			}
			from := logStart{t.Topic, t.ID, p.Partition, start.Offset}
			if !c.failed(kindFormat, from.String(), err) && start.Offset < end.Offset {
				byLeader[p.Leader] = append(byLeader[p.Leader], from)
			}
		}
	}
}

func (c *checker) fetch(ctx context.Context, leader int32, starts []logStart) (*kmsg.FetchResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	req := kmsg.NewPtrFetchRequest()
	for _, start := range starts {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != start.topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: start.topic, TopicID: start.topicID})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = start.partition, start.offset, bytesPerPartition
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}

	resp, err := req.RequestWith(ctx, c.client.Broker(int(leader)))
	if err != nil {
		return nil, err
	}
	return resp, kerr.ErrorForCode(resp.ErrorCode)
}

// readFormats adds the findings of one fetch, and returns the partitions that must be asked for again. The first never is, since
// no limit applied to it.
func (c *checker) readFormats(asked []logStart, resp *kmsg.FetchResponse, fetchErr error) (again []logStart) {
	for i, start := range asked {
		var records []byte
		err := fetchErr
		if err == nil {
			records, err = recordsOf(resp, start)
		}
		switch {
		case c.failed(kindFormat, start.String(), err):
		case len(records) < magicEnd && i > 0:
			again = append(again, start)
		case len(records) < magicEnd:
			c.add(Unknown, kindFormat, start.String(), "the source sent no batch from offset %d", start.offset)
		case batch.Batch(records).Magic() != batch.Magic:
			c.add(Lost, kindFormat, start.String(), "it begins with records in format v%d, from before Kafka 0.11; delete those, "+
				"or copy the topic with MirrorMaker 2", batch.Batch(records).Magic())
		}
	}
	return again
}

// recordsOf finds a partition in a response, which names topics by ID from version 13 on.
func recordsOf(resp *kmsg.FetchResponse, wanted logStart) ([]byte, error) {
	for _, t := range resp.Topics {
		if t.Topic != wanted.topic && (t.Topic != "" || t.TopicID != wanted.topicID) {
			continue
		}
		for _, p := range t.Partitions {
			if p.Partition == wanted.partition {
				return p.RecordBatches, kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return nil, nil
}
