package server

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// Session is what is known about a connection.
type Session struct {
	// Listener is the name of the listener that accepted the connection.
	Listener string
	// Peer is set if the other side is a broker, which the peer port has authenticated, or this broker itself.
	Peer                  bool
	LocalAddr, RemoteAddr net.Addr
	// Forwarded is set for a user of some broker's console. That broker has identified the user, who has only a client's rights.
	Forwarded bool
	// Encrypted is set if the connection has TLS.
	Encrypted bool
	// ClientIP is the client's address. It is the zero address on a pipe.
	ClientIP netip.Addr
	// ClientHost is the client's address as Kafka shows it, such as "/127.0.0.1".
	ClientHost string

	// Principal is who the client is, such as "User:alice". It is empty for a peer.
	Principal string
	// Login is nil unless the listener has SASL. Only inline handlers may call its methods, but for LimitWait.
	Login *auth.Login
	// Meter counts what the client does. It is nil for a peer.
	Meter *traffic.Meter

	// AltersUsers is set while a request that may delete the connection's own user is handled, so that its reply still goes out.
	AltersUsers atomic.Bool
	// LastCommit is the connection's last OffsetCommit from outside a group, by which a run of them is logged only once.
	LastCommit struct {
		Group string
		At    time.Time
		// Count is the length of the run.
		Count int
	}
}

// Request is one decoded request. The byte slices in Body point into a pooled frame, which is reused once the handler has
// returned. So are the Request and the Body of an inline Produce. Everything else may be kept.
type Request struct {
	*Session
	ClientID string
	Body     kmsg.Request

	// conn is set only for an inline handler.
	conn *conn
}

// FlushReplies sends the buffered replies to earlier requests. An inline handler calls it before it waits.
func (r *Request) FlushReplies() {
	if r.conn != nil {
		r.conn.maybeFlush(1)
	}
}

// Reply is a handler's answer. The zero Reply sends nothing, as acks=0 needs.
type Reply struct {
	// Response is sent at the request's version.
	Response kmsg.Response
	// Records is for Fetch. It has one entry for each partition of Response in order, which is nil where the partition has
	// no records. The server releases them.
	Records []protocol.Records
	// Memory, if set, holds Response. The server releases it once that is encoded.
	Memory interface{ Release() }
	// Pending, if set, stands for all the other fields. Pending replies are finished in the order of their requests.
	Pending Pending
	// Close closes the connection, after Response if there is one.
	Close bool
	// Cause, if set, is logged as the reason for Close.
	Cause error
}

// Pending is a reply that has to wait for something.
type Pending interface {
	// Ready reports whether Wait would return without blocking.
	Ready() bool
	// Wait is called exactly once, even if the client has gone. ctx ends on a disconnect or a shutdown.
	Wait(ctx context.Context) Reply
}

// LongPoll is a Pending that the connection's reader may wait for by itself. Most polls end soon, and a second goroutine
// for each would cost a consumer that keeps up a good part of its CPU.
type LongPoll interface {
	Pending
	// WaitAtMost returns once the reply is Ready, or else after the given time.
	WaitAtMost(ctx context.Context, limit time.Duration)
}

// Handler answers one request. Its context ends on a disconnect or a shutdown.
type Handler func(context.Context, *Request) Reply

// API is one row of the table of what the broker serves.
type API struct {
	Key                    int16
	MinVersion, MaxVersion int16
	// Inline has the handler run on the connection's reader, which saves a goroutine switch. The reader cannot notice a
	// disconnect meanwhile, so such a handler returns a Pending for any long wait. Other handlers may block.
	Inline bool
	// PeerOnly hides the API from client ports.
	PeerOnly bool
	Handle   Handler
}

// Name returns the API's name, such as "JoinGroup".
func (a API) Name() string { return private.NameForKey(a.Key) }

// Advertised returns the API's entry in an ApiVersions response.
func (a API) Advertised() kmsg.ApiVersionsResponseApiKey {
	entry := kmsg.ApiVersionsResponseApiKey{ApiKey: a.Key, MinVersion: a.MinVersion, MaxVersion: a.MaxVersion}
	if a.Key == int16(kmsg.Produce) {
		// Kafka does the same, because librdkafka before 2.11.1 will not compress otherwise.
		entry.MinVersion = 0
	}
	return entry
}

func (a API) supports(version int16) bool { return a.MinVersion <= version && version <= a.MaxVersion }
