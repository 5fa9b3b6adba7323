package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// EnvelopeAnswerer answers the Envelope requests that brokers send each other.
type EnvelopeAnswerer interface {
	AnswerPeer(ctx context.Context, req *kmsg.EnvelopeRequest) kmsg.Response
}

// scheduleNotices is the row of the request in which a schedule's partitions tell each other of their records' IDs.
func (h *Handlers) scheduleNotices() row {
	fromLeaders := serve(0, 0, func(ctx context.Context, _ *server.Request, req *kmsg.EnvelopeRequest) kmsg.Response {
		return h.Envelopes.AnswerPeer(ctx, req)
	}, anyone)
	fromLeaders.PeerOnly = true
	return fromLeaders
}

// writesThrough requires Write on the target of t, if that is a schedule. t may be nil.
func (c caller) writesThrough(t *image.Topic) error {
	if t == nil {
		return nil
	}
	return c.schedulesTo(config.TargetOf(t.Configs))
}

// setsTarget requires Write on a schedule's new target, which gets all that is pending.
func (c caller) setsTarget(name string, value *string) error {
	if name != config.ScheduleTarget || value == nil {
		return nil
	}
	return c.schedulesTo(config.TargetOf(map[string]string{name: *value}))
}

// divertsSchedule requires Read on an existing topic whose records are to go to another target.
func (c caller) divertsSchedule(topic, name string, value *string) error {
	if name != config.ScheduleTarget || value == nil || c.Allows(auth.Read, auth.Topic, topic) {
		return nil
	}
	target := config.TargetOf(map[string]string{name: *value})
	if t := c.img.Topic(topic); target == "" || t != nil && target == config.TargetOf(t.Configs) {
		return nil
	}
	return protocol.Errorf(kerr.TopicAuthorizationFailed, "changing %s needs Read on the schedule", config.ScheduleTarget)
}

func (c caller) schedulesTo(target string) error {
	if target == "" || c.Allows(auth.Write, auth.Topic, target) {
		return nil
	}
	return protocol.Errorf(kerr.TopicAuthorizationFailed, "a schedule needs Write on the topic that %s names", config.ScheduleTarget)
}
