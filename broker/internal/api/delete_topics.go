package api

import (
	"context"
	"encoding/base64"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// deleteTopics serves DeleteTopics. Kafka has dropped v0, but older releases of kafka-go send it. From v6 each topic is given
// by its name or its ID, in a list of its own.
func (h *Handlers) deleteTopics(ctx context.Context, r *server.Request, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	return forwardOrFail(withSender(ctx, r), h, req, failDeleteTopics)
}

// guardDeleteTopics requires Delete on the cluster or on each topic.
func (c caller) guardDeleteTopics(req *kmsg.DeleteTopicsRequest) verdict {
	if c.Allows(auth.Delete, auth.Cluster()) {
		return allow()
	}

	// Only one of the two lists has items, depending on the version.
	refused := slices.Concat(
		removeDenied(&req.TopicNames, c.checkDeletionByName, failDeletionByName),
		removeDenied(&req.Topics, c.checkTopicDeletion, c.refuseTopicDeletion),
	)
	return amend(func(resp *kmsg.DeleteTopicsResponse) { resp.Topics = append(resp.Topics, refused...) })
}

// checkDeletionByName tells a caller that a topic does not exist only if that caller may describe it.
func (c caller) checkDeletionByName(name string) error {
	err := c.checkTopic(auth.Delete, name)
	if err != nil && c.img.Topic(name) == nil && c.Allows(auth.Describe, auth.Topic(name)) {
		return kerr.UnknownTopicOrPartition
	}
	return err
}

func (c caller) checkTopicDeletion(topic kmsg.DeleteTopicsRequestTopic) error {
	hasName, hasID := topic.Topic != nil, topic.TopicID != [16]byte{}
	switch {
	case hasName == hasID:
		return protocol.Errorf(kerr.InvalidRequest, "give either the topic's name or its ID")
	case hasName:
		return c.checkDeletionByName(*topic.Topic)
	}
	return c.checkTopicID(auth.Delete, topic.TopicID)
}

// refuseTopicDeletion adds the name of a topic that was given by ID, if the caller may describe it.
func (c caller) refuseTopicDeletion(asked kmsg.DeleteTopicsRequestTopic, err error) kmsg.DeleteTopicsResponseTopic {
	topic := c.img.TopicByID(asked.TopicID)
	if asked.Topic == nil && topic != nil && c.Allows(auth.Describe, auth.Topic(topic.Name)) {
		asked.Topic = new(topic.Name)
	}
	return failTopicDeletion(asked, err)
}

func failDeleteTopics(req *kmsg.DeleteTopicsRequest, err error) kmsg.Response {
	results := slices.Concat(failAll(req.TopicNames, err, failDeletionByName), failAll(req.Topics, err, failTopicDeletion))
	return &kmsg.DeleteTopicsResponse{Version: req.Version, Topics: results}
}

func failDeletionByName(name string, err error) kmsg.DeleteTopicsResponseTopic {
	return failTopicDeletion(kmsg.DeleteTopicsRequestTopic{Topic: &name}, err)
}

func failTopicDeletion(asked kmsg.DeleteTopicsRequestTopic, err error) kmsg.DeleteTopicsResponseTopic {
	result := kmsg.DeleteTopicsResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return result
}

func logDeleteTopics(changes changeLog, _ *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	for _, result := range resp.Topics {
		line := changes.entry(result.ErrorCode)
		if result.Topic != nil {
			line = line.Str("topic", *result.Topic)
		}
		if result.TopicID != [16]byte{} {
			line = line.Str("topic_id", base64.RawURLEncoding.EncodeToString(result.TopicID[:]))
		}
		line.Msg("deleted a topic")
	}
}
