package schedule

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
)

// message brings one partition's notices to those partitions of its schedule that one broker leads.
type message struct {
	topic [16]byte
	from  partitionEpoch
	to    []partitionEpoch
	// generation is that of the sender's metadata. The receiver waits until its own is as high.
	generation uint32
	// tick is above that of every order of this generation in the sender's log.
	tick    int64
	notices []notice
	// complete says that the receivers have now had all that the sender's partition acknowledged without them.
	complete bool
}

// partitionEpoch names one leader of a partition.
type partitionEpoch struct{ partition, epoch int32 }

func (p partitionEpoch) appendTo(b []byte) []byte {
	return kbin.AppendInt32(kbin.AppendInt32(b, p.partition), p.epoch)
}

func readPartitionEpoch(r *kbin.Reader) partitionEpoch {
	return partitionEpoch{partition: r.Int32(), epoch: r.Int32()}
}

var errBadMessage = errors.New("a schedule's message is malformed")

func encodeMessages(messages []message) []byte {
	b := kbin.AppendArrayLen(nil, len(messages))
	for _, msg := range messages {
		b = kbin.AppendUuid(b, msg.topic)
		b = msg.from.appendTo(b)
		b = kbin.AppendArrayLen(b, len(msg.to))
		for _, to := range msg.to {
			b = to.appendTo(b)
		}
		b = kbin.AppendUint32(b, msg.generation)
		b = kbin.AppendInt64(b, msg.tick)
		b = appendNotices(b, msg.notices)
		b = kbin.AppendBool(b, msg.complete)
	}
	return b
}

func decodeMessages(data []byte) (messages []message, err error) {
	r := &kbin.Reader{Src: data}
	for left := r.ArrayLen(); left > 0 && r.Ok(); left-- {
		messages = append(messages, readMessage(r))
	}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, errBadMessage
	}
	return messages, nil
}

func readMessage(r *kbin.Reader) (msg message) {
	msg.topic = r.Uuid()
	msg.from = readPartitionEpoch(r)
	for left := r.ArrayLen(); left > 0 && r.Ok(); left-- {
		msg.to = append(msg.to, readPartitionEpoch(r))
	}
	msg.generation = r.Uint32()
	msg.tick = r.Int64()
	msg.notices = readNotices(r)
	msg.complete = r.Bool()
	return msg
}
