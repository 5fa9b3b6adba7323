package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/ocsf"
)

// withProduceAudit is withAudit for Produce, for which a scan of its messages would cost more than a small request does.
func (h *Handlers) withProduceAudit(handle server.Handler) server.Handler {
	return func(ctx context.Context, r *server.Request) server.Reply {
		reply := handle(ctx, r)
		if r.Peer || !h.Audit.Records(audit.Produce, r.Principal) {
			return reply
		}

		actor := r.Actor(r.ClientID)
		switch {
		case reply.Pending != nil:
			return editReply(reply, func(resp kmsg.Response) { h.auditProduced(actor, resp) })
		case reply.Response != nil:
			h.auditProduced(actor, reply.Response)
		default:
			// With acks=0 there is no outcome to go by.
			for _, topic := range r.Body.(*kmsg.ProduceRequest).Topics {
				h.Audit.Record(h.produceEvent(actor, topic.Topic, topic.TopicID))
			}
		}
		return reply
	}
}

func (h *Handlers) auditProduced(actor audit.Actor, resp kmsg.Response) {
	topics := resp.(*kmsg.ProduceResponse).Topics
	for i := range topics {
		var code int16
		for j := range topics[i].Partitions {
			code = cmp.Or(code, topics[i].Partitions[j].ErrorCode)
		}
		e := h.produceEvent(actor, topics[i].Topic, topics[i].TopicID)
		e.SetCode(code)
		h.Audit.Record(e)
	}
}

func (h *Handlers) produceEvent(actor audit.Actor, topic string, id [16]byte) audit.Event {
	return audit.Event{
		Type: audit.Produce, Actor: actor, Operation: "Produce", Status: ocsf.StatusUnknown,
		Resources: [2]audit.Resource{{Type: "topic", Name: topicName(h.Images.Current(), topic, id)}},
	}
}
