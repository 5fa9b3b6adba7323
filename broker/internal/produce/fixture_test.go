package produce

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// fixture is a Pipeline on one broker's replicas. It is also the Pipeline's transaction coordinator and Validator.
type fixture struct {
	*replicatest.Node
	pipeline *Pipeline
	rights   Rights
	images   *image.Feed

	verifyErr error   // What the coordinator answers.
	receipt   Receipt // What the Validator gives each batch.
	// answer is how the other brokers answer.
	answer func(*kmsg.ProduceRequest) *kmsg.ProduceResponse
}

func newFixture(t *testing.T, partitions ...image.Partition) *fixture {
	f := &fixture{Node: replicatest.Start(t, nil, partitions...), images: image.NewFeed()}
	f.images.Publish(f.Image)
	dial := func(context.Context, int32) (net.Conn, error) { return fakeLeader(f.answer), nil }
	f.pipeline = New(Options{NodeID: 1, Config: f.Config, Replicas: f.Manager, Images: f.images, DialBroker: dial})
	f.pipeline.SetHooks(Hooks{Transactions: f, Validator: f})
	t.Cleanup(f.pipeline.Close)
	return f
}

func (f *fixture) Verify(_ context.Context, _ string, _ int64, _ int16, partitions []protocol.TopicPartition, _ bool) []error {
	errs := make([]error, len(partitions))
	for i := range errs {
		errs[i] = f.verifyErr
	}
	return errs
}

func (f *fixture) Check(storage.ID, *config.Topic, *storage.Append, fairshare.Client, time.Time) (Receipt, error) {
	return f.receipt, nil
}

func (f *fixture) AwaitEffect(context.Context, string, int32) error { return nil }

// send has a client send one batch to partition 0 with acks=all, and waits for the outcome.
func (f *fixture) send(clientID string, b batch.Batch) Result {
	r := &Request{Version: 13, Acks: replica.AcksAll, Timeout: time.Second, Sender: fairshare.Client{Host: "/host", ID: clientID}}
	r.Rights = f.rights
	if b.Transactional() {
		r.TransactionalID = new("txn")
	}
	r.Add(replicatest.Ref(0), b)
	f.pipeline.Produce(context.Background(), r, func() {})
	r.Wait(context.Background())
	return r.Result(0)
}
