package adopt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/tcp"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func serve(t *testing.T, c broker.Config) *broker.Broker {
	t.Helper()
	c.Listen, c.HTTP = "127.0.0.1:0", "off"
	b, err := broker.Start(c)
	must(t, err)
	t.Cleanup(b.Abort)
	return b
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// expectServed writes "new" to "orders", and reads the topic up to there.
func expectServed(t *testing.T, b *broker.Broker, want string) {
	t.Helper()
	ctx := patient(t)
	must(t, b.WaitReady(ctx))
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.ConsumeTopics("orders"), kgo.MetadataMinAge(20*time.Millisecond))
	must(t, err)
	defer client.Close()
	must(t, client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("new")}).FirstErr())

	var values []string
	for !slices.Contains(values, "new") {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	if got := strings.Join(values, " "); got != want+" new" {
		t.Errorf("got %s, want %s new", got, want)
	}
}

func TestCommandInTheRefusalOfServeWorksAsGiven(t *testing.T) {
	k := newLoneKafka(t)
	_, err := broker.Start(broker.Config{DataDir: k.dir, Listen: "127.0.0.1:0", HTTP: "off"})
	if err == nil {
		t.Fatal("a broker started on Kafka's directory")
	}
	_, command, _ := strings.Cut(err.Error(), "as now: ")
	words := strings.Fields(command)
	if len(words) != 6 || strings.Join(words, " ") != fmt.Sprintf("klamm adopt %s --data %s --link", k.dir, words[4]) {
		t.Fatalf("got %v", err)
	}

	options := k.options()
	options.DataDir, options.Link = words[4], true
	k.mustAdopt(options)
	b := serve(t, broker.Config{DataDir: k.dir})
	expectServed(t, b, "1/0 2/0 3/0 4/0 5/0 6/0 7/0 8/0")
	must(t, b.Close())
	b = serve(t, broker.Config{DataDir: k.dir})
	must(t, b.WaitReady(patient(t)))
	must(t, b.Close())

	// The user has gone back to Kafka for a while, so Klamm's copy lacks what was written there.
	k.write(".kafka_cleanshutdown", []byte(`{"version":0,"brokerEpoch":9}`))
	_, err = broker.Start(broker.Config{DataDir: k.dir, Listen: "127.0.0.1:0", HTTP: "off"})
	if err == nil || !strings.Contains(err.Error(), "Kafka has run") {
		t.Errorf("got %v", err)
	}
	k.remove("meta.properties")
	must(t, serve(t, broker.Config{DataDir: k.dir}).WaitReady(patient(t)))
}

// adoptedCluster returns the configurations of the brokers, of which the first seeds are in --peers.
func adoptedCluster(t *testing.T, seeds int, brokers ...*fakeKafka) []broker.Config {
	configs := make([]broker.Config, len(brokers))
	var peers []string
	for i, k := range brokers {
		options := k.options()
		options.Link = true
		k.expectUnchanged()
		k.mustAdopt(options)

		// The peer port stays bound from now on, so no other test can take it.
		port, err := tcp.Listen("127.0.0.1:0")
		must(t, err)
		t.Cleanup(func() { port.Close() })
		configs[i] = broker.Config{NodeID: int32(i + 1), DataDir: options.DataDir, PeerListen: port.Addr().String()}
		configs[i].Env.Listen = func(addr string) (net.Listener, error) {
			if addr == port.Addr().String() {
				return port, nil
			}
			return tcp.Listen(addr)
		}
		peers = append(peers, fmt.Sprintf("%d@%s", i+1, port.Addr()))
	}
	for i := range configs {
		configs[i].Peers = strings.Join(peers[:seeds], ",")
	}
	return configs
}

// Broker 1 has a long tail that was never committed. Of the two that were in sync, broker 3 has more.
func TestLongestLogInSyncLeads(t *testing.T) {
	var brokers []*fakeKafka
	for i, epochs := range [][]int32{{0, 0, 0, 0, 0}, {0, 1}, {0, 1, 1}} {
		k := newKafka(t, int32(i+1), 1, 2, 3)
		k.commit(changeRecord("orders", tag{0, []int32{2, 3}}, tag{1, int32(3)}))
		var batches [][]byte
		for offset, epoch := range epochs {
			batches = append(batches, batchAt(int64(offset), epoch))
		}
		k.segment("orders", 0, batches...)
		brokers = append(brokers, k)
	}

	var running []*broker.Broker
	for _, c := range adoptedCluster(t, 3, brokers...) {
		running = append(running, serve(t, c))
	}
	expectServed(t, running[0], "0/0 1/1 2/1")
}

// watchedLog closes seen when a line has the text.
type watchedLog struct {
	text string
	once sync.Once
	seen chan struct{}
}

func (w *watchedLog) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.once.Do(func() { close(w.seen) })
	}
	return len(line), nil
}

func TestNodesWithDifferentMetadataDoNotJoin(t *testing.T) {
	disagreeing := func(t *testing.T, seeds int) []broker.Config {
		first, second := newKafka(t, 1, 1, 2), newKafka(t, 2, 1, 2)
		first.segment("orders", 0)
		second.segment("orders", 0)
		second.commit(configRecord(topicResource, "orders", "retention.ms", "-1"))
		return adoptedCluster(t, seeds, first, second)
	}
	const advice = "with the same --metadata"

	t.Run("a seed", func(t *testing.T) {
		configs, log := disagreeing(t, 2), &watchedLog{text: advice, seen: make(chan struct{})}
		configs[0].Logger = zerolog.New(log)
		serve(t, configs[1])
		serve(t, configs[0])
		select {
		case <-log.seen:
		case <-patient(t).Done():
			t.Error("the founder has not said why it waits")
		}
	})
	t.Run("another broker", func(t *testing.T) {
		configs := disagreeing(t, 1)
		serve(t, configs[0])
		if err := serve(t, configs[1]).WaitReady(patient(t)); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("got %v", err)
		}
	})
}

// The topic's records are a year old, and Klamm's default would delete them.
func TestRecordsStayUntilRetentionIsGiven(t *testing.T) {
	k := newKafka(t, 1, 1)
	yearOld := batch.Record{Timestamp: time.Now().AddDate(-1, 0, 0).UnixMilli(), Value: []byte("old")}
	k.segment("orders", 0, place(batch.Build(batch.NoProducer(), []batch.Record{yearOld}), 0, 0))
	k.segment("orders", 1, batchAt(1, 0))
	options := k.options()
	if p := k.mustAdopt(options); p.UnknownRetention != 1 {
		t.Errorf("the plan has %d topics of unknown retention, want 1", p.UnknownRetention)
	}

	b := serve(t, broker.Config{DataDir: options.DataDir, Settings: map[string]string{"log.retention.check.interval.ms": "10"}})
	ctx := patient(t)
	must(t, b.WaitReady(ctx))
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.MetadataMinAge(20*time.Millisecond))
	must(t, err)
	defer client.Close()
	admin := kadm.NewClient(client)

	// This request replaces all of the topic's settings, and must leave the mark of its adoption.
	replaced, err := admin.AlterTopicConfigsState(ctx, []kadm.AlterConfig{{Name: "segment.ms", Value: new("1000000")}}, "orders")
	must(t, err)
	must(t, replaced[0].Err)
	forged, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{config.AdoptionMark: new("x")}, "forged")
	if !errors.Is(err, kerr.InvalidConfig) {
		t.Errorf("got %v, %v for a client that sets the mark", forged, err)
	}
	expectServed(t, b, "old 1/0")
	described, err := admin.DescribeTopicConfigs(ctx, "orders")
	must(t, err)
	if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "-1" }) {
		t.Errorf("got %v, want no age limit", described)
	}

	altered, err := admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("604800000")}})
	must(t, err)
	must(t, altered[0].Err)
	for start := int64(0); start != 1; time.Sleep(10 * time.Millisecond) {
		starts, err := admin.ListStartOffsets(ctx, "orders")
		must(t, err)
		start = starts["orders"][0].Offset
	}
}

func TestACLsStopAStartThatSaysNothingOfAnAuthorizer(t *testing.T) {
	k := newLoneKafka(t)
	k.commit(record(18, [16]byte{1}, int8(2), "orders", int8(3), "User:ann", "*", int8(3), int8(3)))
	options := k.options()
	k.mustAdopt(options)

	for range 2 { // The first start forms the cluster, and the second finds it formed.
		b := serve(t, broker.Config{DataDir: options.DataDir})
		if err := b.WaitReady(patient(t)); err == nil || !strings.Contains(err.Error(), "authorizer.class.name=none") {
			t.Fatalf("got %v, want a refusal", err)
		}
		b.Abort()
	}
	b := serve(t, broker.Config{DataDir: options.DataDir, Settings: map[string]string{"authorizer.class.name": "none"}})
	expectServed(t, b, "1/0 2/0 3/0 4/0 5/0 6/0 7/0 8/0")
}
