package protocol

import (
	"bytes"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// MaxFixedRequestSize limits requests that hold a few strings and no list.
	MaxFixedRequestSize = 128 << 10
	// MaxListRequestSize limits all other requests but Produce. A Fetch for 50,000
	// partitions takes under 3 MiB.
	MaxListRequestSize = 4 << 20
	// MaxRequestItems limits the items of all the lists in a request. One byte can be an
	// item, which takes a hundred once it is decoded and several hundred to answer.
	MaxRequestItems = 200_000
	// MaxProducePartitions limits the topics, and the partitions, of one Produce.
	MaxProducePartitions = 100_000
	// MaxStringLen is Kafka's limit. Flexible versions can carry a longer string,
	// which no reply of an older version could then hold.
	MaxStringLen = math.MaxInt16
)

// MaxRequestSize returns the largest frame that a client may send for an API,
// given socket.request.max.bytes.
func MaxRequestSize(key int16, socketRequestMaxBytes int) int {
	switch kmsg.Key(key) {
	case kmsg.Produce:
		return socketRequestMaxBytes
	case kmsg.ApiVersions, kmsg.Heartbeat, kmsg.InitProducerID, kmsg.AddOffsetsToTxn, kmsg.EndTxn,
		kmsg.DescribeCluster, kmsg.ListGroups, kmsg.SASLHandshake, kmsg.SASLAuthenticate:
		return min(socketRequestMaxBytes, MaxFixedRequestSize)
	default:
		return min(socketRequestMaxBytes, MaxListRequestSize)
	}
}

var (
	errLongString = fmt.Errorf("a string is longer than %d bytes", MaxStringLen)
	errManyItems  = fmt.Errorf("it lists more than %d items", MaxRequestItems)
)

// CountItems returns how many list items and tagged fields a whole frame holds, without allocating. It enforces
// MaxRequestItems and MaxStringLen.
//
// A limit on bytes is not enough, because kmsg allocates a struct for every item before any handler can refuse it.
func CountItems(frame []byte) (int, error) {
	prefix, layouts := ParsePrefix(frame), requestLayouts()
	if prefix.Key >= private.FirstKey {
		return countJSONItems(frame)
	}
	knownKey := prefix.Key >= 0 && int(prefix.Key) < len(layouts)
	if !knownKey || prefix.Version < 0 || int(prefix.Version) >= len(layouts[prefix.Key]) {
		return 0, malformed(prefix, errNoSuchVersion)
	}
	request := &layouts[prefix.Key][prefix.Version]
	c := itemCounter{decoder: decoder{Reader: kbin.Reader{Src: frame[PrefixLen:]}, flexible: request.flexible}}

	// The rest of the header is the client ID, whose length is never compact, and tagged fields.
	c.nullable(int(c.Int16()))
	c.tags()
	c.skip(&request.body)
	if c.err == nil {
		c.err = c.Complete()
	}
	if c.err != nil {
		return 0, malformed(prefix, c.err)
	}
	return c.items, nil
}

// countJSONItems is CountItems for a private API. A comma follows every item of a list but the last, so their number is a bound.
func countJSONItems(frame []byte) (int, error) {
	items := bytes.Count(frame, []byte{','})
	if items > MaxRequestItems {
		return 0, malformed(ParsePrefix(frame), errManyItems)
	}
	return items, nil
}

// itemCounter steps over a request and adds up its items.
type itemCounter struct {
	decoder
	items int
}

func (c *itemCounter) ok() bool { return c.err == nil && c.Ok() }

func (c *itemCounter) add(items int) {
	c.items += items
	if c.items > MaxRequestItems {
		c.err = errManyItems
	}
}

// skip steps over one value. A list's length is counted before its items are read, so a huge one fails at once.
func (c *itemCounter) skip(l *layout) {
	switch l.form {
	case absentForm:
	case fixedForm:
		c.Span(l.size)
	case stringForm:
		c.text()
	case bytesForm:
		c.bytes()
	case optionalForm:
		if c.Int8() != -1 {
			c.skip(&l.parts[0])
		}
	case listForm:
		n := max(c.length(), 0)
		for c.add(n); n > 0 && c.ok(); n-- {
			c.skip(&l.parts[0])
		}
	case structForm:
		for i := range l.parts {
			c.skip(&l.parts[i])
		}
		if c.flexible {
			c.skipTagged()
		}
	}
}

// skipTagged steps over a struct's tagged fields.
func (c *itemCounter) skipTagged() {
	n := int(c.Uvarint())
	for c.add(n); n > 0 && c.ok(); n-- {
		c.Uvarint()
		value := c.Span(int(c.Uvarint()))
		// Kmsg decodes the tagged fields that it knows, and those can hold lists. Every four bytes count as an item.
		c.add(len(value) / 4)
	}
}
