package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// createTopics serves v0-7. Kafka dropped v0 and v1, but older releases of kafka-go send v0.
func (h *Handlers) createTopics(ctx context.Context, _ *server.Request, req *kmsg.CreateTopicsRequest) kmsg.Response {
	decided, err := h.forward(ctx, req)
	if err != nil {
		return failedCreateTopics(req, err)
	}
	resp := decided.(*kmsg.CreateTopicsResponse)
	if req.Version < 5 {
		return resp
	}
	asked := make(map[string][]kmsg.CreateTopicsRequestTopicConfig, len(req.Topics))
	for _, t := range req.Topics {
		asked[t.Topic] = t.Configs
	}
	for i := range resp.Topics {
		t := &resp.Topics[i]
		t.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		if t.ErrorCode == 0 {
			h.addNewTopicConfigs(t, asked[t.Topic])
		}
	}
	return resp
}

func (h *Handlers) addNewTopicConfigs(result *kmsg.CreateTopicsResponseTopic, asked []kmsg.CreateTopicsRequestTopicConfig) {
	img := h.Images.Current()
	t := img.Topic(result.Topic)
	if t == nil { // only validated, or deleted already
		t = &image.Topic{Configs: map[string]string{}, Partitions: []*image.Partition{{Replicas: make([]int32, result.ReplicationFactor)}}}
		for _, c := range asked {
			t.Configs[c.Name] = *c.Value
		}
	}
	for _, e := range h.topicConfigEntries(img, t) {
		if given, ok := t.Configs[e.Name]; ok && e.ConfigType == kmsg.ConfigTypeList {
			e.Value = &given // Kafka tidies a list only in DescribeConfigs
		}
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: e.Name, Value: e.Value, ReadOnly: e.ReadOnly, Source: int8(e.Source), IsSensitive: e.IsSensitive,
		})
	}
}

func failedCreateTopics(req *kmsg.CreateTopicsRequest, err error) *kmsg.CreateTopicsResponse {
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	result := kmsg.NewCreateTopicsResponseTopic()
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	for _, t := range req.Topics {
		result.Topic = t.Topic
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}
