package find

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// ErrNoRecord means that a consumer would find no record at an offset.
var ErrNoRecord = errors.New("there is no such record: it has not been written or released yet, it has been deleted, or it is a marker")

// Address names one record.
type Address struct {
	Topic string
	// TopicID may be zero, for whichever topic has the name.
	TopicID   [16]byte
	Partition int32
	Offset    int64
}

// Read returns a record, whatever the state of its transaction, with up to size bytes of each field from the byte start on. It
// waits through a change of leader until ctx ends.
func Read(ctx context.Context, cluster Cluster, at Address, start, size int) (private.Match, error) {
	s := Search{Cluster: cluster, Topic: at.Topic, Args: private.SearchArgs{
		TopicID: at.TopicID, Cursors: []private.Cursor{private.NewCursor(at.Partition, at.Offset, private.LogEnd)},
		Uncommitted: true, MaxMatches: 1, MaxScanBytes: 1, FieldStart: start, FieldBytes: size,
	}}
	for {
		step, err := s.Step(ctx)
		switch {
		case err != nil || len(s.Failures) > 0:
			return private.Match{}, errors.Join(append(s.Failures, err)...)
		case len(step.Matches) > 0 && step.Matches[0].Offset == at.Offset:
			return step.Matches[0], nil
		case s.Done() || s.Args.Cursors[0].From > at.Offset:
			return private.Match{}, ErrNoRecord
		case !retry.Sleep(ctx, nil, step.Pause):
			return private.Match{}, errors.Join(step.Stalled, ctx.Err())
		}
	}
}

// Complete reads the rest of a match whose fields were cut off at their ends. read is Read for that record.
func Complete(m *private.Match, read func(start, size int) (private.Match, error)) error {
	for !m.Whole() {
		// The fields that were cut off are equally long, and no other is longer.
		have := max(len(m.Key.Bytes), len(m.Value.Bytes), len(m.Headers.Bytes))
		more, err := read(have, private.MaxFieldBytes)
		if err != nil {
			return err
		}
		for i, piece := range partsOf(&more) {
			part := partsOf(m)[i]
			if piece.Size != part.Size || more.Timestamp != m.Timestamp {
				return fmt.Errorf("the record at offset %d was replaced while it was being read", m.Offset)
			}
			part.Bytes = append(part.Bytes, piece.Bytes...)
		}
	}
	return nil
}

func partsOf(m *private.Match) [3]*private.Part {
	return [...]*private.Part{&m.Key, &m.Value, &m.Headers}
}

// Record returns a match as kgo would. If its headers were cut off, it has those that came before the cut.
func Record(topic string, m *private.Match) *kgo.Record {
	r := &kgo.Record{
		Topic: topic, Partition: m.Partition, Offset: m.Offset, Timestamp: time.UnixMilli(m.Timestamp),
		Key: m.Key.Bytes, Value: m.Value.Bytes, LeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1,
	}
	for name, value := range (batch.Record{Headers: m.Headers.Bytes}).EachHeader {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(name), Value: value})
	}
	return r
}
