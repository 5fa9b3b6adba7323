//go:build monitoring

package monitoring

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func TestDrainAndRebalanceInABrowser(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("replica.fetch.max.bytes", "2000"))
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))
	must(t, err)
	t.Cleanup(client.Close)
	_, err = kadm.NewClient(client).CreateTopic(t.Context(), 6, 2, nil, "orders")
	must(t, err)
	for range 120 {
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: []byte(strings.Repeat("x", 10_000))}).FirstErr())
	}

	b := startBrowser(t)
	b.open("http://" + c.Node(1).HTTPAddr() + "/balancing")
	b.follow("Drain 3")
	b.fill("throttle", "slowly")
	b.follow("Preview")
	b.waitForText("want a rate")
	b.fill("throttle", "1kB")
	b.follow("Preview")
	b.waitForText("→ 0 B")
	b.inspect("drain-preview")
	b.follow("Drain")
	b.waitForText("Moves under way")
	b.inspect("balancing")

	b.follow("Cancel the plan")
	b.follow("Cancel the plan")
	b.waitForText("cancelled")
	b.follow("Drain 3")
	b.follow("Preview")
	b.follow("Drain")
	b.waitForText("State done")

	b.follow("Uncordon 3")
	b.follow("Uncordon")
	b.follow("Rebalance")
	b.follow("Preview")
	b.waitForText("Broker 3: 0 B →")
	b.follow("Rebalance")
	b.waitForText("Last plan: rebalance")
}
