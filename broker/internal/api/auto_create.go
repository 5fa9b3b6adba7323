package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// autoCreateTimeout outlasts a controller's election, yet is short, since the connection's other requests wait too.
const autoCreateTimeout = 3 * time.Second

// ensureTopic returns a topic, after creating it with the defaults if need be. A new topic's partitions all have leaders.
func (h *Handlers) ensureTopic(ctx context.Context, name string) (*image.Topic, error) {
	// The broker needs the topic for itself, so no client's quota may stand in the way.
	failures := h.autoCreate(fairshare.WithClient(ctx, fairshare.Client{}), nil, []string{name})
	if topic := h.Images.Current().Topic(name); topic != nil {
		return topic, nil
	}
	return nil, cmp.Or(failures[name], protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q was deleted", name))
}

// autoCreate creates those of the distinct names that are missing. It returns the errors of those that it could not create.
// r is the request that has named them, or nil if the broker needs them itself.
func (h *Handlers) autoCreate(ctx context.Context, r *server.Request, names []string) map[string]error {
	img := h.Images.Current()
	if !slices.ContainsFunc(names, func(name string) bool { return img.Topic(name) == nil }) {
		return nil
	}

	failures := map[string]error{}
	var unrecordable error
	if r != nil && !r.Peer {
		unrecordable = h.Audit.Admit(audit.Management, r.Principal)
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version = 7
	for _, name := range names {
		failures[name] = cmp.Or(controller.CheckTopicName(name), unrecordable)
		if failures[name] == nil && img.Topic(name) == nil {
			req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1})
		}
	}
	if len(req.Topics) == 0 {
		return failures
	}

	warned := false
	for _, result := range h.createOnceABrokerCanLead(ctx, req).Topics {
		h.reportAutoCreation(r, result.Topic, result.ErrorCode)
		switch result.ErrorCode {
		case 0:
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

// reportAutoCreation logs a topic that was created. The audit log also gets one that may have been.
func (h *Handlers) reportAutoCreation(r *server.Request, topic string, code int16) {
	write := func(changes changeLog) {
		changes.entry(code).Str("topic", topic).Bool("auto", true).Msg("created a topic")
	}
	switch {
	case code == 0 && r == nil:
		write(changeLog{start: h.Log.Info})
	case code == 0:
		write(h.changeLogOf(r))
	}
	if r != nil && !r.Peer && !isRefusal(code) && h.Audit.Covers(audit.Management) {
		h.auditChanges(audit.Event{Type: audit.Management, Actor: r.Actor(r.ClientID), Operation: kmsg.CreateTopics.Name()}, write)
	}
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
