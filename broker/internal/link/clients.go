package link

import (
	"context"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// Dialer connects to a broker.
type Dialer func(ctx context.Context, broker int32) (net.Conn, error)

// To returns a function that connects to one broker, as New takes it.
func (d Dialer) To(broker int32) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) { return d(ctx, broker) }
}

// Clients keeps one connection to each broker that it has sent a request to. Requests to different brokers may run at once, and
// those to one broker take turns.
type Clients struct {
	dial     Dialer
	clientID string

	mu       sync.Mutex
	byBroker map[int32]*protocol.Client // It is guarded by mu.
}

// NewClients returns a Clients that has no connections yet. Its requests carry clientID.
func NewClients(dial Dialer, clientID string) *Clients {
	return &Clients{dial: dial, clientID: clientID, byBroker: make(map[int32]*protocol.Client)}
}

// Request sends req to a broker, and waits for the response or the end of ctx. R must be the type of req's response. Byte slices in
// the response stay valid until the next request to that broker.
func Request[R kmsg.Response](ctx context.Context, c *Clients, broker int32, req kmsg.Request) (none R, err error) {
	resp, err := c.client(broker).Do(ctx, req)
	if err != nil {
		return none, err
	}
	return resp.(R), nil
}

func (c *Clients) client(broker int32) *protocol.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byBroker[broker] == nil {
		c.byBroker[broker] = protocol.NewClient(c.dial.To(broker), c.clientID)
	}
	return c.byBroker[broker]
}

// HangUp closes every connection, which fails the requests in progress. A later request dials again.
func (c *Clients) HangUp() {
	c.mu.Lock()
	clients := c.byBroker
	c.byBroker = make(map[int32]*protocol.Client)
	c.mu.Unlock()

	for _, client := range clients {
		client.Close()
	}
}
