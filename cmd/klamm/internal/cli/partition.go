package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
)

type partitionID struct {
	topic     string
	partition int32
}

func (id partitionID) String() string { return fmt.Sprintf("%s-%d", id.topic, id.partition) }

func sortedIDs[V any](m map[partitionID]V) []partitionID {
	return slices.SortedFunc(maps.Keys(m), func(a, b partitionID) int {
		return cmp.Or(strings.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	})
}

// keepPartitions narrows every topic, in place, to the partitions named. If none are named it keeps all.
func keepPartitions(topics kadm.TopicDetails, partitions []int32) error {
	if len(partitions) == 0 {
		return nil
	}
	for _, t := range byName(topics) {
		for _, p := range partitions {
			if _, ok := t.Partitions[p]; !ok {
				return fmt.Errorf("topic %q has no partition %d; its partitions are 0 to %d", t.Topic, p, len(t.Partitions)-1)
			}
		}
		maps.DeleteFunc(t.Partitions, func(p int32, _ kadm.PartitionDetail) bool { return !slices.Contains(partitions, p) })
	}
	return nil
}

// lookupOrNil gives nil for a partition that is not in the map, which prints as "-" in a table and as null in JSON.
func lookupOrNil(m map[partitionID]int64, id partitionID) *int64 {
	if n, ok := m[id]; ok {
		return &n
	}
	return nil
}
