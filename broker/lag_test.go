package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, n *brokertest.Node, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(n.Addr()))...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func wantOnPage(t *testing.T, n *brokertest.Node, path, want string) {
	t.Helper()
	if _, body := get(t, n, path); !strings.Contains(words(body), want) {
		t.Errorf("%s: want %q in: %s", path, want, words(body))
	}
}

func TestLagOfAConsumerThatNeverCommittedIsTheWholeLog(t *testing.T) {
	n := brokertest.Start(t, brokertest.Set("group.initial.rebalance.delay.ms", "0")).Node(1)
	producer := connect(t, n, kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("t"), kgo.ManualFlushing())
	// These share a batch, whose newest timestamp says nothing of the oldest.
	producer.Produce(t.Context(), &kgo.Record{Timestamp: time.Now().Add(-time.Hour)}, nil)
	producer.Produce(t.Context(), &kgo.Record{}, nil)
	must(t, producer.Flush(t.Context()))
	consumer := connect(t, n, kgo.ConsumerGroup("stuck"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	must(t, consumer.PollFetches(t.Context()).Err())

	got := scrape(t, n)
	records, seconds := got[`group_lag_records{group="stuck",topic="t"}`], got[`group_lag_seconds{group="stuck",topic="t"}`]
	if records != 2 || seconds < 3600 {
		t.Errorf("the lag is %v records and %v s, want 2 and an hour", records, seconds)
	}
	wantOnPage(t, n, "/group?name=stuck", "Lag in records 2 Oldest unread 1h0m")
}

func TestLagOnAnOfflinePartitionIsUnknown(t *testing.T) {
	c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Set("offsets.topic.num.partitions", "1"))
	admin := kadm.NewClient(connect(t, c.Node(1)))
	_, err := admin.CreateTopic(t.Context(), 3, 1, nil, "t") // one partition on each broker
	must(t, err)
	var offsets kadm.Offsets
	for partition := range int32(3) {
		offsets.AddOffset("t", partition, 0, -1)
	}
	must(t, admin.CommitAllOffsets(t.Context(), "g", offsets))
	wantOnPage(t, c.Node(1), "/group?name=g", "Lag in records 0")

	c.Node(3).Stop()
	await(t, "the coordinator counts the group's lag as unknown", func() bool {
		return scrape(t, c.Node(1), c.Node(2))["group_lag_unknown"] == 1
	})
	if lag, reported := scrape(t, c.Node(1), c.Node(2))[`group_lag_records{group="g",topic="t"}`]; reported {
		t.Errorf("a lag of %v is reported", lag)
	}
	await(t, "the console shows no lag", func() bool {
		_, body := get(t, c.Node(1), "/group?name=g")
		return strings.Contains(words(body), "Lag in records – Oldest unread –")
	})
}

func TestLagOfGroupsThatCannotBeLoadedIsUnknown(t *testing.T) {
	n := brokertest.Start(t, brokertest.Set("offsets.topic.num.partitions", "1")).Node(1)
	admin := kadm.NewClient(connect(t, n))
	_, err := admin.CreateTopic(t.Context(), 1, 1, nil, "t")
	must(t, err)
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 0, -1)
	must(t, admin.CommitAllOffsets(t.Context(), "g", offsets))

	n.Stop()
	path := filepath.Join(n.DataDir(), "__consumer_offsets-0", "00000000000000000000.log")
	content, err := os.ReadFile(path)
	must(t, err)
	content[len(content)-1] ^= 1
	must(t, os.WriteFile(path, content, 0o600))
	n.Start()

	if unknown := scrape(t, n)["group_lag_unknown"]; unknown != 1 {
		t.Errorf("the lag of %v groups is unknown, want 1", unknown)
	}
}

// await waits for a change that brokers learn of a moment apart.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
