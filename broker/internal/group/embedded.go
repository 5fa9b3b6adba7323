package group

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group/assignor"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Classic groups of this protocol type embed subscriptions and assignments that the coordinator can read.
// Later versions of those only add fields at the end.
const (
	consumerProtocolType  = "consumer"
	newestEmbeddedVersion = 3
)

// subscribedTopics reads only what every version of a subscription has.
func subscribedTopics(metadata []byte) (topics []string, ok bool) {
	r := kbin.Reader{Src: metadata}
	r.Int16()
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		topics = append(topics, r.String())
	}
	r.NullableBytes()
	return topics, r.Ok()
}

func decodeEmbeddedSubscription(metadata []byte) (kmsg.ConsumerMemberMetadata, bool) {
	value := kmsg.NewConsumerMemberMetadata()
	err := value.ReadFrom(metadata)
	return value, err == nil && value.Version >= 0
}

// ownedPartitions lists what a subscription says that its member holds. The result is never nil.
func ownedPartitions(img *image.Image, sub *kmsg.ConsumerMemberMetadata) []assignor.Partition {
	owned := []assignor.Partition{}
	for _, t := range sub.OwnedPartitions {
		owned = appendExisting(owned, img.Topic(t.Topic), t.Partitions)
	}
	return owned
}

func appendExisting(list []assignor.Partition, topic *image.Topic, indexes []int32) []assignor.Partition {
	for _, index := range indexes {
		if topic.Partition(index) != nil {
			list = append(list, assignor.Partition{Topic: topic.ID, Index: index})
		}
	}
	return list
}

// encodeEmbeddedAssignment answers in the version of the member's subscription.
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
