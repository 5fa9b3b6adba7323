package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/process"
)

func emptyMetadata() *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
}

// another prepares a further node with node 1's flags. Of a flag given twice, the later one counts.
func (u *user) another(c *process.Cluster, id string, flags ...string) *process.Node {
	n, err := c.AllocateNode()
	u.must(err)
	n.Probe = n.Readyz
	n.Command = slices.Concat(c.Node(1).Command,
		[]string{"--node-id", id, "--data", n.DataDir, "--listen", n.Addr, "--http", n.HTTPAddr}, flags)
	return n
}

// refused runs a node that must exit, with a last line that has the text.
func (u *user) refused(n *process.Node, text string) {
	u.Helper()
	u.must(n.Launch())
	err := n.Wait(u.ctx)
	lines := strings.Split(strings.TrimSpace(n.Log()), "\n")
	if err == nil || u.ctx.Err() != nil || !strings.Contains(lines[len(lines)-1], text) {
		u.Fatalf("want an exit with %q, got %v", text, err)
	}
}

func TestLoneBrokerGrowsAndLosesItsFirstNode(t *testing.T) {
	c, u := spawn(t, 1, "cluster.secret=s")
	first := c.Node(1)
	u.another(c, "2")
	u.another(c, "3")
	u = connect(t, c)
	l := u.startLoad()
	writer := u.newClient(kgo.TransactionalID("grow"))
	u.create("spanning", 1)
	u.must(writer.BeginTransaction())
	u.must(writer.ProduceSync(u.ctx, numbered("spanning", 0, 0)).FirstErr())

	u.must(first.Terminate(u.ctx))
	for _, n := range c.Nodes {
		n.Command = append(n.Command, "--peers", c.Voters())
	}
	u.must(c.Start(u.ctx))
	u.awaitVoters(3)
	u.reassign("spanning", 0, 1, 2, 3)
	for index := range int32(loadPartitions) {
		u.reassign(loadTopic, index, 1, 2, 3)
	}
	for _, topic := range []string{loadTopic, "spanning", "__consumer_offsets", "__transaction_state"} {
		u.awaitISR(topic, 3)
	}

	first.Kill()
	u.must(os.RemoveAll(first.DataDir))
	l.progress()
	l.verify()
	u.must(writer.EndTransaction(u.ctx, kgo.TryCommit))
	u.equal("the transaction", values(u.readTopic("spanning", 1, readCommitted())), []string{"0"})
}

func readCommitted() kgo.Opt { return kgo.FetchIsolationLevel(kgo.ReadCommitted()) }

func TestBrokerJoinsTakesReplicasAndLeaves(t *testing.T) {
	c, u := spawn(t, 3)
	l := u.startLoad()
	fourth := u.another(c, "4")
	fourth.Command = append(fourth.Command, "--peer-listen", fourth.PeerAddr)
	u.must(fourth.Start(u.ctx))
	u.equal("voters", len(u.quorum().CurrentVoters), 3)
	move := func(replicas ...int32) {
		for index := range int32(loadPartitions) {
			u.reassign(loadTopic, index, replicas...)
		}
		u.awaitPartitions("the move", loadTopic, func(p partition) bool { return slices.Equal(p.Replicas, replicas) && len(p.ISR) == 3 })
		l.progress()
	}
	move(4, 2, 3)
	u.await("node 1 to delete its copy", func() error { return holds(len(u.segments(c.Node(1).DataDir, loadTopic, 0)) == 0) })
	move(1, 2, 3)

	unregister := func() error {
		resp, err := (&kmsg.UnregisterBrokerRequest{BrokerID: 4}).RequestWith(u.ctx, u.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	if unregister() == nil {
		t.Fatal("a running broker was unregistered")
	}
	u.must(fourth.Terminate(u.ctx))
	u.must(unregister())
	u.await("node 4 to go", func() error { q := u.quorum(); return holds(len(q.Observers) == 0, q) })
	l.verify()
}

func TestStrangersAreRefused(t *testing.T) {
	c, u := spawn(t, 3, "cluster.secret=right")
	l := u.startLoad()
	for text, flags := range map[string][]string{
		"wrong cluster.secret": {"4", "--set", "cluster.secret=wrong"},
		"wrong cluster ID":     {"4", "--set", "cluster.id=another"},
		"duplicate node ID":    {"2"},
	} {
		n := u.another(c, flags[0], flags[1:]...)
		n.Command = append(n.Command, "--peer-listen", n.PeerAddr)
		u.refused(n, text)
	}
	brokers, err := u.admin.ListBrokers(u.ctx)
	u.must(err)
	u.equal("brokers", brokers.NodeIDs(), []int32{1, 2, 3})
	u.equal("node 2 runs", c.Node(2).Running(), true)
	l.progress()
	l.verify()
}

func TestStartIsRefusedInOneLine(t *testing.T) {
	c, u := spawn(t, 1)
	first := c.Node(1)
	for text, flags := range map[string][]string{
		first.Addr + " is already in use":     {"--listen", first.Addr},
		first.HTTPAddr + " is already in use": {"--http", first.HTTPAddr},
		first.DataDir + ": it is in use":      {"--data", first.DataDir},
		"num.partitions":                      {"--set", "num.partitions=many"},
	} {
		n := u.another(c, "1", flags...)
		u.refused(n, text)
		u.equal("lines in "+n.Log(), strings.Count(n.Log(), "\n"), 1)
	}
	u.create("unharmed", 1)
	u.produce(numbered("unharmed", 0, 0))
	u.must(first.Terminate(u.ctx))
	u.refused(u.another(c, "2", "--data", first.DataDir), "it belongs to node 1")
}
