package replica

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const testEpoch = 7 // of every broker

var testTopicID = [16]byte{1}

type fakeCluster struct {
	changes chan controller.ISRChange
	cutOff  atomic.Bool
}

func (c *fakeCluster) AlterISR(_ context.Context, changes []controller.ISRChange) error {
	for _, change := range changes {
		c.changes <- change
	}
	return nil
}
func (c *fakeCluster) ReportLogEnds(context.Context, []controller.LogEnd) error      { return nil }
func (c *fakeCluster) ReportDamage(context.Context, []controller.PartitionRef) error { return nil }
func (c *fakeCluster) LeaseValid() bool                                              { return !c.cutOff.Load() }
func (c *fakeCluster) DialBroker(context.Context, int32) (net.Conn, error) {
	return nil, errors.New("no other broker runs")
}

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

// node is broker 1 of three, with the test as its controller, clients and followers.
type node struct {
	*Manager
	t       fataler
	disk    *vfs.Mem
	cluster *fakeCluster
	img     *image.Image
}

func startNode(t *testing.T, topicConfig map[string]string, partitions ...image.Partition) *node {
	n := openNode(t, topicConfig, partitions...)
	t.Cleanup(n.close)
	return n
}

func openNode(t fataler, topicConfig map[string]string, partitions ...image.Partition) *node {
	n := &node{t: t, disk: vfs.NewMem(), cluster: &fakeCluster{changes: make(chan controller.ISRChange, 1000)}, img: image.Empty()}
	cfg := config.Defaults()
	settings := func() *config.Broker { return cfg }
	store, err := storage.Open(storage.Options{FS: n.disk, Dir: "/data", NodeID: 1, Config: settings, Fatal: func(err error) { panic(err) }})
	if err != nil {
		t.Fatalf("open: %v", err)
	}
	n.Manager = New(Options{NodeID: 1, BrokerEpoch: testEpoch, Store: store, Cluster: n.cluster, Config: settings})
	records := []image.Record{
		&image.TopicRecord{Name: "t", ID: testTopicID},
		&image.ConfigsRecord{Kind: image.TopicConfig, Name: "t", Configs: topicConfig},
	}
	for id, rack := range []string{"a", "b", "c"} {
		records = append(records, &image.BrokerRecord{Broker: image.Broker{ID: int32(id + 1), Epoch: testEpoch, Rack: rack}})
	}
	for i := range partitions {
		records = append(records, &image.PartitionRecord{TopicID: testTopicID, Index: int32(i), Partition: &partitions[i]})
	}
	n.apply(records...)
	return n
}

func (n *node) close() {
	n.Close()
	if err := n.Store.Close(-1); err != nil {
		n.t.Fatalf("close: %v", err)
	}
}

func alone() image.Partition {
	return image.Partition{Replicas: []int32{1}, ISR: []int32{1}, Leader: 1, LossyEpoch: -1}
}

func replicated(isr ...int32) image.Partition {
	return image.Partition{Replicas: []int32{1, 2, 3}, ISR: isr, Leader: 1, LossyEpoch: -1}
}

func (n *node) apply(records ...image.Record) {
	var err error
	if n.img, err = n.img.With(records...); err != nil {
		n.t.Fatalf("apply: %v", err)
	}
	n.Reconcile(n.img)
}

func (n *node) state() *image.Partition { return n.img.Topic("t").Partitions[0] }

// change has the controller change partition 0.
func (n *node) change(edit func(*image.Partition)) {
	next := *n.state()
	next.PartitionEpoch++
	edit(&next)
	n.apply(&image.PartitionRecord{TopicID: testTopicID, Partition: &next})
}

func ref(partition int32) Ref { return Ref{TopicID: testTopicID, Partition: partition, ByID: true} }

func (n *node) offsets() storage.Offsets { return n.hosted(ref(0)).Log().Offsets() }

func oneRecord(h batch.Header, size int) batch.Batch {
	return batch.Build(h, []batch.Record{{Timestamp: time.Now().UnixMilli(), Key: []byte("k"), Value: make([]byte, size)}})
}

func (n *node) tryWrite(partition int32, b batch.Batch, acks int16) (Write, error) {
	return n.hosted(ref(partition)).Append(ref(partition), &storage.Append{Batch: b}, acks)
}

func (n *node) write(partition int32, size int, acks int16) Write {
	n.t.Helper()
	w, err := n.tryWrite(partition, oneRecord(batch.NoProducer(), size), acks)
	if err != nil {
		n.t.Fatalf("append: %v", err)
	}
	return w
}

// fetchOf asks for partition i from offsets[i], with no session and no wait.
func fetchOf(offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxBytes = 17, 1, 1<<20
	for i, offset := range offsets {
		addPosition(req, ref(int32(i)), position{offset: offset, maxBytes: 1 << 20, leaderEpoch: AnyEpoch, lastEpoch: -1})
	}
	return req
}

func asFollower(id int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.ReplicaState.ID, req.ReplicaState.Epoch, req.SessionEpoch = id, testEpoch, newSessionEpoch
	return req
}

type fetched struct {
	*kmsg.FetchResponse
	partitions map[int32]kmsg.FetchResponseTopicPartition
	bytes      map[int32]int
}

func (n *node) fetch(req *kmsg.FetchRequest) fetched {
	f := n.Fetch(req, req.ReplicaState.ID >= 0)
	f.Wait(context.Background())
	resp, records := f.Finish()
	got := fetched{resp, make(map[int32]kmsg.FetchResponseTopicPartition), make(map[int32]int)}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			got.partitions[p.Partition] = p
			if records[0] != nil {
				got.bytes[p.Partition] = records[0].Len()
				records[0].Release()
			}
			records = records[1:]
		}
	}
	return got
}

func wantCode(t *testing.T, got int16, want *kerr.Error) {
	t.Helper()
	if got != want.Code {
		t.Fatalf("got %v, want %v", kerr.ErrorForCode(got), want)
	}
}

func wantOutcome(t *testing.T, w Write, done bool, want error) {
	t.Helper()
	if got, err := w.Settled(); got != done || !errors.Is(err, want) {
		t.Fatalf("settled = %v, %v; want %v, %v", got, err, done, want)
	}
}
