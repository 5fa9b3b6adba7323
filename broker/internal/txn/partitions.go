package txn

import (
	"cmp"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func comparePartitions(a, b protocol.TopicPartition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// SortedSet sorts partitions in place and drops repeats.
func SortedSet(partitions []protocol.TopicPartition) []protocol.TopicPartition {
	slices.SortFunc(partitions, comparePartitions)
	return slices.Compact(partitions)
}

// TopicPartitions is a run of partitions of one topic, as messages and records list them.
type TopicPartitions struct {
	Topic      string
	Partitions []int32
}

// ByTopic joins neighbouring partitions of the same topic, keeping their order.
func ByTopic(partitions []protocol.TopicPartition) []TopicPartitions {
	var topics []TopicPartitions
	for _, tp := range partitions {
		if len(topics) == 0 || topics[len(topics)-1].Topic != tp.Topic {
			topics = append(topics, TopicPartitions{Topic: tp.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, tp.Partition)
	}
	return topics
}

// AppendPartitions undoes ByTopic for one topic.
func AppendPartitions(dst []protocol.TopicPartition, topic string, partitions []int32) []protocol.TopicPartition {
	for _, p := range partitions {
		dst = append(dst, protocol.TopicPartition{Topic: topic, Partition: p})
	}
	return dst
}

// partitionOf returns nil for a partition that does not exist.
func partitionOf(img *image.Image, tp protocol.TopicPartition) *image.Partition {
	if topic := img.Topic(tp.Topic); topic != nil {
		return topic.Partition(tp.Partition)
	}
	return nil
}
