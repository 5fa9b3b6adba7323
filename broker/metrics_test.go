package broker_test

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// scrape adds up each series over the nodes.
func scrape(t *testing.T, nodes ...*brokertest.Node) map[string]float64 {
	t.Helper()
	sums := make(map[string]float64)
	for _, n := range nodes {
		status, body := get(t, n, "/metrics")
		if status != 200 {
			t.Fatalf("/metrics: %d %s", status, body)
		}
		for line := range strings.Lines(body) {
			if space := strings.LastIndexByte(line, ' '); strings.HasPrefix(line, "klamm_") {
				value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
				if err != nil {
					t.Fatal(err)
				}
				sums[line[len("klamm_"):space]] += value
			}
		}
	}
	return sums
}

func TestMetrics(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3),
		brokertest.Set("offsets.topic.num.partitions", "1"), brokertest.Set("transaction.state.log.num.partitions", "1"))
	fill(t, c, "a\"b\nc")
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.TransactionalID("open"),
		kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Partition: 1}).FirstErr(); err != nil {
		t.Fatal(err)
	}

	got, many := scrape(t, c.Node(1), c.Node(2), c.Node(3)), math.Inf(1)
	for name, bounds := range map[string][2]float64{
		`group_lag_records{group="a\"b\nc",topic="orders"}`:           {100, 100},
		`group_lag_seconds{group="a\"b\nc",topic="orders"}`:           {3600, 4000},
		`request_duration_seconds_count{api="Produce",from="client"}`: {2, many},
		`received_bytes_total{api="Produce",from="client"}`:           {1000, many},
		`sent_bytes_total{api="Fetch",from="broker"}`:                 {2000, many},

		// The reads by which a scrape learns the age of a lag are no traffic, and neither is replication.
		`topic_records_in_total{topic="orders"}`: {121, 121}, `topic_bytes_in_total{topic="orders"}`: {500, many},
		`topic_records_out_total{topic="orders"}`: {0, 0}, `topic_bytes_out_total{topic="orders"}`: {0, 0},
		`topic_size_bytes{topic="orders"}`: {1500, many}, "topic_omitted": {0, 0}, "fsync_duration_seconds_count": {3, many},

		"open_transactions": {1, 1}, "oldest_open_transaction_seconds": {1e-6, 600},
		"leader_partitions": {4, 4}, "replicas": {12, 12}, "offline_partitions": {0, 0}, "under_replicated_partitions": {0, 0},
		"raft_has_leader": {3, 3}, "raft_is_leader": {1, 1}, "log_bytes": {3000, many}, "disk_free_bytes": {1, many},
		"disk_reserve_bytes": {3 * 16 << 20, 3 * 16 << 20}, "disk_reserve_target_bytes": {3 * 16 << 20, 3 * 16 << 20},
	} {
		if value, ok := got[name]; !ok || value < bounds[0] || value > bounds[1] {
			t.Errorf("%s is %v (present: %t), want %v to %v", name, value, ok, bounds[0], bounds[1])
		}
	}

	c.Node(3).Stop()
	// Brokers learn of the stop a moment apart.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		got = scrape(t, c.Node(1), c.Node(2))
		spare, known := got["raft_spare_voters"]
		if known && spare == 0 && got["under_replicated_partitions"] == 4 && got["fenced_brokers"] == 2 {
			if got["isr_shrinks_total"] < 4 || got["unclean_leader_elections_total"] != 0 {
				t.Errorf("four ISRs have shrunk, and cleanly: %v", got)
			}
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("with a broker stopped: %v", got)
		}
	}
}
