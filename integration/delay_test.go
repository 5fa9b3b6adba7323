package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/process"
)

const delayHour = "3600000"

// backdated is a record for the topic "t" that claims to be a day old.
func backdated(value string) *kgo.Record {
	return &kgo.Record{Topic: "t", Value: []byte(value), Timestamp: time.Now().Add(-24 * time.Hour)}
}

// fetchFrom is a consumer's fetch of partition 0 of "t" from one broker, leader or not.
func (u *user) fetchFrom(broker int32, offset int64) kmsg.FetchResponseTopicPartition {
	u.Helper()
	meta, err := u.metadata("t")
	u.must(err)
	req, p := kmsg.NewFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: "t", TopicID: meta.Topics[0].TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := req.RequestWith(u.ctx, u.client.Broker(int(broker)))
	u.must(err)
	return resp.Topics[0].Partitions[0]
}

// setDelay returns once every broker has acted on the change.
func (u *user) setDelay(ms string) {
	u.Helper()
	u.alter("t", "delivery.delay.ms", ms)
	req := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"delivery.delay.ms"}},
	}}
	for i := range u.cluster.Addrs() {
		u.await("the delay", func() error {
			resp, err := req.RequestWith(u.ctx, u.client.Broker(i+1))
			if err != nil { // the connection may be from before a restart
				return err
			}
			configs := resp.Resources[0].Configs
			return holds(len(configs) == 1 && *configs[0].Value == ms, resp)
		})
	}
}

func TestDelayWakesAWaitingConsumer(t *testing.T) {
	_, u := embed(t, 1)
	result, err := u.admin.CreateTopic(u.ctx, 1, 1, map[string]*string{
		"delivery.delay.ms": new("1"), "message.timestamp.type": new("CreateTime"),
	}, "t")
	u.fails("CreateTime beside a delay", err, kerr.InvalidConfig)
	u.equal(result.ErrMessage+" names the setting", strings.Contains(result.ErrMessage, "delivery.delay.ms"), true)

	u.create("t", 1, "delivery.delay.ms=300")
	consumer := u.newClient(kgo.ConsumeTopics("t"), kgo.FetchMaxWait(2*patience), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	producer, start := u.newClient(kgo.TransactionalID("t")), time.Now()
	for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		u.must(producer.BeginTransaction())
		u.must(producer.ProduceSync(u.ctx, backdated("v")).FirstErr())
		u.must(producer.EndTransaction(u.ctx, commit))
	}
	got := u.read(consumer, 1)[0]
	u.equal("the offset after an aborted transaction", got.Offset, int64(2))
	u.equal("stamped by the broker", got.Timestamp.UnixMilli() >= start.UnixMilli(), true)
	u.equal("early", time.Since(got.Timestamp) < 300*time.Millisecond, false)
}

func TestDelayBoundsEveryReplicaThroughFailover(t *testing.T) {
	c, u := embed(t, 3)
	u.create("t", 1, "delivery.delay.ms=1")
	leader := u.awaitISR("t", 3)[0].Leader
	u.produce(backdated("due"))
	u.readTopic("t", 1)
	u.setDelay(delayHour)
	u.produce(backdated("held"), backdated("held too")) // acknowledged, so the followers are not delayed

	wantOneVisible := func(broker int32) {
		t.Helper()
		for offset := range int64(4) {
			p := u.fetchFrom(broker, offset)
			u.equal("error, watermarks and records", []any{p.ErrorCode, p.HighWatermark, p.LastStableOffset, len(p.RecordBatches) > 0},
				[]any{int16(0), int64(1), int64(1), offset == 0})
		}
	}
	for broker := int32(1); broker <= 3; broker++ {
		wantOneVisible(broker)
	}
	u.equal("the end offset", u.offset(u.admin.ListEndOffsets(u.ctx, "t")), int64(1))
	epochs, err := u.admin.OffsetForLeaderEpoch(u.ctx, kadm.OffsetForLeaderEpochRequest{"t": {0: 0}})
	u.must(err)
	u.equal("the epoch's end", epochs["t"][0].EndOffset, int64(3))

	c.Node(leader).Kill()
	next := u.awaitPartitions("a new leader", "t", func(p partition) bool { return p.Leader > 0 && p.Leader != leader })[0].Leader
	wantOneVisible(next)
	c.Start()
	u.setDelay("0")
	u.equal("without the delay", values(u.readTopic("t", 3)), []string{"due", "held", "held too"})
}

func TestRetentionSparesWhatIsNotDue(t *testing.T) {
	t.Parallel()
	c, err := process.Allocate(t.TempDir(), 1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	u := connect(t, c)
	startBehind := func(behind time.Duration) *broker.Broker {
		b, err := broker.Start(broker.Config{
			DataDir: c.Node(1).DataDir, HTTP: "off",
			Settings: map[string]string{"listeners": "PLAINTEXT://" + c.Node(1).Addr, "log.retention.check.interval.ms": "100"},
			Env:      broker.Env{Now: func() time.Time { return time.Now().Add(-behind) }},
		})
		u.must(err)
		u.Cleanup(b.Abort)
		u.must(b.WaitReady(u.ctx))
		return b
	}
	b := startBehind(2 * time.Hour)
	u.create("t", 1, "delivery.delay.ms="+delayHour, "segment.ms=1")
	u.produce(backdated("due"))
	u.must(b.Close())
	b = startBehind(0)
	u.readTopic("t", 1)
	u.produce(backdated("held"))
	u.must(b.Close())
	startBehind(0)
	u.alter("t", "retention.ms", "1")
	u.await("retention", func() error { return holds(u.offset(u.admin.ListStartOffsets(u.ctx, "t")) > 0) })
	u.equal("the start offset", u.offset(u.admin.ListStartOffsets(u.ctx, "t")), int64(1))
	u.alter("t", "retention.ms", "-1")
	u.setDelay("0")
	u.equal("what is left", values(u.readTopic("t", 1)), []string{"held"})
}
