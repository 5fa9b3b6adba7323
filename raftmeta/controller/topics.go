package controller

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// MetadataTopic is the name under which Kafka's tools ask about the Raft log. No real topic may have it.
const MetadataTopic = "__cluster_metadata"

// maxTopicNameLength is Kafka's limit.
const maxTopicNameLength = 249

// CheckTopicName fails with INVALID_TOPIC_EXCEPTION unless the name is legal. The name becomes part of a directory's name,
// so this check is also what keeps a client from reaching outside the data directory.
func CheckTopicName(name string) error {
	switch {
	case name == "" || name == "." || name == "..":
		return protocol.Errorf(kerr.InvalidTopicException, "a topic cannot be named %q", name)
	case len(name) > maxTopicNameLength:
		return protocol.Errorf(kerr.InvalidTopicException, "topic name is longer than %d characters", maxTopicNameLength)
	case strings.ContainsFunc(name, illegalInTopicName):
		return protocol.Errorf(kerr.InvalidTopicException, "topic name %q may hold only ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

func illegalInTopicName(r rune) bool {
	switch {
	case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return false
	}
	return r != '.' && r != '_' && r != '-'
}

// SortedTopics returns all topics, sorted by name.
func SortedTopics(img *image.Image) []*image.Topic {
	return slices.SortedFunc(img.Topics(), func(a, b *image.Topic) int { return strings.Compare(a.Name, b.Name) })
}

func indexesOf(t *image.Topic) []int32 {
	indexes := make([]int32, len(t.Partitions))
	for i := range indexes {
		indexes[i] = int32(i)
	}
	return indexes
}

// findPartition looks up a partition that a request names, and fails with the error for the reply.
func (a admin) findPartition(topic string, index int32) (topicPartition, error) {
	p, found := a.partition(a.img.Topic(topic), index)
	if !found {
		return p, protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no partition %d of topic %.249q", index, topic)
	}
	return p, nil
}

func unknownTopic(name string) error {
	return protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no topic %q", name)
}

func duplicateTopic() error {
	return protocol.Errorf(kerr.InvalidRequest, "the request names this topic more than once")
}
