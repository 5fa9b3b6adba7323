// Package assignor shares partitions among the members of a consumer group. Its functions are pure and
// deterministic. Each gives every partition of a subscribed topic to exactly one of its subscribers.
package assignor

import (
	"bytes"
	"cmp"
	"slices"
)

// Partition names a partition by its topic's ID.
type Partition struct {
	Topic [16]byte
	Index int32
}

// Compare orders partitions by topic ID, then index.
func Compare(a, b Partition) int {
	return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Index, b.Index))
}

// Topic is a topic that some members subscribe to.
type Topic struct {
	ID          [16]byte
	Partitions  int32
	Subscribers []int // indexes of members, rising; never empty
}

// Range cuts each topic into runs, one for each subscriber in order. Topics with the same subscribers and
// size are cut alike, which joins by key rely on.
func Range(topics []Topic, previous [][]Partition) [][]Partition {
	result := make([][]Partition, len(previous))
	for _, topic := range topics {
		n := int32(len(topic.Subscribers))
		next := int32(0)
		for i, member := range topic.Subscribers {
			end := next + topic.Partitions/n
			if int32(i) < topic.Partitions%n {
				end++
			}
			for ; next < end; next++ {
				result[member] = append(result[member], Partition{topic.ID, next})
			}
		}
	}
	return sorted(result)
}

func sorted(result [][]Partition) [][]Partition {
	for _, partitions := range result {
		slices.SortFunc(partitions, Compare)
	}
	return result
}
