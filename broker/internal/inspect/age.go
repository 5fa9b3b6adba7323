package inspect

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// MaxAges is how many partitions one call of AddAges reads from, since each takes a fetch.
	MaxAges = 1000
	// Transaction markers may stand before the oldest unread record. ageFetches fetches of ageFetchBytes try to get past them.
	ageFetchBytes = 4 << 10
	ageFetches    = 4
)

// ReadableAfter returns how long after its timestamp a record of a topic can first be read. No consumer is to blame for that time,
// so it is not part of a lag's age.
type ReadableAfter func(*image.Topic) time.Duration

// AddAges fills in the ages of lags. If very many partitions are behind, only those that are most so get one.
func (v *View) AddAges(ctx context.Context, lags []Lag, readableAfter ReadableAfter) {
	var behind []*Lag
	for i := range lags {
		lag := &lags[i]
		lag.HasAge = lag.Records == 0
		if lag.Records > 0 {
			behind = append(behind, lag)
		}
	}

	slices.SortStableFunc(behind, func(a, b *Lag) int { return cmp.Compare(b.Records, a.Records) })
	for _, lag := range behind[:min(len(behind), MaxAges)] {
		lag.Age, lag.HasAge = v.oldestUnreadAge(ctx, lag, readableAfter)
	}
}

// oldestUnreadAge gives 0 if only markers are unread. The age is not known if the record cannot be read or has no timestamp.
func (v *View) oldestUnreadAge(ctx context.Context, lag *Lag, readableAfter ReadableAfter) (age time.Duration, known bool) {
	next := lag.firstUnread
	for i := 0; i < ageFetches && next < lag.HighWatermark; i++ {
		batches, err := v.Batches(ctx, lag.TopicPartition, next, ageFetchBytes)
		if err != nil {
			return 0, false
		}

		for _, b := range batches {
			oldestMs, found, err := oldestTimestampFrom(b, next)
			switch {
			case err != nil, found && oldestMs < 0:
				return 0, false
			case found:
				readableSince := time.UnixMilli(oldestMs).Add(readableAfter(v.Topic(lag.Topic)))
				return max(0, time.Since(readableSince)), true
			}
			next = b.LastOffset() + 1
		}
	}
	return 0, next >= lag.HighWatermark
}

// oldestTimestampFrom returns the lowest timestamp among a batch's records from an offset on, if it has any. The batch's header
// would not do: a producer may have filled the batch over a long time, and a group may have committed in its middle.
func oldestTimestampFrom(b batch.Batch, offset int64) (oldestMs int64, found bool, err error) {
	if b.Control() {
		return 0, false, nil
	}

	oldestMs = math.MaxInt64
	err = b.Each(func(r batch.Record) error {
		if r.Offset >= offset {
			oldestMs = min(oldestMs, r.Timestamp)
			found = true
		}
		return nil
	})
	return oldestMs, found, err
}
