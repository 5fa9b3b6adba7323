package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// autoCreateTimeout outlasts a controller's election, yet is short, since the connection's other requests wait too.
const autoCreateTimeout = 3 * time.Second

// ensureTopic returns a topic, after creating it with the defaults if need be. A new topic's partitions all have leaders.
func (h *Handlers) ensureTopic(ctx context.Context, name string) (*image.Topic, error) {
	failures := h.autoCreate(ctx, changeLog{h.Log.Info}, []string{name})
	if topic := h.Images.Current().Topic(name); topic != nil {
		return topic, nil
	}
	return nil, cmp.Or(failures[name], protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q was deleted", name))
}

// autoCreate creates those of the distinct names that are missing. It returns the errors of those that it could not create.
func (h *Handlers) autoCreate(ctx context.Context, changes changeLog, names []string) map[string]error {
	img := h.Images.Current()
	if !slices.ContainsFunc(names, func(name string) bool { return img.Topic(name) == nil }) {
		return nil
	}

	failures := map[string]error{}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version = 7
	for _, name := range names {
		failures[name] = controller.CheckTopicName(name)
		if failures[name] == nil && img.Topic(name) == nil {
			req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1})
		}
	}
	if len(req.Topics) == 0 {
		return failures
	}

	warned := false
	for _, result := range h.createOnceABrokerCanLead(ctx, req).Topics {
		switch result.ErrorCode {
		case 0:
			changes.entry().Str("topic", result.Topic).Bool("auto", true).Msg("created a topic")
		case kerr.TopicAlreadyExists.Code:
			// Another request won the race, and this broker has by now caught up with that one too.
		default:
			failures[result.Topic] = protocol.Errorf(kerr.TypedErrorForCode(result.ErrorCode), "%s", *result.ErrorMessage)
			if !warned && ctx.Err() == nil {
				// The client gets a bare code, so this is the only place where the cause shows.
				h.Log.Warn().Str("topic", result.Topic).Err(failures[result.Topic]).Msg("cannot auto-create topic")
				warned = true
			}
		}
	}
	return failures
}

// createOnceABrokerCanLead waits for an active broker first, since a cluster that is just starting has none to place a topic on.
func (h *Handlers) createOnceABrokerCanLead(ctx context.Context, req *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	ctx, cancel := context.WithTimeout(ctx, autoCreateTimeout)
	defer cancel()

	canLead := func(img *image.Image) bool { return slices.ContainsFunc(img.Brokers(), (*image.Broker).Active) }
	if _, err := h.Images.Wait(ctx, canLead); err != nil {
		return failCreateTopics(req, controllerError(err))
	}
	resp, err := h.forward(ctx, req)
	if err != nil {
		return failCreateTopics(req, err)
	}
	return resp.(*kmsg.CreateTopicsResponse)
}
