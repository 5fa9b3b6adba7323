package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// The APIs in this file exist only on the peer port.

// EnvelopeAnswerer answers the Envelope requests that brokers send each other.
type EnvelopeAnswerer interface {
	AnswerPeer(ctx context.Context, req *kmsg.EnvelopeRequest) kmsg.Response
}

// envelope serves Envelope, in which brokers wrap messages that Kafka's protocol has no request for.
func (h *Handlers) envelope(ctx context.Context, _ *server.Request, req *kmsg.EnvelopeRequest) kmsg.Response {
	return h.Envelopes.AnswerPeer(ctx, req)
}

// writeShareGroupState serves WriteShareGroupState, by which a partition's leader reaches a share group's coordinator.
func (h *Handlers) writeShareGroupState(ctx context.Context, _ *server.Request, req *kmsg.WriteShareGroupStateRequest) kmsg.Response {
	return h.Shares.AnswerPeer(ctx, req)
}
