package schedule

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// Messages travel between brokers as the data of an Envelope request, which exists only on the peer port. The data of
// the reply is an error code for each message.

// message brings one partition's notices to the partitions of its schedule that one broker leads.
type message struct {
	topic      [16]byte
	from       leadership
	to         []leadership
	generation uint32 // of the sender's metadata
	tick       int64  // no order in the sender's log has a higher one in that generation
	notices    []notice
	// complete says that the receivers have now had all that the sender's partition acknowledged without them.
	complete bool
}

type leadership struct{ partition, epoch int32 }

var errBadMessage = errors.New("a schedule's message is malformed")

func encodeMessages(messages []message) []byte {
	b := kbin.AppendArrayLen(nil, len(messages))
	for _, m := range messages {
		b = kbin.AppendInt32(kbin.AppendInt32(kbin.AppendUuid(b, m.topic), m.from.partition), m.from.epoch)
		b = kbin.AppendArrayLen(b, len(m.to))
		for _, to := range m.to {
			b = kbin.AppendInt32(kbin.AppendInt32(b, to.partition), to.epoch)
		}
		b = kbin.AppendInt64(kbin.AppendUint32(b, m.generation), m.tick)
		b = kbin.AppendBool(appendNotices(b, m.notices), m.complete)
	}
	return b
}

func decodeMessages(data []byte) (messages []message, err error) {
	r := &kbin.Reader{Src: data}
	for count := r.ArrayLen(); count > 0 && r.Ok(); count-- {
		m := message{topic: r.Uuid(), from: leadership{r.Int32(), r.Int32()}}
		for receivers := r.ArrayLen(); receivers > 0 && r.Ok(); receivers-- {
			m.to = append(m.to, leadership{r.Int32(), r.Int32()})
		}
		m.generation = r.Uint32()
		m.tick = r.Int64()
		m.notices = readNotices(r)
		m.complete = r.Bool()
		messages = append(messages, m)
	}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, errBadMessage
	}
	return messages, nil
}

func exchangeMessages(ctx context.Context, client *protocol.Client, messages []message) ([]error, error) {
	answer, err := client.Do(ctx, &kmsg.EnvelopeRequest{RequestData: encodeMessages(messages)})
	if err != nil {
		return nil, err
	}
	resp := answer.(*kmsg.EnvelopeResponse)
	if resp.ErrorCode != 0 || len(resp.ResponseData) != 2*len(messages) {
		return nil, fmt.Errorf("the reply to %d messages has %d bytes and the error code %d", len(messages), len(resp.ResponseData), resp.ErrorCode)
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
		resp.ResponseData = kbin.AppendInt16(resp.ResponseData, protocol.Code(m.receive(ctx, msg)))
	}
	return resp
}
