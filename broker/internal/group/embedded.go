package group

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// A classic member's metadata and assignment are opaque bytes, except in groups of the protocol type "consumer". There they
// are Kafka's ConsumerProtocolSubscription and ConsumerProtocolAssignment, whose later versions only add fields at the end.
const (
	consumerProtocolType  = "consumer"
	newestEmbeddedVersion = 3
)

// subscribedTopics reads only what every version of a subscription has.
func subscribedTopics(metadata []byte) (topics []string, ok bool) {
	r := kbin.Reader{Src: metadata}
	r.Int16() // The version.
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		topics = append(topics, r.String())
	}
	r.NullableBytes() // The user data.
	return topics, r.Ok()
}

func decodeEmbeddedSubscription(metadata []byte) (kmsg.ConsumerMemberMetadata, bool) {
	value := kmsg.NewConsumerMemberMetadata()
	err := value.ReadFrom(metadata)
	return value, err == nil && value.Version >= 0
}

// ownedPartitions lists what a subscription says that its member holds, as cooperative members do (KIP-429). The result is
// never nil, since nil would mean that the member did not say.
func ownedPartitions(img *image.Image, sub *kmsg.ConsumerMemberMetadata) []assignor.Partition {
	owned := []assignor.Partition{}
	for _, t := range sub.OwnedPartitions {
		owned = appendExisting(owned, img.Topic(t.Topic), t.Partitions)
	}
	return owned
}

// appendExisting appends those of the partitions that exist. topic may be nil.
func appendExisting(list []assignor.Partition, topic *image.Topic, indexes []int32) []assignor.Partition {
	for _, index := range indexes {
		if topic.Partition(index) != nil {
			list = append(list, assignor.Partition{Topic: topic.ID, Index: index})
		}
	}
	return list
}

// encodeEmbeddedAssignment encodes partitions for a classic consumer. It uses the version of that member's subscription, which
// the member is sure to understand.
func encodeEmbeddedAssignment(img *image.Image, sorted []assignor.Partition, subscription []byte) []byte {
	r := kbin.Reader{Src: subscription}
	value := kmsg.ConsumerMemberAssignment{Version: min(max(r.Int16(), 0), newestEmbeddedVersion)}
	for id, indexes := range byTopic(sorted) {
		if topic := img.TopicByID(id); topic != nil {
			value.Topics = append(value.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic.Name, Partitions: indexes})
		}
	}
	return value.AppendTo(nil)
}
