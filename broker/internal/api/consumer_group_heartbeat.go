package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// consumerGroupHeartbeat serves ConsumerGroupHeartbeat (KIP-848). v1 has regular expressions, and members make their own IDs.
func (h *Handlers) consumerGroupHeartbeat(ctx context.Context, r *server.Request, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	return h.Groups.ConsumerGroupHeartbeat(withSender(ctx, r), groupClient(r), h.describeCheckFor(r.Session), req)
}

// guardConsumerGroupHeartbeat requires Read on the group and Describe on each topic that the member names.
func (c caller) guardConsumerGroupHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) verdict {
	if err := c.checkSubscription(req.Group, req.SubscribedTopicNames); err != nil {
		return refuse(&kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return allow()
}

// describeCheckFor returns the check for Describe on a topic, or nil if the session is not checked. The coordinator asks it
// about the topics that match a member's regular expression, which the guard cannot know.
func (h *Handlers) describeCheckFor(session *server.Session) func(topic string) bool {
	if !h.isChecked(session) {
		return nil
	}
	member := h.callerOf(session).Caller
	return func(topic string) bool { return member.Allows(auth.Describe, auth.Topic(topic)) }
}
