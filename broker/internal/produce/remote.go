package produce

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// maxSharedRequestBytes is the size up to which batches share a Produce request. A larger batch goes alone, so sharing never
// makes a request larger than the receiver would take from an ordinary producer.
const maxSharedRequestBytes = 1 << 20

var errMismatchedReply = errors.New("the reply does not match the request")

// remoteBatch is a batch for a partition that another broker leads.
type remoteBatch struct {
	ref   replica.Ref
	batch batch.Batch
}

// peerLinks holds a link to each broker that this one has appended to.
type peerLinks struct {
	dial func(ctx context.Context, id int32) (net.Conn, error)

	mu       sync.Mutex
	byBroker map[int32]*peerLink // Guarded by mu.
}

// peerLink is the link to one incarnation of a broker.
type peerLink struct {
	*link.Link[remoteBatch]
	brokerEpoch int64
	cancel      context.CancelFunc
	tasks       link.Tasks
}

// linkTo returns the link to a broker. One to an earlier incarnation is replaced, because its connections may lead nowhere
// and would hold a request until its timeout.
func (l *peerLinks) linkTo(broker incarnation) *peerLink {
	l.mu.Lock()
	old := l.byBroker[broker.id]
	if old != nil && old.brokerEpoch >= broker.epoch {
		l.mu.Unlock()
		return old
	}

	ctx, cancel := context.WithCancel(context.Background())
	dial := func(ctx context.Context) (net.Conn, error) { return l.dial(ctx, broker.id) }
	fresh := &peerLink{brokerEpoch: broker.epoch, cancel: cancel}
	fresh.Link = link.New(ctx, &fresh.tasks, dial, exchangeBatches)
	l.byBroker[broker.id] = fresh
	l.mu.Unlock()

	if old != nil {
		old.close()
	}
	return fresh
}

func (l *peerLinks) close() {
	l.mu.Lock()
	all := l.byBroker
	l.byBroker = nil
	l.mu.Unlock()

	for _, peer := range all {
		peer.close()
	}
}

func (l *peerLink) close() {
	l.cancel()
	l.tasks.Close()
	l.HangUp()
}

// exchangeBatches sends the batches in as few Produce requests as their sizes allow, and returns the outcome of each.
func exchangeBatches(ctx context.Context, client *protocol.Client, batches []remoteBatch) ([]error, error) {
	var outcomes []error
	for len(batches) > 0 {
		count := countSharing(batches)
		errs, err := sendRequest(ctx, client, batches[:count])
		switch {
		case err != nil && len(outcomes) == 0:
			return nil, err
		case err != nil:
			// The earlier batches keep their outcomes, so that a long queue on a slow link still makes progress.
			unanswered := protocol.Errorf(kerr.NetworkException, "%v", err)
			return append(outcomes, slices.Repeat([]error{unanswered}, len(batches))...), nil
		}
		outcomes = append(outcomes, errs...)
		batches = batches[count:]
	}
	return outcomes, nil
}

// sendRequest sends the batches in one request, and returns the outcome of each.
func sendRequest(ctx context.Context, client *protocol.Client, batches []remoteBatch) ([]error, error) {
	resp, err := client.Do(ctx, produceRequest(batches))
	if err != nil {
		return nil, err
	}
	topics := resp.(*kmsg.ProduceResponse).Topics
	if len(topics) != len(batches) {
		return nil, errMismatchedReply
	}

	errs := make([]error, len(topics))
	for i, topic := range topics {
		if len(topic.Partitions) != 1 {
			return nil, errMismatchedReply
		}
		errs[i] = kerr.ErrorForCode(topic.Partitions[0].ErrorCode)
	}
	return errs, nil
}

// countSharing returns how many of the first batches go into one request. It is at least one.
func countSharing(batches []remoteBatch) int {
	bytes := 0
	for i, each := range batches {
		bytes += len(each.batch)
		if i > 0 && bytes > maxSharedRequestBytes {
			return i
		}
	}
	return len(batches)
}

// produceRequest gives each batch a topic entry of its own, so that the reply lists the outcomes in the batches' order.
func produceRequest(batches []remoteBatch) *kmsg.ProduceRequest {
	req := &kmsg.ProduceRequest{Version: appendVersion, Acks: replica.AcksAll, TimeoutMillis: int32(appendTimeout.Milliseconds())}
	for _, each := range batches {
		req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{
			TopicID:    each.ref.TopicID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: each.ref.Partition, Records: each.batch}},
		})
	}
	return req
}
