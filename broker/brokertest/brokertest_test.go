package brokertest_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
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

func wantRefusal(t *testing.T, n *brokertest.Node) {
	t.Helper()
	if _, err := net.Dial("tcp", n.Addr()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("a dial got %v, want a refusal", err)
	}
}

func TestANodeKeepsItsPortAndData(t *testing.T) {
	n := brokertest.Start(t).Node(1)
	client := newClient(t, n.Addr())
	produceAt(t, client, 0)
	n.Stop()
	wantRefusal(t, n)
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
	wantRefusal(t, leader)
	produceAt(t, client, 1)
	leader.Reconnect()
	produceAt(t, newClient(t, leader.Addr()), 2)
}

func TestAnExtraNodeJoinsLaterWithItsOwnSettings(t *testing.T) {
	c := brokertest.New(t, brokertest.ExtraNodes(1))
	c.StartNodes(1)
	wantRefusal(t, c.Node(2))

	c.Node(2).Config().Settings["broker.rack"] = "east"
	c.Node(2).Start()
	brokers, err := kadm.NewClient(newClient(t, c.Node(2).Addr())).ListBrokers(t.Context())
	if err != nil || len(brokers) != 2 {
		t.Fatalf("the brokers are %v: %v", brokers, err)
	}
	for _, b := range brokers {
		if inEast := b.Rack != nil && *b.Rack == "east"; inEast != (b.NodeID == 2) {
			t.Errorf("broker %d is in the rack: %t", b.NodeID, inEast)
		}
	}

	c.Stop()
	wantRefusal(t, c.Node(1))
	wantRefusal(t, c.Node(2))
}

func TestAFailedStartCanBeMended(t *testing.T) {
	n := brokertest.New(t, brokertest.Set("num.partitions", "many")).Node(1)
	if err := n.TryStart(); err == nil || !strings.Contains(err.Error(), "num.partitions") || n.Broker() != nil {
		t.Fatalf("the start gave %v", err)
	}
	delete(n.Config().Settings, "num.partitions")
	if err := n.TryStart(); err != nil {
		t.Fatal(err)
	}
	produceAt(t, newClient(t, n.Broker().Addr()), 0)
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
