package inspect

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// requestTimeout is all that one silent broker adds to a page or a scrape, since it is not asked a second time.
const requestTimeout = 3 * time.Second

// View is the cluster as of one metadata image. It serves one page or scrape, and is then closed.
type View struct {
	*image.Image
	clients *link.Clients
	// replicas is nil unless WithReplicas has been called.
	replicas *replica.Manager
	// failures has the first error of each broker that has failed.
	failures map[int32]error
}

// Open returns a View, which connects to brokers as it needs them. dial must reach every broker that the View is asked about,
// which may include this one.
func Open(img *image.Image, dial link.Dialer) *View {
	return &View{Image: img, clients: link.NewClients(dial, "klamm-inspect"), failures: make(map[int32]error)}
}

// WithReplicas has the View read the offsets of the partitions that this broker leads from memory, and returns it.
func (v *View) WithReplicas(replicas *replica.Manager) *View {
	v.replicas = replicas
	return v
}

// Close closes the View's connections.
func (v *View) Close() { v.clients.HangUp() }

// Failures says, by broker, why its part is missing from the answers so far.
func (v *View) Failures() map[int32]error { return v.failures }

// ask sends a request to a broker, unless that has failed before.
func ask[R kmsg.Response](ctx context.Context, v *View, broker int32, req kmsg.Request) (none R, err error) {
	if err := v.failures[broker]; err != nil {
		return none, err
	}
	resp, err := request[R](ctx, v.clients, broker, req)
	if err != nil {
		v.failures[broker] = err
	}
	return resp, err
}

// request does not touch the View, so it may run in several goroutines at once.
func request[R kmsg.Response](ctx context.Context, clients *link.Clients, broker int32, req kmsg.Request) (none R, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := link.Request[R](ctx, clients, broker, req)
	if err != nil {
		return none, fmt.Errorf("broker %d: %w", broker, err)
	}
	return resp, nil
}

// leader returns image.NoLeader for a partition that is offline or does not exist.
func (v *View) leader(tp protocol.TopicPartition) int32 {
	p := v.Topic(tp.Topic).Partition(tp.Partition)
	if p == nil {
		return image.NoLeader
	}
	return p.Leader
}
