package brokertest_test

import (
	"context"
	"errors"
	"net"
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
