// Package protocol owns the Kafka wire format above the message bodies: frames,
// request and response headers, size limits, the errors that reach clients, and
// the client that one broker uses to talk to another. Bodies are kmsg's, except
// on the Produce and Fetch paths, which are written by hand to avoid copies.
//
// Nothing that a client sends may cause a panic, or an allocation out of
// proportion to the limits in limits.go. The package takes no lock across I/O.
//
// This package is not a supported API.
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

// Records is a range of log bytes in a Fetch reply.
type Records interface {
	Len() int
	// CopyTo fills p, whose length is Len().
	CopyTo(p []byte) error
	// SendTo writes the bytes to c, with sendfile when both ends allow it.
	SendTo(c net.Conn) error
	// Release is called once, after the last use.
	Release()
}
