package inspect

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	// MaxAges is how many partitions one call of AddAges reads from.
	MaxAges = 1000
	// ageBytes is room for the markers that may stand before the next records, and ageFetches how often it is filled.
	ageBytes   = 4 << 10
	ageFetches = 4
)

// AddAges fills in the ages, for the MaxAges partitions that are most behind.
func (v *View) AddAges(ctx context.Context, lags []Lag) {
	var behind []*Lag
	for i := range lags {
		l := &lags[i]
		l.HasAge = l.Records == 0
		if l.Records > 0 {
			behind = append(behind, l)
		}
	}
	slices.SortStableFunc(behind, func(a, b *Lag) int { return cmp.Compare(b.Records, a.Records) })
	for _, l := range behind[:min(len(behind), MaxAges)] {
		l.Age, l.HasAge = v.age(ctx, l)
	}
}

// age is 0 if only markers are unread.
func (v *View) age(ctx context.Context, l *Lag) (age time.Duration, known bool) {
	next := l.next
	for i := 0; i < ageFetches && next < l.HighWatermark; i++ {
		batches, err := v.Batches(ctx, l.TopicPartition, next, ageBytes)
		if err != nil {
			return 0, false
		}
		for _, b := range batches {
			oldestMs, found, err := oldestFrom(b, next)
			if err != nil || found && oldestMs < 0 {
				return 0, false
			}
			if found {
				// The setting was checked when it was stored, and is 0 if absent.
				delayMs, _ := strconv.ParseInt(v.Topic(l.Topic).Configs["delivery.delay.ms"], 10, 64)
				return max(0, time.Since(time.UnixMilli(oldestMs+delayMs))), true
			}
			next = b.LastOffset() + 1
		}
	}
	return 0, next >= l.HighWatermark
}

// oldestFrom returns the lowest timestamp among a batch's records from an offset on, if it has any.
func oldestFrom(b batch.Batch, offset int64) (oldestMs int64, found bool, err error) {
	if b.Control() {
		return 0, false, nil
	}
	oldestMs = math.MaxInt64
	err = b.Each(func(r batch.Record) error {
		if r.Offset >= offset {
			oldestMs, found = min(oldestMs, r.Timestamp), true
		}
		return nil
	})
	return oldestMs, found, err
}
