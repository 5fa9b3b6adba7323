package server

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol"
)

// Session is what is known about a connection.
type Session struct {
	Listener string
	// Peer is set on the authenticated peer port.
	Peer                  bool
	LocalAddr, RemoteAddr net.Addr
	// ClientHost is the client's address as Kafka shows it: "/127.0.0.1".
	ClientHost string
	// Principal is who the client is, such as "User:alice".
	Principal string
	// Access is what it may do. It is nil, which allows everything, where rights are not limited.
	Access *auth.Access
	// Login is nil unless the listener has SASL. Only inline handlers may use it.
	Login *auth.Login
	// AltersUsers is set while a request that may delete the connection's own user is handled, so that its reply still goes out.
	AltersUsers atomic.Bool
	// LastCommit is the change log's note of the connection's last OffsetCommit from outside a group.
	LastCommit struct {
		Group string
		At    time.Time
	}
}

// Request is one decoded request. Body's byte slices alias a pooled frame, which
// is reused once the handler has returned; all else may be kept.
type Request struct {
	*Session
	ClientID string
	Body     kmsg.Request

	conn *conn // Set for an inline handler.
}

// FlushReplies sends the replies to earlier requests that have gathered. An inline handler calls it before it waits.
func (r *Request) FlushReplies() {
	if r.conn != nil {
		r.conn.flushIfIdle(1)
	}
}

// Reply is a handler's answer. The zero Reply sends nothing, as acks=0 needs.
type Reply struct {
	// Response is sent at the request's version.
	Response kmsg.Response
	// Records is for Fetch: one for each partition of Response in order, nil where
	// there are none. The server releases them.
	Records []protocol.Records
	// Pending stands for all the other fields, and is finished in arrival order.
	Pending Pending
	// Close hangs up, after Response if there is one.
	Close bool
	// Cause, if set, is logged as the reason for Close.
	Cause error
}

// Pending is a reply that has to wait for something.
type Pending interface {
	// Ready reports that Wait would not block.
	Ready() bool
	// Wait is always called, once. ctx ends on disconnect or shutdown.
	Wait(ctx context.Context) Reply
}

// API is one row of the table of what the broker serves.
type API struct {
	Key                    int16
	MinVersion, MaxVersion int16
	// Inline handlers run on the connection's reader, which meanwhile cannot
	// notice a disconnect: they return a Pending for any long wait. Others may block.
	Inline bool
	// PeerOnly APIs do not exist on client ports.
	PeerOnly bool
	Handle   func(context.Context, *Request) Reply
}

// Name is the API's name, such as "JoinGroup".
func (a API) Name() string { return kmsg.NameForKey(a.Key) }

// Advertised is the API's entry in an ApiVersions response.
func (a API) Advertised() kmsg.ApiVersionsResponseApiKey {
	entry := kmsg.ApiVersionsResponseApiKey{ApiKey: a.Key, MinVersion: a.MinVersion, MaxVersion: a.MaxVersion}
	if a.Key == int16(kmsg.Produce) {
		// As Kafka does: librdkafka before 2.11.1 will not compress otherwise.
		entry.MinVersion = 0
	}
	return entry
}
