package api

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/schedule"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// A schedule's delivery is a Produce request on the peer port, under a producer
// ID that no client may use.

// Deliver serves a delivery from a schedule on this broker.
func (h *Handlers) Deliver(ctx context.Context, req *kmsg.ProduceRequest) kmsg.Response {
	reply := h.produce(ctx, &server.Request{Session: &server.Session{Peer: true}, Body: req}, req)
	if reply.Pending != nil {
		reply = reply.Pending.Wait(ctx)
	}
	return reply.Response
}

// scheduleNotices is the row of the request in which a schedule's partitions tell each other of their records' IDs.
func (h *Handlers) scheduleNotices() row {
	fromLeaders := serve(0, 0, func(ctx context.Context, _ *server.Request, req *kmsg.EnvelopeRequest) kmsg.Response {
		return h.Schedules.AnswerPeer(ctx, req)
	}, anyone)
	fromLeaders.PeerOnly = true
	return fromLeaders
}

// acksFor makes acks=1 count as acks=all where other partitions must hear of the write, which they do once it is committed.
func acksFor(receipt *schedule.Receipt, asked int16) int16 {
	if asked == 1 && receipt.Needed() {
		return replica.AcksAll
	}
	return asked
}

func isDelivery(r *server.Request, records []byte) bool {
	return r.Peer && len(records) >= batch.HeaderSize && storage.IsScheduleProducer(batch.Batch(records).ProducerID())
}

// deliveryRules keeps only the codec of a topic's rules. The records were judged
// when they were scheduled, and nobody is left to hear of a refusal.
func deliveryRules(r batch.Rules) batch.Rules {
	r.MaxBytes, r.MaxRecordBytes, r.Compacted, r.BeforeMaxMs, r.AfterMaxMs = math.MaxInt32, 0, false, -1, -1
	return r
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
