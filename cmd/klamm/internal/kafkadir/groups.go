package kafkadir

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// These are types of key in __consumer_offsets. A share group or a streams group exists for as long as its metadata record does.
const (
	earlyShareGroupKey   = 9 // Only the early access of Kafka 4.0 wrote it, beside values that later releases cannot read.
	shareGroupMetadata   = 11
	streamsGroupMetadata = 17
	lastGroupKey         = 23
)

// Groups names the groups whose state Klamm cannot take over.
type Groups struct{ Share, Streams []string }

// ReadGroups goes through a partition of __consumer_offsets. It refuses a type of record that Kafka 4.4 does not have.
func (r *Reader) ReadGroups(log Log) (Groups, error) {
	live := liveGroups{shareGroupMetadata: {}, streamsGroupMetadata: {}}
	for _, s := range log.Segments {
		err := r.eachBatch(s.Path, func(b batch.Batch) error {
			if b.Control() {
				return nil
			}
			return b.Each(live.apply)
		})
		if err != nil {
			return Groups{}, err
		}
	}
	return Groups{
		Share: slices.Sorted(maps.Keys(live[shareGroupMetadata])), Streams: slices.Sorted(maps.Keys(live[streamsGroupMetadata])),
	}, nil
}

// liveGroups holds the IDs of groups, by the type of their metadata record's key.
type liveGroups map[int16]map[string]bool

func (live liveGroups) apply(record batch.Record) error {
	key := kbin.Reader{Src: record.Key}
	keyType := key.Int16()
	if keyType < 0 || keyType > lastGroupKey || keyType == earlyShareGroupKey {
		return fmt.Errorf("offset %d: %w", record.Offset, unknownRecord("a group record of type %d", keyType))
	}

	switch groups := live[keyType]; {
	case groups == nil:
	case record.Value == nil:
		delete(groups, key.String())
	default:
		groups[key.String()] = true
	}
	return nil
}
