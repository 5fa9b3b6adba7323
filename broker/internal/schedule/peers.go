package schedule

import (
	"context"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Messages travel between brokers as the data of an Envelope request, which Klamm serves only on the peer port. The data of the
// reply is an int16 error code for each message.

// sendMessage returns nil once a broker, which may be this one, has taken in msg. It gives up when an image newer than meta shows that
// the first recipient has another leader epoch.
func (m *Manager) sendMessage(ctx context.Context, meta *metadata, broker int32, msg message) error {
	if broker == m.opts.NodeID {
		ctx, cancel := context.WithTimeout(ctx, receiveTimeout)
		defer cancel()
		return m.receiveMessage(ctx, msg)
	}

	recipient := msg.to[0]
	leaderChanged := func(img *image.Image) bool {
		p := img.TopicByID(msg.topic).Partition(recipient.partition)
		return img.Index() > meta.image.Index() && (p == nil || p.LeaderEpoch != recipient.epoch)
	}
	return m.linkTo(broker).Send(msg, 1).Wait(ctx, m.opts.Images, leaderChanged)[0]
}

func (m *Manager) linkTo(broker int32) *link.Link[message] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[broker] == nil {
		m.links[broker] = link.New(m.ctx, &m.tasks, m.opts.DialBroker.To(broker), exchangeMessages)
	}
	return m.links[broker]
}

// hangUpOnRestartedBrokers closes the idle connections to brokers that have restarted or gone between two images. After a power cut
// such a connection leads nowhere, and would hold a message until its timeout.
func (m *Manager) hangUpOnRestartedBrokers(before, after *image.Image) {
	m.mu.Lock()
	links := maps.Clone(m.links)
	m.mu.Unlock()

	for broker, peer := range links {
		if brokerEpoch(before, broker) != brokerEpoch(after, broker) {
			peer.HangUp()
		}
	}
}

// brokerEpoch returns -1 for a broker that is not registered.
func brokerEpoch(img *image.Image, id int32) int64 {
	broker := img.Broker(id)
	if broker == nil {
		return -1
	}
	return broker.Epoch
}

// exchangeMessages is the link.Exchange of messages.
func exchangeMessages(ctx context.Context, client *protocol.Client, messages []message) ([]error, error) {
	answer, err := client.Do(ctx, &kmsg.EnvelopeRequest{RequestData: encodeMessages(messages)})
	if err != nil {
		return nil, err
	}
	resp := answer.(*kmsg.EnvelopeResponse)
	if resp.ErrorCode != 0 || len(resp.ResponseData) != 2*len(messages) {
		return nil, fmt.Errorf("the reply to %d messages has %d bytes and the error code %d",
			len(messages), len(resp.ResponseData), resp.ErrorCode)
	}

	codes := kbin.Reader{Src: resp.ResponseData}
	errs := make([]error, len(messages))
	for i := range errs {
		errs[i] = kerr.ErrorForCode(codes.Int16())
	}
	return errs, nil
}

// AnswerPeer takes in the messages of another broker's schedule partitions.
func (m *Manager) AnswerPeer(ctx context.Context, req *kmsg.EnvelopeRequest) kmsg.Response {
	messages, err := decodeMessages(req.RequestData)
	if err != nil {
		return &kmsg.EnvelopeResponse{ErrorCode: kerr.InvalidRequest.Code}
	}

	ctx, cancel := context.WithTimeout(ctx, receiveTimeout)
	defer cancel()
	resp := new(kmsg.EnvelopeResponse)
	for _, msg := range messages {
		err := m.receiveMessage(ctx, msg)
		resp.ResponseData = kbin.AppendInt16(resp.ResponseData, protocol.Code(err))
	}
	return resp
}
