package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// registry serves Registry, in which another broker passes on a call of the schema registry. It exists only on the peer port.
func (h *Handlers) registry(ctx context.Context, _ *server.Request, req *private.RegistryRequest) kmsg.Response {
	reply, err := h.Registry.Answer(ctx, req.Args)
	if err != nil {
		return failPrivate(req, err)
	}
	return &private.Response[private.RegistryArgs, private.RegistryReply]{Result: reply}
}

// CreateRegistryTopic creates a topic of one partition with the given settings. One that exists is no error.
func (h *Handlers) CreateRegistryTopic(ctx context.Context, name string, configs map[string]string) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: -1}
	for setting, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: &value})
	}
	req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
	switch result := h.createOnceABrokerCanLead(ctx, req).Topics[0]; result.ErrorCode {
	case 0:
		h.Log.Info().Str("topic", name).Bool("auto", true).Msg("created a topic")
	case kerr.TopicAlreadyExists.Code:
	default:
		return protocol.Errorf(kerr.TypedErrorForCode(result.ErrorCode), "%s", orEmpty(result.ErrorMessage))
	}
	return nil
}
