package produce

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// appendVersion is the version of Produce whose rules an Appender follows. It names topics by ID, so a batch cannot land
	// in a newer topic of the same name.
	appendVersion = 13
	// appendTimeout bounds the leader's wait for the commit.
	appendTimeout = 5 * time.Second
)

// Appender writes batches that the broker itself has made, to a partition on any broker.
//
// Coordinators do not use it for their own partitions. Their writes must fail unless they land in the leader epoch whose
// log they have loaded, so they hold a replica.Leader.
type Appender interface {
	// Append returns nil once the batch is committed, as for acks=all. After an error the batch may or may not be in the log,
	// and it may be sent more than once, so its producer ID and sequence must let the log drop a repeat. The caller must not
	// change the batch afterwards. NETWORK_EXCEPTION means that the leader gave no answer.
	Append(ctx context.Context, topicID [16]byte, partition int32, b batch.Batch) error
}

// Append implements Appender. The batch is validated on its leader, like any other.
func (p *Pipeline) Append(ctx context.Context, topicID [16]byte, partition int32, b batch.Batch) error {
	ref := replica.Ref{TopicID: topicID, Partition: partition, ByID: true}
	leader, ok := leaderOf(p.opts.Images.Current(), ref)
	switch {
	case !ok:
		return kerr.LeaderNotAvailable
	case leader.id == p.opts.NodeID:
		return p.appendLocally(ctx, ref, b)
	}

	// A broker that is paused would hold the call until its timeout, so the wait ends as soon as another is the one to ask.
	leaderChanged := func(img *image.Image) bool {
		current, ok := leaderOf(img, ref)
		return !ok || current != leader
	}
	call := p.peers.linkTo(leader).Send(remoteBatch{ref, b}, 1)
	return call.Wait(ctx, p.opts.Images, leaderChanged)[0]
}

func (p *Pipeline) appendLocally(ctx context.Context, ref replica.Ref, b batch.Batch) error {
	r := &Request{Version: appendVersion, Acks: replica.AcksAll, Timeout: appendTimeout, FromBroker: true}
	r.Add(ref, b)
	p.Produce(ctx, r, func() {})
	r.Wait(ctx)
	return r.Result(0).Err
}

// incarnation is one run of a broker, from its registration to its stop.
type incarnation struct {
	id    int32
	epoch int64
}

func leaderOf(img *image.Image, ref replica.Ref) (leader incarnation, ok bool) {
	state := ref.In(img).Partition(ref.Partition)
	if state == nil {
		return incarnation{}, false
	}
	broker := img.Broker(state.Leader)
	if broker == nil {
		return incarnation{}, false
	}
	return incarnation{broker.ID, broker.Epoch}, true
}
