// Package replicatest runs one broker's replicas on a fake disk, with the test in the place of the controller, the clients
// and the other brokers. It is for the tests of package replica and of the packages built on it.
package replicatest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/delay"
	"github.com/klamm-mq/klamm/broker/internal/fetch"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// BrokerEpoch is the epoch of every broker.
const BrokerEpoch = 7

// TopicID returns the ID of the one topic, whose name is "t".
func TopicID() [16]byte { return [16]byte{1} }

// Ref names a partition of the one topic.
func Ref(partition int32) replica.Ref {
	return replica.Ref{TopicID: TopicID(), Partition: partition, ByID: true}
}

// Cluster is a controller that decides nothing, and leaves that to the test.
type Cluster struct {
	// Proposals receives the ISR changes that the node asks for.
	Proposals chan controller.ISRChange
	// CutOff makes the node's lease invalid.
	CutOff atomic.Bool
}

// AlterISR passes the changes to Proposals.
func (c *Cluster) AlterISR(_ context.Context, changes []controller.ISRChange) error {
	for _, change := range changes {
		c.Proposals <- change
	}
	return nil
}

// ReportLogEnds drops the report.
func (c *Cluster) ReportLogEnds(context.Context, []controller.LogEnd) error { return nil }

// ReportDamage drops the report.
func (c *Cluster) ReportDamage(context.Context, []controller.PartitionRef) error { return nil }

// LeaseValid reports that CutOff is not set.
func (c *Cluster) LeaseValid() bool { return !c.CutOff.Load() }

// LeaseOutlasts is LeaseValid.
func (c *Cluster) LeaseOutlasts(time.Duration) bool { return c.LeaseValid() }

// CutOffAt is always zero, since CutOff stands for the loss of the controller alone.
func (c *Cluster) CutOffAt() time.Time { return time.Time{} }

// noFetchers leaves it to the test to bring a follower its records.
type noFetchers struct{}

func (noFetchers) Reassigned(int32, *replica.Partition)      {}
func (noFetchers) PositionChanged(int32, *replica.Partition) {}

// Failer is what testing.T and rapid.T have in common.
type Failer interface {
	Helper()
	Fatalf(string, ...any)
}

// Node is broker 1 of three, which are in the racks a, b and c.
type Node struct {
	*replica.Manager
	T          Failer
	Disk       *vfs.Mem
	Controller *Cluster
	Image      *image.Image
	Fetches    *fetch.Service

	settings atomic.Pointer[config.Broker]
}

// Start is Open for a node that is closed when the test ends.
func Start(t *testing.T, topicConfig map[string]string, partitions ...image.Partition) *Node {
	n := Open(t, topicConfig, partitions...)
	t.Cleanup(n.Stop)
	return n
}

// Open returns a node that hosts a topic with the given settings and partitions.
func Open(t Failer, topicConfig map[string]string, partitions ...image.Partition) *Node {
	n := &Node{T: t, Disk: vfs.NewMem(), Controller: &Cluster{Proposals: make(chan controller.ISRChange, 1000)}, Image: image.Empty()}
	n.settings.Store(config.Defaults())
	settings := n.settings.Load
	fatal := func(err error) { panic(err) }
	store, err := storage.Open(storage.Options{
		FS: n.Disk, Dir: "/data", NodeID: 1, Config: settings, Fatal: fatal, NewHold: delaylog.NewHold,
	})
	if err != nil {
		t.Fatalf("open: %v", err)
	}
	n.Manager = replica.New(replica.Options{
		NodeID: 1, Store: store, Config: settings,
		Cluster: n.Controller, Fetchers: noFetchers{}, Extensions: delay.New(store, nil, zerolog.Nop()),
	})
	n.Fetches = fetch.New(n.Manager, settings)

	records := []image.Record{
		&image.TopicRecord{Name: "t", ID: TopicID()},
		&image.ConfigsRecord{Kind: image.TopicConfig, Name: "t", Configs: topicConfig},
	}
	for id, rack := range []string{"a", "b", "c"} {
		records = append(records, &image.BrokerRecord{Broker: image.Broker{ID: int32(id + 1), Epoch: BrokerEpoch, Rack: rack}})
	}
	for i := range partitions {
		records = append(records, &image.PartitionRecord{TopicID: TopicID(), Index: int32(i), Partition: &partitions[i]})
	}
	n.Apply(records...)
	return n
}

// Stop closes the replicas and the store.
func (n *Node) Stop() {
	n.Fetches.Close()
	n.Close()
	err := n.Store.Close(-1)
	if err != nil {
		n.T.Fatalf("close: %v", err)
	}
}

// Alone is a partition whose only replica is the node.
func Alone() image.Partition {
	return image.Partition{Replicas: []int32{1}, ISR: []int32{1}, Leader: 1, LossyEpoch: -1}
}

// Leading is a partition on all three brokers that the node leads.
func Leading(isr ...int32) image.Partition {
	return image.Partition{Replicas: []int32{1, 2, 3}, ISR: isr, Leader: 1, LossyEpoch: -1}
}

// Following is a partition on all three brokers that broker 2 leads.
func Following(isr ...int32) image.Partition {
	state := Leading(isr...)
	state.Leader = 2
	return state
}

// Apply has the node act on metadata records.
func (n *Node) Apply(records ...image.Record) {
	next, err := n.Image.With(records...)
	if err != nil {
		n.T.Fatalf("apply: %v", err)
	}
	n.Image = next
	n.Reconcile(next)
}

// Reconfigure changes the broker's settings. It replaces them, since background work reads them without a lock.
func (n *Node) Reconfigure(edit func(*config.Broker)) {
	next := *n.settings.Load()
	edit(&next)
	n.settings.Store(&next)
}

// State returns what the metadata says of partition 0.
func (n *Node) State() *image.Partition { return n.Image.Topic("t").Partitions[0] }

// Change has the controller change partition 0.
func (n *Node) Change(edit func(*image.Partition)) {
	next := *n.State()
	next.PartitionEpoch++
	edit(&next)
	n.Apply(&image.PartitionRecord{TopicID: TopicID(), Partition: &next})
}

// Partition returns a replica that the node hosts.
func (n *Node) Partition(index int32) *replica.Partition {
	p, err := n.Lookup(Ref(index))
	if err != nil {
		n.T.Fatalf("partition %d: %v", index, err)
	}
	return p
}

// Offsets returns those of partition 0.
func (n *Node) Offsets() storage.Offsets { return n.Partition(0).Log().Offsets() }

// OneRecord builds a batch of one record, whose value has the given size.
func OneRecord(header batch.Header, size int) batch.Batch {
	return batch.Build(header, []batch.Record{{Timestamp: time.Now().UnixMilli(), Key: []byte("k"), Value: make([]byte, size)}})
}

// TryWrite appends a client's batch.
func (n *Node) TryWrite(partition int32, b batch.Batch, acks int16) (replica.Write, error) {
	return n.Partition(partition).Append(Ref(partition), &storage.Append{Batch: b}, acks)
}

// Write appends one record of the given size, and fails the test if that is refused.
func (n *Node) Write(partition int32, size int, acks int16) replica.Write {
	n.T.Helper()
	write, err := n.TryWrite(partition, OneRecord(batch.NoProducer(), size), acks)
	if err != nil {
		n.T.Fatalf("append: %v", err)
	}
	return write
}
