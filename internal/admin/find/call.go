package find

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/private"
)

// callTimeout is how long a silent broker holds up a step. A call is answered within a small part of it.
const callTimeout = 10 * time.Second

// Cluster is how a search reaches the brokers.
type Cluster interface {
	// Leaders returns a topic's ID, and the leader of each of its partitions, which is negative if there is none. For a topic that
	// does not exist, it fails with UNKNOWN_TOPIC_OR_PARTITION.
	Leaders(ctx context.Context, topic string) (id [16]byte, leaders []int32, err error)
	// Broker returns what sends requests to that broker. Requests to several may run at once.
	Broker(id int32) kmsg.Requestor
}

// ThroughClient returns the Cluster of a client that was made with private.ClientOptions.
func ThroughClient(client *kgo.Client) Cluster { return clientCluster{client} }

type clientCluster struct{ client *kgo.Client }

func (c clientCluster) Broker(id int32) kmsg.Requestor { return c.client.Broker(int(id)) }

func (c clientCluster) Leaders(ctx context.Context, topic string) (id [16]byte, leaders []int32, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	metadata, err := kadm.NewClient(c.client).Metadata(ctx, topic)
	if err != nil {
		return id, nil, err
	}
	detail := metadata.Topics[topic]
	for _, p := range detail.Partitions.Sorted() {
		leaders = append(leaders, p.Leader)
	}
	return detail.ID, leaders, detail.Err
}

// call is one Search request and its outcome.
type call struct {
	broker int32
	args   private.SearchArgs

	result   private.SearchResult
	throttle time.Duration
	err      error
}

func (c *call) send(ctx context.Context, cluster Cluster) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := cluster.Broker(c.broker).Request(ctx, &private.SearchRequest{Args: c.args})
	if err != nil {
		c.err = fmt.Errorf("broker %d: %w", c.broker, err)
		// kgo has no exported error for a request that the broker does not list.
		if strings.Contains(err.Error(), "broker is too old") {
			c.err = fmt.Errorf("broker %d cannot search, as it is not Klamm or is an earlier release: %w", c.broker,
				kerr.UnsupportedVersion)
		}
		return
	}

	resp := answer.(*private.SearchResponse)
	c.result, c.throttle, c.err = resp.Result, time.Duration(resp.ThrottleMillis)*time.Millisecond, resp.Err()
	if c.err == nil && len(c.result.Partitions) != len(c.args.Cursors) {
		c.err = fmt.Errorf("broker %d answered for other partitions than it was asked for: %w", c.broker, kerr.UnknownServerError)
	}
}

func (c *call) refused() bool { return isFinal(c.err) }

// isFinal reports whether asking again is of no use. A broker says CORRUPT_MESSAGE only if no other replica has a copy.
func isFinal(err error) bool {
	code, coded := errors.AsType[*kerr.Error](err)
	return coded && (!code.Retriable || code.Code == kerr.CorruptMessage.Code)
}
