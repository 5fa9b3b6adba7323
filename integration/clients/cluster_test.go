//go:build clients

package clients

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

var broker = flag.String("broker", "klamm", "the broker under test: klamm or kafka")

// cluster is the brokers of one test, and the franz-go client that sets the scene and judges the outcome.
type cluster struct {
	*process.Cluster
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func startCluster(t *testing.T, nodes int) *cluster {
	t.Helper()
	switch *broker {
	case "klamm":
		return connect(t, process.Start(t, process.Options{Nodes: nodes}))
	case "kafka":
		settings := map[string]string{"default.replication.factor": fmt.Sprint(nodes)} // as on Klamm
		return connect(t, kafka.Start(t, kafka.Options{Nodes: nodes, Settings: settings}))
	}
	t.Fatalf("-broker is %q, want klamm or kafka", *broker)
	return nil
}

func connect(t *testing.T, brokers *process.Cluster) *cluster {
	t.Helper()
	c := &cluster{Cluster: brokers, t: t}
	c.client = c.newClient(kgo.ProducerBatchCompression(kgo.NoCompression())) // kafkajs cannot read the default, snappy
	c.admin = kadm.NewClient(c.client)
	return c
}

func (c *cluster) newClient(opts ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.Addrs()...), kgo.MetadataMinAge(250*time.Millisecond))...)
	must(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// in is the same cluster for use in a subtest.
func (c cluster) in(t *testing.T) *cluster {
	c.t = t
	return &c
}

// createTopic puts a replica on every broker, and waits until all partitions answer. Settings are KEY=VALUE.
func (c *cluster) createTopic(topic string, partitions int32, settings ...string) {
	c.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := c.admin.CreateTopic(c.t.Context(), partitions, int16(len(c.Nodes)), configs, topic)
	must(c.t, err)
	c.ends(topic)
}

// ends returns the last stable offset of each partition.
func (c *cluster) ends(topic string) map[int32]int64 {
	c.t.Helper()
	ends := map[int32]int64{}
	eventually(c.t, func() error {
		listed, err := c.admin.ListCommittedOffsets(c.t.Context(), topic)
		if err != nil {
			return err
		}
		if err := listed.Error(); err != nil {
			return fmt.Errorf("list the offsets of %s: %w", topic, err)
		}
		listed.Each(func(o kadm.ListedOffset) { ends[o.Partition] = o.Offset })
		return nil
	})
	return ends
}

// numbered makes records from to to-1 as lines of "key<tab>value". Keys repeat; values are distinct, sort in order and compress well.
func numbered(from, to int) []string {
	var lines []string
	for i := from; i < to; i++ {
		lines = append(lines, fmt.Sprintf("key-%d\t%06d-%s", i%97, i, strings.Repeat("ab", 60)))
	}
	return lines
}

func (c *cluster) produce(topic string, lines []string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), *patience)
	defer cancel()
	must(c.t, c.client.ProduceSync(ctx, toRecords(topic, lines)...).FirstErr())
}

func toRecords(topic string, lines []string) []*kgo.Record {
	var records []*kgo.Record
	for _, line := range lines {
		key, value, _ := strings.Cut(line, "\t")
		headers := []kgo.RecordHeader{{Key: "origin", Value: []byte("test")}}
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Headers: headers})
	}
	return records
}

// records reads a topic to its end, as read_committed. Each partition's records are in order.
func (c *cluster) records(topic string) []*kgo.Record {
	c.t.Helper()
	ends := c.ends(topic)
	maps.DeleteFunc(ends, func(_ int32, end int64) bool { return end == 0 })
	client := c.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), *patience)
	defer cancel()
	var records []*kgo.Record
	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			c.t.Fatalf("read %s up to %v: %v", topic, ends, err)
		}
		for _, r := range fetches.Records() {
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= ends[r.Partition] {
				delete(ends, r.Partition)
			}
		}
	}
	return records
}

// await waits until a topic has at least count committed records, and returns all that it has.
func (c *cluster) await(topic string, count int, watched ...*program) (records []*kgo.Record) {
	c.t.Helper()
	var read map[int32]int64
	eventually(c.t, func() error {
		if ends := c.ends(topic); !maps.Equal(ends, read) {
			read, records = ends, c.records(topic)
		}
		if len(records) < count {
			return fmt.Errorf("%s has %d records, want %d", topic, len(records), count)
		}
		return nil
	}, watched...)
	return records
}

func each(records []*kgo.Record, format func(*kgo.Record) string) []string {
	lines := make([]string, len(records))
	for i, r := range records {
		lines[i] = format(r)
	}
	return lines
}

func value(r *kgo.Record) string { return string(r.Value) }

// asInput formats a record as a driver reads it.
func asInput(r *kgo.Record) string { return fmt.Sprintf("%s\t%s", r.Key, r.Value) }

// asOutput formats a record as a driver prints it.
func asOutput(r *kgo.Record) string {
	var headers []string
	for _, h := range r.Headers {
		headers = append(headers, h.Key+"="+string(h.Value))
	}
	return fmt.Sprintf("%s\t%d\t%d\t%s\t%s", r.Topic, r.Partition, r.Offset, asInput(r), strings.Join(headers, ","))
}

// byKey sorts lines of "key<tab>value" by key alone, so that comparing two lists checks each key's order.
func byKey(lines []string) []string {
	return slices.SortedStableFunc(slices.Values(lines), func(a, b string) int {
		a, _, _ = strings.Cut(a, "\t")
		b, _, _ = strings.Cut(b, "\t")
		return strings.Compare(a, b)
	})
}

func (c *cluster) committed(group, topic string) (map[int32]int64, error) {
	fetched, err := c.admin.FetchOffsets(c.t.Context(), group)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for partition, o := range fetched[topic] {
		offsets[partition] = o.At
	}
	return offsets, fetched.Error()
}

// awaitNoLag waits until the group has committed the end of every partition that has records.
func (c *cluster) awaitNoLag(group, topic string, watched ...*program) {
	c.t.Helper()
	eventually(c.t, func() error {
		offsets, err := c.committed(group, topic)
		if err != nil {
			return err
		}
		ends := c.ends(topic)
		for partition, end := range ends {
			if max(offsets[partition], 0) != end {
				return fmt.Errorf("group %s has committed %v of %s, want %v", group, offsets, topic, ends)
			}
		}
		return nil
	}, watched...)
}

// awaitMembers waits until the group is stable with that many members, each with an equal share of the partitions.
func (c *cluster) awaitMembers(group string, members, partitions int, watched ...*program) {
	c.t.Helper()
	eventually(c.t, func() error {
		state, shares, err := c.describe(group)
		if err != nil {
			return err
		}
		if members == 0 && state == "Empty" {
			return nil
		}
		if state != "Stable" || members == 0 || !slices.Equal(shares, slices.Repeat([]int{partitions / members}, members)) {
			return fmt.Errorf("group %s is %q with shares %v, want %d members", group, state, shares, members)
		}
		return nil
	}, watched...)
}

// describe returns a group's state and how many partitions each member has, under either group protocol.
func (c *cluster) describe(group string) (state string, shares []int, err error) {
	modern, err := c.admin.DescribeConsumerGroups(c.t.Context(), group)
	if err != nil {
		return "", nil, err
	}
	if g := modern[group]; g.Err == nil {
		for _, m := range g.Members {
			share := 0
			m.Assignment.Each(func(string, int32) { share++ })
			shares = append(shares, share)
		}
		return g.State, shares, nil
	}
	classic, err := c.admin.DescribeGroups(c.t.Context(), group)
	if err != nil {
		return "", nil, err
	}
	for _, m := range classic[group].Members {
		share := 0
		if assigned, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assigned.Topics {
				share += len(topic.Partitions)
			}
		}
		shares = append(shares, share)
	}
	return classic[group].State, shares, classic[group].Err
}

// coordinator picks the one node out of a FindCoordinator result.
func (c *cluster) coordinator(found kadm.FindCoordinatorResponses) *process.Node {
	c.t.Helper()
	must(c.t, found.Error())
	return c.Node(found.Sorted()[0].NodeID)
}
