package txn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

const (
	testID        = "orders"
	testTimeoutMs = 60_000
	firstID       = 1000
)

func partition(topic string, index int32) protocol.TopicPartition {
	return protocol.TopicPartition{Topic: topic, Partition: index}
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// cluster is two coordinators over one transaction log of one partition. At first broker 1 leads that log and the
// topic "near", and broker 2 leads "far". The embedded coordinator is the log's leader.
type cluster struct {
	*Coordinator
	t       failer
	tb      testing.TB
	ctx     context.Context
	brokers map[int32]*Coordinator
	img     *image.Image
	log     *coordtest.Log
	epochs  map[string]int32
	conns   sync.WaitGroup

	mu       sync.Mutex
	nextID   int64
	noIDs    bool
	onMarker func(ctx context.Context, broker int32, m replica.Marker) error
	markers  []replica.Marker // those that were written
	requests int              // between brokers
	accepted []net.Conn
}

func scenario(t *testing.T, script func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, t)
		defer c.close()
		script(c)
	})
}

func newCluster(t failer, tb testing.TB) *cluster {
	topic, cfg := new(coordtest.Topic), config.Defaults()
	c := &cluster{
		t: t, tb: tb, ctx: context.Background(), img: image.Empty(), log: topic.Partition(0), nextID: firstID,
		brokers: map[int32]*Coordinator{}, epochs: map[string]int32{},
	}
	for _, id := range []int32{1, 2} {
		c.brokers[id] = New(Options{
			NodeID: id, Config: func() *config.Broker { return cfg }, Open: topic.Open,
			AllocateProducerIDs: c.allocate, DialBroker: c.dial, CommitAwaitsMarkers: func(*image.Topic) bool { return false },
			WriteMarkers: func(ctx context.Context, markers []replica.Marker) []error { return c.store(ctx, id, markers) },
		})
	}
	c.apply(&image.FeatureRecord{Name: image.TransactionVersion, Level: 2})
	c.lead("near", 1)
	c.lead("far", 2)
	c.lead(systopic.Transactions, 1)
	return c
}

func (c *cluster) close() {
	for _, b := range c.brokers {
		b.Close()
	}
	c.conns.Wait()
}

func (c *cluster) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// allocate gives blocks of two, so that tests run out often.
func (c *cluster) allocate(context.Context) (first, count int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.noIDs {
		return 0, 0, errors.New("no controller")
	}
	c.nextID += 2
	return c.nextID - 2, 2, nil
}

func (c *cluster) store(ctx context.Context, broker int32, markers []replica.Marker) []error {
	errs := make([]error, len(markers))
	for i, m := range markers {
		c.mu.Lock()
		hook := c.onMarker
		c.mu.Unlock()
		if hook != nil {
			errs[i] = hook(ctx, broker, m)
		}
		if errs[i] == nil {
			c.locked(func() { c.markers = append(c.markers, m) })
		}
	}
	return errs
}

func (c *cluster) dial(_ context.Context, broker int32) (net.Conn, error) {
	client, server := net.Pipe()
	c.locked(func() { c.accepted = append(c.accepted, server) })
	c.conns.Go(func() {
		defer server.Close()
		for c.serve(broker, server) == nil {
		}
	})
	return client, nil
}

func (c *cluster) serve(broker int32, conn net.Conn) error {
	size := make([]byte, protocol.SizeLen)
	if _, err := io.ReadFull(conn, size); err != nil {
		return err
	}
	frame := make([]byte, protocol.FrameSize(size))
	if _, err := io.ReadFull(conn, frame); err != nil {
		return err
	}
	frame = append(size, frame...)
	_, req, err := protocol.DecodeRequest(frame)
	if err != nil {
		return err
	}
	c.locked(func() { c.requests++ })
	var resp kmsg.Response
	switch b := c.brokers[broker]; req := req.(type) {
	case *kmsg.WriteTxnMarkersRequest:
		resp = MarkersResponse(req, c.store(b.ctx, broker, DecodeMarkers(req, true)))
	case *kmsg.AddPartitionsToTxnRequest:
		resp = b.AnswerChecks(b.ctx, req)
	}
	var w protocol.Responses
	if err := w.Add(protocol.ParsePrefix(frame).CorrelationID, resp, nil); err != nil {
		return err
	}
	return w.Flush(conn, func() {})
}

func (c *cluster) publish(img *image.Image) {
	c.img = img
	for _, b := range c.brokers {
		b.Reconcile(img)
	}
	synctest.Wait()
}

func (c *cluster) apply(records ...image.Record) {
	img, err := c.img.With(records...)
	c.is(err, nil)
	c.publish(img)
}

// lead moves a topic to a broker, in the next leader epoch. The transaction log keeps what was not committed.
func (c *cluster) lead(topic string, broker int32) {
	partitions := int32(2)
	if topic == systopic.Transactions {
		partitions, c.Coordinator = 1, c.brokers[broker]
	}
	c.publish(coordtest.WithTopic(c.tb, c.img, topic, partitions, broker, c.epochs[topic]))
	c.epochs[topic]++
}

func (c *cluster) failOver() { c.lead(systopic.Transactions, 3-c.opts.NodeID) }

// seed puts an idle transactional ID into the log, as an earlier coordinator would have.
func (c *cluster) seed(p Producer) {
	c.is(c.shards.Do(c.ctx, 0, func(m *machine) error {
		t := &transaction{id: testID, state: state{Producer: p, nextID: noID}}
		return m.write(t, t.afterInit(p, noEpoch, testTimeoutMs, m.Clock().NowMs()))
	}), nil)
}

func (c *cluster) hookMarkers(hook func(context.Context, int32, replica.Marker) error) {
	c.locked(func() { c.onMarker = hook })
}

// stallMarkers holds up all markers until the returned function is called.
func (c *cluster) stallMarkers() (release func()) {
	gate := make(chan struct{})
	c.hookMarkers(func(ctx context.Context, _ int32, _ replica.Marker) error {
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return kerr.RequestTimedOut
		}
	})
	return func() { close(gate); synctest.Wait() }
}

func (c *cluster) refuseAppends(err error) {
	c.log.OnAppend(func(*storage.Append) error { return err })
}

func (c *cluster) is(got, want error) {
	c.t.Helper()
	if !errors.Is(got, want) {
		c.t.Fatalf("got error %v, want %v", got, want)
	}
}

func (c *cluster) equal(got, want any) {
	c.t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		c.t.Fatalf("got %s, want %s", g, w)
	}
}

func (c *cluster) init(held Producer) (Producer, error) {
	return c.InitProducer(c.ctx, testID, held, testTimeoutMs)
}

func (c *cluster) must(p Producer, err error) Producer {
	c.t.Helper()
	c.is(err, nil)
	return p
}

func (c *cluster) add(p Producer, mode Mode, partitions ...protocol.TopicPartition) error {
	return errors.Join(c.AddPartitions(c.ctx, testID, p, partitions, mode)...)
}

// begin opens a transaction on near-0 and far-0.
func (c *cluster) begin(p Producer, mode Mode) {
	c.t.Helper()
	c.is(c.add(p, mode, partition("near", 0), partition("far", 0)), nil)
}

func (c *cluster) end(p Producer, commit, bump bool) (Producer, error) {
	return c.End(c.ctx, testID, p, commit, bump)
}

func (c *cluster) shows(state string, p Producer) {
	c.t.Helper()
	synctest.Wait()
	d, err := c.Describe(c.ctx, testID)
	c.is(err, nil)
	c.equal([]any{d.State, d.Producer}, []any{state, p})
}

// wrote checks and forgets the markers written so far, as "topic-partition result id/epoch".
func (c *cluster) wrote(want ...string) {
	c.t.Helper()
	synctest.Wait()
	var got []string
	c.locked(func() {
		for _, m := range c.markers {
			result := map[bool]string{true: "commit", false: "abort"}[m.Commit]
			got = append(got, fmt.Sprintf("%s-%d %s %d/%d", m.Topic, m.Partition, result, m.ProducerID, m.ProducerEpoch))
		}
		c.markers = nil
	})
	slices.Sort(got)
	c.equal(got, want)
}

// logged decodes the transaction log with kmsg alone; a tombstone is the zero value with status Dead.
func (c *cluster) logged() []kmsg.TxnMetadataValue {
	var values []kmsg.TxnMetadataValue
	for _, b := range c.log.Batches() {
		c.is(b.Each(func(r batch.Record) (err error) {
			v := kmsg.TxnMetadataValue{State: kmsg.TransactionStateDead}
			if r.Value != nil {
				err = v.ReadFrom(slices.Clone(r.Value))
			}
			values = append(values, v)
			return err
		}), nil)
	}
	return values
}

// start runs f until it ends or blocks.
func start(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	synctest.Wait()
	return done
}

func second(_ Producer, err error) error { return err }
