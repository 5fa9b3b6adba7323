// Package assignor has the assignors that run in the group coordinator: Range and Uniform for consumer groups (KIP-848),
// and Simple for share groups (KIP-932). Read this file first.
//
// All three are pure and deterministic, and have the same signature. A member is an index into previous, which has what
// each was last assigned. That may name partitions that are gone, no longer subscribed to, or listed twice. The result
// has each member's new partitions, sorted by Compare.
//
// Range and Uniform give every partition of a subscribed topic to exactly one of its subscribers, and Simple to at least one.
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
	Subscribers []int // The indexes of its members, in rising order. It is never empty.
}

// Range cuts each topic into runs, one for each subscriber in order. Topics with the same subscribers and
// size are cut alike, which joins by key rely on. It takes no account of what members had before.
func Range(topics []Topic, previous [][]Partition) [][]Partition {
	result := make([][]Partition, len(previous))
	for _, topic := range topics {
		subscribers := int32(len(topic.Subscribers))
		quota, remainder := topic.Partitions/subscribers, topic.Partitions%subscribers
		next := int32(0)
		for i, member := range topic.Subscribers {
			end := next + quota
			if int32(i) < remainder {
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
