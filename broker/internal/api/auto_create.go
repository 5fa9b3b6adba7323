package api

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// autoCreateTimeout outlasts a controller's election, yet is short, as the connection's other requests wait too.
const autoCreateTimeout = 3 * time.Second

// ensureTopic returns a user or internal topic, creating it with the defaults if need be.
// A new topic's partitions all have leaders.
func (h *Handlers) ensureTopic(ctx context.Context, name string) (*image.Topic, error) {
	err := h.autoCreate(ctx, changeLog{h.Log.Info}, []string{name})[name]
	if t := h.Images.Current().Topic(name); t != nil {
		return t, nil
	}
	if err == nil {
		err = protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q was deleted", name)
	}
	return nil, err
}

// autoCreate creates those of the distinct names that are missing, and returns why it could not for some.
func (h *Handlers) autoCreate(ctx context.Context, changes changeLog, names []string) map[string]error {
	img := h.Images.Current()
	if !slices.ContainsFunc(names, func(name string) bool { return img.Topic(name) == nil }) {
		return nil
	}
	failures := map[string]error{}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version = 7
	for _, name := range names {
		if failures[name] = controller.CheckTopicName(name); failures[name] == nil && img.Topic(name) == nil {
			req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1})
		}
	}
	if len(req.Topics) == 0 {
		return failures
	}
	logged := false
	for _, t := range h.createWhenPossible(ctx, req).Topics {
		if t.ErrorCode == 0 {
			changes.entry(t.ErrorCode).Str("topic", t.Topic).Bool("auto", true).Msg("created a topic")
		}
		// If another request won the race, this broker has by now caught up with that one too.
		if t.ErrorCode == 0 || t.ErrorCode == kerr.TopicAlreadyExists.Code {
			continue
		}
		failures[t.Topic] = protocol.Errorf(kerr.TypedErrorForCode(t.ErrorCode), "%s", *t.ErrorMessage)
		if !logged && ctx.Err() == nil {
			// The client gets a bare code, so this is the only place where the cause shows.
			h.Log.Warn().Str("topic", t.Topic).Err(failures[t.Topic]).Msg("cannot auto-create topic")
			logged = true
		}
	}
	return failures
}

func (h *Handlers) createWhenPossible(ctx context.Context, req *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	ctx, cancel := context.WithTimeout(ctx, autoCreateTimeout)
	defer cancel()
	canLead := func(img *image.Image) bool { return slices.ContainsFunc(img.Brokers(), (*image.Broker).Active) }
	if _, err := h.Images.Wait(ctx, canLead); err != nil {
		return failedCreateTopics(req, controllerError(err))
	}
	resp, err := h.forward(ctx, req)
	if err != nil {
		return failedCreateTopics(req, err)
	}
	return resp.(*kmsg.CreateTopicsResponse)
}
