package protocol

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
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
func CountItems(frame []byte) (int, error) {
	p, layouts := ParsePrefix(frame), requestLayouts()
	if p.Key < 0 || int(p.Key) >= len(layouts) || p.Version < 0 || int(p.Version) >= len(layouts[p.Key]) {
		return 0, malformed(p, errNoSuchVersion)
	}
	l := &layouts[p.Key][p.Version]
	c := counter{decoder: decoder{Reader: kbin.Reader{Src: frame[PrefixLen:]}, flexible: l.flexible}}
	c.nullable(int(c.Int16())) // the client ID
	c.tags()
	if c.skip(&l.body); c.err == nil {
		c.err = c.Complete()
	}
	if c.err != nil {
		return 0, malformed(p, c.err)
	}
	return c.items, nil
}

type counter struct {
	decoder
	items int
}

func (c *counter) going() bool { return c.err == nil && c.Ok() }

func (c *counter) add(items int) {
	if c.items += items; c.items > MaxRequestItems {
		c.err = errManyItems
	}
}

func (c *counter) skip(l *layout) {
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
		for c.add(n); n > 0 && c.going(); n-- {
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

func (c *counter) skipTagged() {
	n := int(c.Uvarint())
	for c.add(n); n > 0 && c.going(); n-- {
		c.Uvarint()
		c.add(len(c.Span(int(c.Uvarint()))) / 4) // kmsg decodes the tags that it knows, and they can nest
	}
}
