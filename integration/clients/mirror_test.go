//go:build clients

package clients

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// link is one mirror from Kafka to Klamm. It copies the topics and groups whose names begin with its own.
type link struct {
	t        *testing.T
	name     string
	from, to *cluster
}

// startLinks starts both clusters, and returns a function that runs a scenario on a mirror of its own.
func startLinks(t *testing.T, nodes int) func(t *testing.T, name string, scenario func(link)) {
	from := connect(t, kafka.Start(t, kafka.Options{Nodes: nodes, Settings: map[string]string{
		"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3", "group.initial.rebalance.delay.ms": "0",
		"auto.leader.rebalance.enable": "false", "auto.create.topics.enable": "false", "log.cleaner.backoff.ms": "200",
	}}))
	to := connect(t, process.Start(t, process.Options{Nodes: nodes, Settings: map[string]string{
		"mirror.sync.interval.ms": "1000", "group.initial.rebalance.delay.ms": "0",
	}}))
	return func(t *testing.T, name string, scenario func(link)) {
		t.Run(name, func(t *testing.T) { scenario(link{t, name, from.in(t), to.in(t)}) })
	}
}

// This is the part that CI runs.
func TestMirrorFromOneKafka(t *testing.T) {
	t.Parallel()
	run := startLinks(t, 1)
	run(t, "batches", func(l link) { copyEveryKindOfBatch(l, func() {}) })
	run(t, "changes", followChangesOfTheSource)
	run(t, "consumers", func(l link) { resumeConsumers(l, "promote") })
}

func TestMirrorFromThreeKafkas(t *testing.T) {
	t.Parallel()
	run := startLinks(t, 3)
	run(t, "application", moveApplication)
	run(t, "epochs", func(l link) { resumeConsumers(l, "failover") })
	run(t, "kills", func(l link) { copyEveryKindOfBatch(l, l.killLeaders) })
}

// try runs klamm mirror for this mirror.
func (l link) try(verb string, args ...string) (stdout string, err error) {
	binary, err := process.Binary()
	must(l.t, err)
	var out, complaint bytes.Buffer
	cmd := exec.CommandContext(l.t.Context(), binary, append([]string{"mirror", verb, l.name, "--brokers", l.to.Bootstrap()}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &complaint
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("klamm mirror %s: %w: %s", verb, err, &complaint)
	}
	return out.String(), nil
}

func (l link) run(verb string, args ...string) {
	l.t.Helper()
	_, err := l.try(verb, args...)
	must(l.t, err)
}

func (l link) refuses(because, verb string, args ...string) {
	l.t.Helper()
	if _, err := l.try(verb, args...); err == nil || !strings.Contains(err.Error(), because) {
		l.t.Fatalf("klamm mirror %s gave %v, want a refusal with %q", verb, err, because)
	}
}

func (l link) create() {
	l.t.Helper()
	l.run("create", "--source", l.from.Bootstrap(), "--topics", l.name+".*", "--groups", l.name+".*")
}

func (l link) awaitTopic(name string, ok func(private.MirrorTopic) bool) {
	l.t.Helper()
	eventually(l.t, func() error {
		out, err := l.try("describe", "--json")
		var described private.Mirror
		if err == nil {
			err = json.Unmarshal([]byte(out), &described)
		}
		if !slices.ContainsFunc(described.Topics, func(t private.MirrorTopic) bool { return t.Name == name && ok(t) }) {
			return errors.Join(err, fmt.Errorf("%s is not as expected in %s", name, out))
		}
		return nil
	})
}

func (l link) awaitFailure(topic, failure string) {
	l.t.Helper()
	l.awaitTopic(topic, func(t private.MirrorTopic) bool { return t.State == "failed" && t.Failure == failure })
}

// storedBatches returns a partition's bounds, and the bytes that a consumer gets between them.
func (c *cluster) storedBatches(topic string, partition int32) (start, end int64, stored []byte, err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
	defer cancel()
	starts, err := c.admin.ListStartOffsets(ctx, topic)
	err = errors.Join(err, starts.Error())
	if err != nil {
		return 0, 0, nil, err
	}
	described, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.client)
	if err != nil {
		return 0, 0, nil, err
	}
	i := slices.IndexFunc(described.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == topic })
	found := described.Topics[i]
	j := slices.IndexFunc(found.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == partition })

	start = starts[topic][partition].Offset
	for end = start; ; {
		want := kmsg.NewFetchRequestTopicPartition()
		want.Partition, want.FetchOffset, want.PartitionMaxBytes = partition, end, 1<<20
		req := kmsg.NewPtrFetchRequest()
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: found.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{want}}}
		resp, err := req.RequestWith(ctx, c.client.Broker(int(found.Partitions[j].Leader)))
		if err != nil {
			return 0, 0, nil, err
		}
		got := resp.Topics[0].Partitions[0]
		if got.ErrorCode != 0 || len(got.RecordBatches) == 0 {
			return start, end, stored, kerr.ErrorForCode(got.ErrorCode)
		}
		for b, rest, err := batch.Next(got.RecordBatches); err == nil; b, rest, err = batch.Next(rest) {
			stored, end = append(stored, b...), b.LastOffset()+1
		}
	}
}

// awaitSameBatches waits until both clusters serve the same bytes, between the same offsets.
func (l link) awaitSameBatches(topics ...string) {
	l.t.Helper()
	for _, topic := range topics {
		l.awaitTopic(topic, func(t private.MirrorTopic) bool { return len(t.Partitions) == len(l.from.ends(topic)) })
		for partition := range l.from.ends(topic) {
			eventually(l.t, func() error {
				wantStart, wantEnd, want, sourceErr := l.from.storedBatches(topic, partition)
				start, end, got, err := l.to.storedBatches(topic, partition)
				err = errors.Join(sourceErr, err)
				if err == nil && (start != wantStart || end != wantEnd || !bytes.Equal(got, want)) {
					err = fmt.Errorf("%s-%d has %d bytes from %d to %d, want %d from %d to %d",
						topic, partition, len(got), start, end, len(want), wantStart, wantEnd)
				}
				return err
			})
		}
	}
}

func (c *cluster) trimTo(topic string, offset int64) {
	c.t.Helper()
	var starts kadm.Offsets
	starts.AddOffset(topic, 0, offset, -1)
	trimmed, err := c.admin.DeleteRecords(c.t.Context(), starts)
	must(c.t, errors.Join(err, trimmed.Error()))
}

// transact writes lines in one transaction, which is left open unless end is set.
func (c *cluster) transact(producer *kgo.Client, topic string, lines []string, end *kgo.TransactionEndTry) {
	c.t.Helper()
	must(c.t, producer.BeginTransaction())
	must(c.t, producer.ProduceSync(c.t.Context(), toRecords(topic, lines)...).FirstErr())
	if end != nil {
		must(c.t, producer.EndTransaction(c.t.Context(), *end))
	}
}

// copyEveryKindOfBatch writes with each codec and in transactions, before and after a disturbance.
func copyEveryKindOfBatch(l link, disturb func()) {
	topic := l.name
	l.from.createTopic(topic, 3, "message.timestamp.type=LogAppendTime", "retention.ms=123456789")
	compressions := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	writeAll := func() {
		for i, codec := range compressions {
			producer := l.from.newClient(kgo.ProducerBatchCompression(codec), kgo.TransactionalID(topic+codecs()[i]))
			l.from.transact(producer, topic, numbered(0, 100), new(kgo.TransactionEndTry(i%2 == 0)))
			producer.Close()
			l.from.produce(topic, numbered(100, 150))
		}
	}
	writeAll()
	l.create()
	l.awaitSameBatches(topic)
	disturb()
	writeAll()
	l.awaitSameBatches(topic)
	must(l.t, same(sorted(each(l.to.records(topic), asOutput)), sorted(each(l.from.records(topic), asOutput))))
	checkSetting(l.to, topic, "retention.ms", "123456789")
	checkSetting(l.to, topic, "message.timestamp.type", "LogAppendTime")
}

// killLeaders kills a broker on each side. Kafka's holds the only copy of some records, which an unclean election then loses.
func (l link) killLeaders() {
	ctx, topic := l.t.Context(), l.name+"-unclean"
	leader, follower := l.from.Node(1), l.from.Node(2)
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{leader.ID, follower.ID}}},
	}}
	_, err := req.RequestWith(ctx, l.from.client)
	must(l.t, err)
	l.from.ends(topic)
	l.from.produce(topic, numbered(0, 10))
	l.awaitSameBatches(topic)

	// The write is acknowledged once the frozen follower has left the ISR. The first may still reach it through its socket.
	must(l.t, follower.Pause())
	l.from.produce(topic, numbered(10, 15))
	l.from.produce(topic, numbered(15, 20))
	l.awaitTopic(topic, func(t private.MirrorTopic) bool { return t.Partitions[0].End != nil && *t.Partitions[0].End == 20 })
	leader.Kill()
	l.to.Node(1).Kill()
	must(l.t, follower.Resume())
	eventually(l.t, func() error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		elected, err := l.from.admin.ElectLeaders(ctx, kadm.ElectLiveReplica, kadm.TopicsSet{topic: {0: {}}})
		if err == nil && errors.Is(elected[topic][0].Err, kerr.ElectionNotNeeded) {
			described, err := l.from.admin.Metadata(ctx, topic)
			if err != nil || described.Topics[topic].Partitions[0].Leader != follower.ID {
				return errors.Join(err, errors.New("the dead broker still leads"))
			}
			return nil
		}
		return errors.Join(err, elected[topic][0].Err)
	})

	l.awaitFailure(topic, private.SourceDiverged)
	if kept := len(l.to.records(topic)); kept != 20 {
		l.t.Errorf("the failed topic has %d records, want 20", kept)
	}
	must(l.t, l.to.Node(1).Start(ctx))
	l.run("resync", "--yes")
	l.awaitSameBatches(topic)
}

func followChangesOfTheSource(l link) {
	inside, empty, passed, replaced, gaps := l.name+"-inside", l.name+"-empty", l.name+"-passed", l.name+"-replaced", l.name+"-gaps"
	l.from.createTopic(gaps, 1, "cleanup.policy=compact", "segment.ms=10", "min.cleanable.dirty.ratio=0", "delete.retention.ms=2000")
	for _, topic := range []string{inside, empty, passed, replaced} {
		l.from.createTopic(topic, 1)
		l.from.produce(topic, numbered(0, 20))
	}
	l.from.trimTo(inside, 7)
	l.from.trimTo(empty, 20)
	eventually(l.t, func() error {
		l.from.produce(gaps, numbered(0, 3))
		if first := l.from.records(gaps)[0].Offset; first == 0 {
			return errors.New("nothing has been compacted")
		}
		return nil
	})
	l.create()
	l.awaitSameBatches(inside, empty, passed, replaced)
	l.awaitTopic(gaps, func(t private.MirrorTopic) bool { return t.Records != nil && *t.Records == 0 })
	if first := l.to.records(gaps)[0].Offset; first == 0 || !maps.Equal(l.to.ends(gaps), l.from.ends(gaps)) {
		l.t.Errorf("the copy of a compacted topic goes from %d to %v, and its source to %v", first, l.to.ends(gaps), l.from.ends(gaps))
	}

	l.run("pause")
	l.from.produce(gaps, numbered(0, 3))
	l.from.produce(passed, numbered(20, 40))
	l.from.trimTo(passed, 30)
	l.from.trimTo(inside, 15)
	_, err := l.from.admin.CreatePartitions(l.t.Context(), 1, empty)
	must(l.t, err)
	_, err = l.from.admin.DeleteTopic(l.t.Context(), replaced)
	must(l.t, err)
	l.from.createTopic(replaced, 1)
	l.awaitTopic(gaps, func(t private.MirrorTopic) bool { return t.Records != nil && *t.Records == 3 && *t.Seconds > 5 })
	l.run("resume")

	l.awaitFailure(replaced, private.SourceReplaced)
	l.awaitFailure(gaps, private.TombstonesMissed)
	l.from.produce(empty, numbered(20, 40))
	l.awaitSameBatches(inside, empty, passed)
	l.awaitTopic(passed, func(t private.MirrorTopic) bool { return t.Partitions[0].Skipped == 10 })
}

// raiseEpoch moves a partition's leadership back and forth until its epoch has got that far.
func (c *cluster) raiseEpoch(topic string, epoch int32) {
	ctx := c.t.Context()
	for turn := 0; ; turn++ {
		described, err := c.admin.Metadata(ctx, topic)
		must(c.t, err)
		if described.Topics[topic].Partitions[0].LeaderEpoch >= epoch {
			return
		}
		var order kadm.AlterPartitionAssignmentsReq
		order.Assign(topic, 0, [][]int32{{1, 2, 3}, {2, 1, 3}}[turn%2])
		_, err = c.admin.AlterPartitionAssignments(ctx, order)
		must(c.t, err)
		_, err = c.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {0: {}}})
		must(c.t, err)
		c.client.PurgeTopicsFromClient(topic) // The client would otherwise answer from its cache.
	}
}

// franzReads has a member of a group read so many records and commit. It may not fall back on the log's start.
func (c *cluster) franzReads(group, topic string, count int, reset kgo.Offset) (lines []string) {
	c.t.Helper()
	client := c.newClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(reset))
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), *patience)
	defer cancel()
	for len(lines) < count {
		fetches := client.PollFetches(ctx)
		must(c.t, fetches.Err())
		lines = append(lines, each(fetches.Records(), asOutput)...)
	}
	must(c.t, client.CommitUncommittedOffsets(ctx))
	return lines
}

func driversNamed(names ...string) []driver {
	return slices.DeleteFunc(drivers(), func(d driver) bool { return !slices.Contains(names, d.name) })
}

// resumeConsumers stops consumers that are behind on Kafka, and starts them on Klamm. On three brokers, their offsets have an epoch of
// 50 or more.
func resumeConsumers(l link, cutOver string) {
	topic := l.name
	l.from.createTopic(topic, 1)
	if len(l.from.Nodes) > 1 {
		l.from.raiseEpoch(topic, 50)
	}
	readOn := func(c *cluster, count int, reset kgo.Offset) map[string][]string {
		consumers := map[string]*program{}
		for _, d := range driversNamed("java", "kcat") {
			consumers[d.name] = d.start(c, "consume", topic, topic+"-"+d.name)
		}
		read := map[string][]string{"franz-go": c.franzReads(topic+"-franz-go", topic, count, reset)}
		for name, consumer := range consumers {
			awaitLines(l.t, count, consumer)
			consumer.stop()
			read[name] = consumer.lines()
		}
		return read
	}
	l.from.produce(topic, numbered(0, 10))
	before := readOn(l.from, 10, kgo.NewOffset().AtStart())
	l.from.produce(topic, numbered(10, 20))
	l.create()
	l.awaitSameBatches(topic)
	for name := range before {
		eventually(l.t, func() error {
			offsets, err := l.to.committed(topic+"-"+name, topic)
			if err == nil && offsets[0] != 10 {
				err = fmt.Errorf("%s has the offsets %v", name, offsets)
			}
			return err
		})
	}

	l.run(cutOver, "--yes")
	l.to.produce(topic, numbered(20, 30))
	want := each(l.to.records(topic), asOutput)
	if len(want) != 30 {
		l.t.Fatalf("the promoted topic has %d records, want 30", len(want))
	}
	for name, after := range readOn(l.to, 20, kgo.NoResetOffset()) {
		if err := same(append(before[name], after...), want); err != nil {
			l.t.Errorf("%s: %v", name, err)
		}
	}
	l.run("delete")
}
