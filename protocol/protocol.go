package protocol

import (
	"net"
	"strconv"
)

// TopicPartition names one partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String gives Kafka's form, such as "orders-3".
func (tp TopicPartition) String() string {
	return tp.Topic + "-" + strconv.Itoa(int(tp.Partition))
}

// Records is a range of log bytes in a Fetch reply. It lets the reply refer to a segment's file, so that large ranges reach
// the socket without passing through the broker's memory.
type Records interface {
	// Len is the size of the range in bytes.
	Len() int
	// CopyTo fills p, whose length is Len().
	CopyTo(p []byte) error
	// SendTo writes the bytes to c, with sendfile when both ends allow it.
	SendTo(c net.Conn) error
	// Release is called once, after the last use.
	Release()
}
