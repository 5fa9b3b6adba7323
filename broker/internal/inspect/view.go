// Package inspect reads the whole cluster's state for the console and the metrics.
// It asks each broker what a client would ask, with a peer's rights, so callers
// decide what their user may see.
//
// A View belongs to one goroutine. The package takes no locks.
package inspect

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// requestTimeout is what one silent broker adds to a page or a scrape.
const requestTimeout = 3 * time.Second

// Dialer connects to a broker, this one included.
type Dialer func(ctx context.Context, node int32) (net.Conn, error)

// View is the cluster as of one metadata image.
type View struct {
	*image.Image
	dial    Dialer
	clients map[int32]*protocol.Client
	failed  map[int32]error
}

// Open returns a View, which connects to brokers as it needs them.
func Open(img *image.Image, dial Dialer) *View {
	return &View{Image: img, dial: dial, clients: make(map[int32]*protocol.Client), failed: make(map[int32]error)}
}

// Close hangs up.
func (v *View) Close() {
	for _, c := range v.clients {
		c.Close()
	}
}

// Failures says, by broker, why its part is missing from the answers so far.
func (v *View) Failures() map[int32]error { return v.failed }

// ask gives up on a broker after its first failure.
func ask[R kmsg.Response](ctx context.Context, v *View, node int32, req kmsg.Request) (none R, err error) {
	if err := v.failed[node]; err != nil {
		return none, err
	}
	resp, err := do[R](ctx, v.client(node), node, req)
	if err != nil {
		v.failed[node] = err
	}
	return resp, err
}

func (v *View) client(node int32) *protocol.Client {
	if v.clients[node] == nil {
		v.clients[node] = protocol.NewClient(func(ctx context.Context) (net.Conn, error) { return v.dial(ctx, node) }, "klamm-inspect")
	}
	return v.clients[node]
}

func do[R kmsg.Response](ctx context.Context, client *protocol.Client, node int32, req kmsg.Request) (none R, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := client.Do(ctx, req)
	if err != nil {
		return none, fmt.Errorf("broker %d: %w", node, err)
	}
	return resp.(R), nil
}

func (v *View) leader(tp protocol.TopicPartition) int32 {
	if p := v.Topic(tp.Topic).Partition(tp.Partition); p != nil {
		return p.Leader
	}
	return image.NoLeader
}
