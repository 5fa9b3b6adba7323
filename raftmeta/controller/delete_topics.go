package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// topicKey is a topic as a DeleteTopics request gives it: by name, or from version 6 on by ID. A valid key has just one of them.
type topicKey struct {
	hasName bool // It tells an empty name from a null one.
	name    string
	id      [16]byte
}

// deleteTopics decides DeleteTopics. Brokers remove the logs when they see the record.
func (a admin) deleteTopics(req *kmsg.DeleteTopicsRequest) kmsg.Response {
	keys := topicKeys(req)
	self := func(key topicKey) topicKey { return key }
	given := duplicateKeys(keys, self)

	// Keys are resolved in the image from before the request, so that the answers do not depend on their order.
	before := a.img
	resp := kmsg.NewPtrDeleteTopicsResponse()
	for _, key := range firstOfEachKey(keys, self) {
		result := kmsg.NewDeleteTopicsResponseTopic()
		result.TopicID = key.id
		if key.hasName {
			result.Topic = &key.name
		}

		topic, err := a.topicToDelete(before, req.Version, key, given)
		if topic != nil {
			// A topic that was given both ways is refused, and gets a single answer, under its name.
			if !key.hasName && givenBothWays(topic, given) {
				continue
			}
			result.Topic, result.TopicID = &topic.Name, topic.ID
		}
		if err == nil {
			err = a.quota.charge(len(topic.Partitions))
		}
		if err == nil {
			a.add(&image.RemoveTopicRecord{ID: topic.ID})
		}
		result.ErrorCode, result.ErrorMessage = Outcome(err)
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func topicKeys(req *kmsg.DeleteTopicsRequest) []topicKey {
	var keys []topicKey
	for _, name := range req.TopicNames {
		keys = append(keys, topicKey{hasName: true, name: name})
	}

	for _, rt := range req.Topics {
		key := topicKey{id: rt.TopicID}
		if rt.Topic != nil {
			key.hasName, key.name = true, *rt.Topic
		}
		keys = append(keys, key)
	}
	return keys
}

func givenBothWays(t *image.Topic, given map[topicKey]bool) bool {
	_, byID := given[topicKey{id: t.ID}]
	_, byName := given[topicKey{hasName: true, name: t.Name}]
	return byID && byName
}

// topicToDelete resolves a key, and says why its topic cannot be deleted. The map holds all the request's keys, with true
// for those that it repeats. An error may come with a topic, so that the reply can name it.
func (a admin) topicToDelete(img *image.Image, version int16, key topicKey, given map[topicKey]bool) (*image.Topic, error) {
	topic := img.TopicByID(key.id)
	if key.hasName {
		topic = img.Topic(key.name)
	}

	switch {
	case !a.settings.DeleteTopicEnable && version < 3: // Older clients do not know TOPIC_DELETION_DISABLED.
		return nil, protocol.Errorf(kerr.InvalidRequest, "delete.topic.enable is false")
	case !a.settings.DeleteTopicEnable:
		return nil, protocol.Errorf(kerr.TopicDeletionDisabled, "delete.topic.enable is false")
	case key.hasName == (key.id != [16]byte{}):
		return nil, protocol.Errorf(kerr.InvalidRequest, "give either a topic's name or its ID")
	case given[key]:
		return nil, duplicateTopic()
	case topic == nil && key.hasName:
		return nil, unknownTopic(key.name)
	case topic == nil:
		return nil, protocol.Errorf(kerr.UnknownTopicID, "there is no topic with this ID")
	case systopic.Is(topic.Name):
		return topic, protocol.Errorf(kerr.InvalidRequest, "%s holds the coordinators' state and cannot be deleted", topic.Name)
	case config.IsSchemaStore(topic.Configs):
		return topic, protocol.Errorf(kerr.InvalidRequest, "%s holds the registry's schemas; to delete them all, first set %s=false",
			topic.Name, config.SchemaStore)
	case givenBothWays(topic, given):
		return topic, duplicateTopic()
	}
	return topic, nil
}
