package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// createTopics serves CreateTopics. Kafka has dropped v0 and v1, but older releases of kafka-go send v0. From v5 the response
// lists each new topic's settings (KIP-525).
func (h *Handlers) createTopics(ctx context.Context, r *server.Request, req *kmsg.CreateTopicsRequest) kmsg.Response {
	decided, err := h.forward(withSender(ctx, r), req)
	if err != nil {
		return failCreateTopics(req, err)
	}
	resp := decided.(*kmsg.CreateTopicsResponse)
	if req.Version < 5 {
		return resp
	}

	asked := indexTopicsToCreate(req)
	for i := range resp.Topics {
		result := &resp.Topics[i]
		result.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		if result.ErrorCode == 0 {
			h.addNewTopicConfigs(result, asked[result.Topic].Configs)
		}
	}
	return resp
}

func indexTopicsToCreate(req *kmsg.CreateTopicsRequest) map[string]kmsg.CreateTopicsRequestTopic {
	return indexBy(req.Topics, func(topic kmsg.CreateTopicsRequestTopic) string { return topic.Topic })
}

func (h *Handlers) addNewTopicConfigs(result *kmsg.CreateTopicsResponseTopic, asked []kmsg.CreateTopicsRequestTopicConfig) {
	img := h.Images.Current()
	topic := img.Topic(result.Topic)
	if topic == nil {
		// The request only validated, or the topic has been deleted already. Its settings are described as they would be.
		partition := &image.Partition{Replicas: make([]int32, result.ReplicationFactor)}
		topic = &image.Topic{Configs: map[string]string{}, Partitions: []*image.Partition{partition}}
		for _, setting := range asked {
			topic.Configs[setting.Name] = *setting.Value
		}
	}

	for _, entry := range h.topicConfigEntries(img, topic) {
		// Kafka normalizes a list only in DescribeConfigs, and returns it here as it was given.
		given, isSet := topic.Configs[entry.Name]
		if isSet && entry.ConfigType == kmsg.ConfigTypeList {
			entry.Value = &given
		}
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: entry.Name, Value: entry.Value, ReadOnly: entry.ReadOnly, Source: int8(entry.Source), IsSensitive: entry.IsSensitive,
		})
	}
}

// guardCreateTopics requires Create on the cluster or on each topic. A new topic's settings are shown only to a caller who
// also has DescribeConfigs on it.
func (c caller) guardCreateTopics(req *kmsg.CreateTopicsRequest) verdict {
	refused := removeDenied(&req.Topics, c.checkNewTopic, refuseNewTopic)
	return amend(func(resp *kmsg.CreateTopicsResponse) {
		for i := range resp.Topics {
			result := &resp.Topics[i]
			err := c.unrecorded().checkTopic(auth.DescribeConfigs, result.Topic)
			if err != nil && result.ErrorCode == 0 {
				result.ConfigErrorCode = protocol.Code(err)
				result.NumPartitions, result.ReplicationFactor = -1, -1
				result.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
			}
		}
		resp.Topics = append(resp.Topics, refused...)
	})
}

func (c caller) checkNewTopic(topic kmsg.CreateTopicsRequestTopic) error {
	err := c.checkTopicCreation(topic.Topic)
	for _, setting := range topic.Configs {
		if err == nil && setting.Value != nil {
			err = c.denyIndirect(auth.Topic(topic.Topic), c.handlers.TopicRules.AuthorizeNewSetting(c.Caller, setting.Name, *setting.Value))
		}
	}
	return err
}

// refuseNewTopic gives a denied topic an empty list of settings and not a null one, as Kafka does.
func refuseNewTopic(topic kmsg.CreateTopicsRequestTopic, err error) kmsg.CreateTopicsResponseTopic {
	result := failNewTopic(topic, err)
	result.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
	return result
}

func failCreateTopics(req *kmsg.CreateTopicsRequest, err error) *kmsg.CreateTopicsResponse {
	return &kmsg.CreateTopicsResponse{Version: req.Version, Topics: failAll(req.Topics, err, failNewTopic)}
}

func failNewTopic(topic kmsg.CreateTopicsRequestTopic, err error) kmsg.CreateTopicsResponseTopic {
	result := kmsg.NewCreateTopicsResponseTopic()
	result.Topic = topic.Topic
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return result
}

func logCreateTopics(changes changeLog, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	if req.ValidateOnly {
		return
	}
	asked := indexTopicsToCreate(req)
	for _, result := range resp.Topics {
		var settings []string
		for _, setting := range asked[result.Topic].Configs {
			settings = append(settings, formatSetting(kmsg.ConfigResourceTypeTopic, setting.Name, "=", setting.Value))
		}
		changes.entry(result.ErrorCode).Str("topic", result.Topic).Strs("settings", settings).Msg("created a topic")
	}
}
