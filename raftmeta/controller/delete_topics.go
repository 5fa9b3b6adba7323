package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// topicKey is a topic as a DeleteTopics request gives it.
type topicKey struct {
	named bool
	name  string
	id    [16]byte
}

func (a admin) deleteTopics(req *kmsg.DeleteTopicsRequest) kmsg.Response {
	var keys []topicKey
	for _, name := range req.TopicNames {
		keys = append(keys, topicKey{named: true, name: name})
	}
	for _, t := range req.Topics {
		key := topicKey{id: t.TopicID}
		if t.Topic != nil {
			key.named, key.name = true, *t.Topic
		}
		keys = append(keys, key)
	}
	self := func(k topicKey) topicKey { return k }
	given := repeated(keys, self)
	resp := kmsg.NewPtrDeleteTopicsResponse()
	before := a.img
	for _, key := range firsts(keys, self) {
		result := kmsg.NewDeleteTopicsResponseTopic()
		result.TopicID = key.id
		if key.named {
			result.Topic = &key.name
		}
		t, err := a.topicToDelete(before, req.Version, key, given)
		if t != nil {
			result.Topic, result.TopicID = &t.Name, t.ID
		}
		if err == nil {
			a.add(&image.RemoveTopicRecord{ID: t.ID})
		} else if _, byName := given[topicKey{named: true, name: nameOf(t)}]; t != nil && byName && !key.named {
			continue // given both ways: one answer is enough
		}
		result.ErrorCode, result.ErrorMessage = Outcome(err)
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func nameOf(t *image.Topic) string {
	if t == nil {
		return ""
	}
	return t.Name
}

// topicToDelete resolves a key. given holds all the request's keys, true for those that it repeats.
func (a admin) topicToDelete(img *image.Image, version int16, key topicKey, given map[topicKey]bool) (*image.Topic, error) {
	t := img.TopicByID(key.id)
	if key.named {
		t = img.Topic(key.name)
	}
	switch {
	case !a.settings.DeleteTopicEnable && version < 3:
		return nil, protocol.Errorf(kerr.InvalidRequest, "delete.topic.enable is false")
	case !a.settings.DeleteTopicEnable:
		return nil, protocol.Errorf(kerr.TopicDeletionDisabled, "delete.topic.enable is false")
	case key.named == (key.id != [16]byte{}):
		return nil, protocol.Errorf(kerr.InvalidRequest, "give either a topic's name or its ID")
	case given[key]:
		return nil, duplicateTopic()
	case t == nil && key.named:
		return nil, unknownTopic(key.name)
	case t == nil:
		return nil, protocol.Errorf(kerr.UnknownTopicID, "there is no topic with this ID")
	case systopic.Is(t.Name):
		return t, protocol.Errorf(kerr.InvalidRequest, "%s holds the coordinators' state and cannot be deleted", t.Name)
	}
	_, byID := given[topicKey{id: t.ID}]
	if _, byName := given[topicKey{named: true, name: t.Name}]; byID && byName {
		return t, duplicateTopic()
	}
	return t, nil
}
