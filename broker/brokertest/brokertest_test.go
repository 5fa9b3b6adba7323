package brokertest_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newClient(t *testing.T, addrs ...string) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func produceAt(t *testing.T, client *kgo.Client, want int64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if r, err := client.ProduceSync(ctx, &kgo.Record{Topic: "t"}).First(); err != nil || r.Offset != want {
		t.Fatalf("stored at %d, want %d: %v", r.Offset, want, err)
	}
}

func answers(t *testing.T, n *brokertest.Node) bool {
	client, err := kgo.NewClient(kgo.SeedBrokers(n.Addr()), kgo.RequestRetries(0))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	return client.Ping(t.Context()) == nil
}

func TestANodeKeepsItsPortAndData(t *testing.T) {
	n := brokertest.Start(t).Node(1)
	client := newClient(t, n.Addr())
	produceAt(t, client, 0)
	n.Stop()
	if answers(t, n) {
		t.Fatal("a stopped node answers")
	}
	if l, err := net.Listen("tcp", n.Addr()); err == nil {
		l.Close()
		t.Fatal("a stopped node's port is free for others to take")
	}
	n.Start()
	produceAt(t, client, 1)
	n.Restart()
	produceAt(t, client, 2)
}

func TestACutOffLeaderIsReplaced(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3))
	client := newClient(t, c.Addrs()...)
	produceAt(t, client, 0)
	topics, err := kadm.NewClient(client).ListTopics(t.Context(), "t")
	if err != nil {
		t.Fatal(err)
	}
	leader := c.Node(topics["t"].Partitions[0].Leader)
	leader.CutOff()
	if answers(t, leader) {
		t.Fatal("a node that is cut off answers")
	}
	produceAt(t, client, 1)
	leader.Reconnect()
	produceAt(t, newClient(t, leader.Addr()), 2)
}

func BenchmarkStart(b *testing.B) {
	for name, nodes := range map[string]int{"one": 1, "three": 3} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				t := new(exampleT)
				brokertest.Start(t, brokertest.Nodes(nodes))
				b.StopTimer()
				t.end()
				b.StartTimer()
			}
		})
	}
}
