package integration

import (
	"crypto/rand"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestTooFewReplicasRefuseAndHide(t *testing.T) {
	c, u := embed(t, 3)
	u.create("t", 1, "min.insync.replicas=3")
	u.produce(numbered("t", 0, 0))
	p := u.awaitISR("t", 3)[0]
	follower := c.Node(p.Replicas[2])
	follower.Stop()
	u.awaitISR("t", 2)
	u = connect(t, seeds{c.Node(p.Leader).Addr()})
	_, err := u.send(p.Leader, "t", oneRecord(batch.NoProducer(), "refused"))
	u.fails("acks=all", err, kerr.NotEnoughReplicas)
	weak := u.newClient(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	u.must(weak.ProduceSync(u.ctx, numbered("t", 0, 1)).FirstErr())
	u.equal("the high watermark", u.offset(u.admin.ListEndOffsets(u.ctx, "t")), int64(1))
	follower.Start()
	u.equal("records", values(u.readTopic("t", 2)), []string{"0", "1"})
}

func TestFollowerNamesTheLeaderAndElectionMovesIt(t *testing.T) {
	c, u := embed(t, 3, "auto.leader.rebalance.enable=false")
	u.create("t", 1)
	preferred := u.awaitISR("t", 3)[0].Leader
	c.Node(preferred).Restart()
	leader := u.awaitPartitions("another leader", "t", func(p partition) bool { return len(p.ISR) == 3 && p.Leader != preferred })[0].Leader
	p, err := u.send(preferred, "t", oneRecord(batch.NoProducer(), "v"))
	u.fails("a write to a follower", err, kerr.NotLeaderForPartition)
	u.equal("the leader in the reply", p.CurrentLeader.LeaderID, leader)
	results, err := u.admin.ElectLeaders(u.ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{"t": {0: {}}})
	u.must(errors.Join(err, results["t"][0].Err))
	u.awaitPartitions("the preferred leader", "t", func(p partition) bool { return p.Leader == preferred })
}

func TestReassignmentIsThrottledAndCancelled(t *testing.T) {
	c, u := embed(t, 3, "replica.fetch.max.bytes=20000")
	const count = 50
	u.create("t", 1)
	u.reassign("t", 0, 1)
	u.awaitPartitions("one replica", "t", func(p partition) bool { return len(p.Replicas) == 1 })
	for range count {
		r := &kgo.Record{Topic: "t", Value: make([]byte, 10_000)}
		rand.Read(r.Value)
		u.produce(r)
	}
	copied := func(node int32) int { return len(u.logBytes(c.Node(node).DataDir(), "t", 0)) }
	u.create("witness", 1)
	for node, side := range map[int32]string{2: "leader", 3: "follower"} {
		// At this rate the move would outlast the test.
		u.alter("", side+".replication.throttled.rate", "1000")
		u.alter("t", side+".replication.throttled.replicas", "*")
		u.reassign("t", 0, node)
		u.await("the first bytes", func() error { return holds(copied(node) > 0) })
		for n := range int64(2 * count) {
			u.produce(numbered("witness", 0, n))
		}
		moves, err := u.admin.ListPartitionReassignments(u.ctx, kadm.TopicsSet{"t": {0: {}}})
		u.must(err)
		u.equal("adding and removing", [][]int32{moves["t"][0].AddingReplicas, moves["t"][0].RemovingReplicas}, [][]int32{{node}, {1}})
		u.equal("throttled by the "+side, copied(node) < copied(1)/2, true)

		u.reassign("t", 0)
		u.awaitPartitions("the old replica", "t", func(p partition) bool { return slices.Equal(p.Replicas, []int32{1}) })
		u.await("the partial copy to go", func() error { return holds(copied(node) == 0) })
		u.alter("t", side+".replication.throttled.replicas", "")
	}
	u.alter("t", "follower.replication.throttled.replicas", "*")
	u.reassign("t", 0, 2)
	u.await("the first bytes", func() error { return holds(copied(2) > 0) })
	u.alter("", "follower.replication.throttled.rate", "1000000000")
	u.awaitPartitions("the move", "t", func(p partition) bool { return slices.Equal(p.Replicas, []int32{2}) })
	u.equal("records", len(u.readTopic("t", count)), count)
}

// fetchSources reports the brokers that records come from.
type fetchSources chan int32

func (s fetchSources) OnFetchBatchRead(from kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	s <- from.NodeID
}

func TestConsumerReadsFromItsRack(t *testing.T) {
	t.Parallel()
	c, err := process.New(process.Options{Nodes: 3})
	if err != nil {
		t.Fatal(err)
	}
	racks := []string{"", "a", "b", "c"}
	for _, n := range c.Nodes {
		n.Env = []string{"KAFKA_BROKER_RACK=" + racks[n.ID]}
	}
	c.StartFor(t)
	u := connect(t, c)
	u.create("t", 1)
	u.produce(numbered("t", 0, 0))
	follower, sources := u.awaitISR("t", 3)[0].Replicas[1], make(fetchSources, 1)
	u.readTopic("t", 1, kgo.Rack(racks[follower]), kgo.WithHooks(sources))
	u.equal("the source", <-sources, follower)
}
