package protocol

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Versions at which Produce's layout changed.
const (
	produceMinVersion      = 3
	produceFlexibleVersion = 9
	produceTopicIDVersion  = 13
	produceMaxVersion      = 13
)

var errProduceCount = fmt.Errorf("a list is null, cut off, or longer than %d items", MaxProducePartitions)

// ProduceDecoder holds a request together with room for one topic and one partition. The usual request has no more, so a
// connection that keeps a ProduceDecoder allocates nothing for it. The zero value is ready.
type ProduceDecoder struct {
	request   kmsg.ProduceRequest
	topic     [1]kmsg.ProduceRequestTopic
	partition [1]kmsg.ProduceRequestTopicPartition
	// These are the last ones seen, since the next request is likely to have the same.
	transactionalID, topicName string
}

// Decode is DecodeRequest for a frame that holds a Produce. The request is valid until Reset or the next Decode.
func (p *ProduceDecoder) Decode(frame []byte) (clientID []byte, req kmsg.Request, err error) {
	prefix := ParsePrefix(frame)
	r := kbin.Reader{Src: frame[PrefixLen:]}
	clientID = readClientID(&r)
	p.Reset()
	if err := p.decodeBody(&r, prefix.Version); err != nil {
		return nil, nil, malformed(prefix, err)
	}
	return clientID, &p.request, nil
}

// Reset lets go of the last request's frame and lists. It keeps no name longer than a topic's may be.
func (p *ProduceDecoder) Reset() {
	const maxKeptName = 249
	if len(p.transactionalID) > maxKeptName || len(p.topicName) > maxKeptName {
		p.transactionalID, p.topicName = "", ""
	}
	*p = ProduceDecoder{transactionalID: p.transactionalID, topicName: p.topicName}
}

// intern sets last to text and returns it. It allocates only if they differ.
func intern(last *string, text []byte) string {
	if *last != string(text) {
		*last = string(text)
	}
	return *last
}

// decodeBody decodes a Produce request, from the header's tagged fields on. It differs from kmsg's decoder in that its
// memory does not grow with the frame, which may be very large: lists are limited and tagged fields are skipped. The records
// are not copied.
func (p *ProduceDecoder) decodeBody(r *kbin.Reader, version int16) error {
	if version < produceMinVersion || version > produceMaxVersion {
		return errNoSuchVersion
	}

	d := decoder{Reader: *r, flexible: version >= produceFlexibleVersion}
	d.tags()
	req := &p.request
	req.Version = version
	if id := d.text(); id != nil {
		intern(&p.transactionalID, id)
		req.TransactionID = &p.transactionalID
	}
	req.Acks = d.Int16()
	req.TimeoutMillis = d.Int32()

	topics := d.count(MaxProducePartitions)
	req.Topics = slices.Grow(p.topic[:0], topics)[:topics]

	// The topics' lists of partitions are cut from spare. When it runs out, the next is made large enough for one partition in
	// each remaining topic, so that a request for many small topics does not allocate for each.
	spare, allowed := p.partition[:], MaxProducePartitions
	for i := range req.Topics {
		topic := &req.Topics[i]
		if version >= produceTopicIDVersion {
			topic.TopicID = d.Uuid()
		} else {
			topic.Topic = intern(&p.topicName, d.text())
		}
		n := d.count(allowed)
		if n > len(spare) {
			spare = make([]kmsg.ProduceRequestTopicPartition, n+topics-1-i)
		}
		topic.Partitions, spare = spare[:n:n], spare[n:]
		allowed -= n

		for j := range topic.Partitions {
			topic.Partitions[j].Partition = d.Int32()
			topic.Partitions[j].Records = d.bytes()
			d.tags()
		}
		d.tags()
	}
	d.tags()
	if d.err != nil {
		return d.err
	}
	return d.Complete()
}

// decoder reads the fields whose form depends on whether a version is flexible (KIP-482). Errors stick, in err or in the
// Reader, so a caller checks both once, at the end.
type decoder struct {
	kbin.Reader
	flexible bool
	err      error
}

func (d *decoder) tags() {
	if d.flexible {
		skipTags(&d.Reader)
	}
}

// length reads the length of a list or a byte string, which is -1 for null.
func (d *decoder) length() int {
	if d.flexible {
		return int(d.Uvarint()) - 1
	}
	return int(d.Int32())
}

// count reads the length of a list that may not be null. It refuses a length that the remaining bytes could not fill, so
// that a small frame cannot cause a large allocation.
func (d *decoder) count(limit int) int {
	const smallestItem = 3
	n := d.length()
	if n < 0 || n > limit || n > len(d.Src)/smallestItem {
		d.err = errProduceCount
		return 0
	}
	return n
}

func (d *decoder) bytes() []byte { return d.nullable(d.length()) }

// text reads a string, or nil for null. The result points into the frame.
func (d *decoder) text() []byte {
	if !d.flexible {
		return d.nullable(int(d.Int16()))
	}
	text := d.bytes()
	if len(text) > MaxStringLen {
		d.err = errLongString
		return nil
	}
	return text
}

func (d *decoder) nullable(n int) []byte {
	if n < 0 {
		return nil
	}
	return d.Span(n)
}
