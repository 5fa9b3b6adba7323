package integration

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/producer"
)

const (
	toDue           = "schedule.target.topic=due"
	promptRetention = "log.retention.check.interval.ms=100"
)

// timer is a record for the topic "timers". Headers are "name=value".
func timer(value string, headers ...string) *kgo.Record {
	r := &kgo.Record{Topic: "timers", Key: []byte("key"), Value: []byte(value)}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, "=")
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return r
}

func cancellation(id string) *kgo.Record {
	r := timer("", "schedule-id="+id)
	r.Value = nil
	return r
}

func deliverAt(t time.Time) string { return "deliver-at=" + strconv.FormatInt(t.UnixMilli(), 10) }

func (u *user) awaitMetric(n *brokertest.Node, line string) {
	u.Helper()
	u.await(line, func() error {
		req, err := http.NewRequestWithContext(u.ctx, http.MethodGet, "http://"+n.HTTPAddr()+"/metrics", http.NoBody)
		u.must(err)
		resp, err := http.DefaultClient.Do(req)
		u.must(err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		u.must(err)
		return holds(strings.Contains(string(body), "\n"+line+"\n"))
	})
}

// produceRaw sends one batch to partition 0 of a lone broker, and returns the whole answer.
func (u *user) produceRaw(topic string, b batch.Batch) kmsg.ProduceResponseTopicPartition {
	u.Helper()
	meta, err := u.metadata(topic)
	u.must(err)
	resp, err := u.client.Broker(1).Request(u.ctx, &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, TopicID: meta.Topics[0].TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}}},
	}})
	u.must(err)
	return resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

func TestScheduleDelivers(t *testing.T) {
	c, u := embed(t, 1)
	u.create("due", 2, "compression.type=zstd")
	u.create("timers", 2)
	u.alter("timers", "schedule.target.topic", "due")

	due := time.Now().Add(300 * time.Millisecond).Truncate(time.Millisecond)
	full := timer("full", "a=1", "deliver-at="+due.Format(time.RFC3339Nano), "schedule-id=x", "a=2")
	full.Partition = 1
	u.produce(timer("far", "deliver-after=300d"), full)
	got := u.readTopic("due", 1)[0]
	u.equal("the delivery", []any{got.Partition, got.Key, got.Value, got.Headers, got.Attrs.CompressionType()},
		[]any{int32(1), full.Key, full.Value, timer("", "a=1", "schedule-id=x", "a=2").Headers, uint8(batch.Zstd)})
	u.equal("early", got.Timestamp.Before(due), false)

	u.produce(timer("replaced", "deliver-after=1h", "schedule-id=a"), timer("cancelled", "deliver-after=1h", "schedule-id=b"))
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 3")
	u.produce(cancellation("b"), timer("replacement", "deliver-after=0", "schedule-id=a"))
	producer := u.newClient(kgo.TransactionalID("t"))
	for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		u.must(producer.BeginTransaction())
		u.must(producer.ProduceSync(u.ctx, timer(fmt.Sprint("commit=", commit), "deliver-after=0")).FirstErr())
		u.must(producer.EndTransaction(u.ctx, commit))
	}
	first := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"due": {0: kgo.NewOffset().AtStart()}})
	u.equal("deliveries", values(u.read(u.newClient(first), 2)), []string{"replacement", "commit=true"})
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 1")
	u.awaitMetric(c.Node(1), "klamm_schedule_delivered_records_total 3")

	u.produce(timer("last", "deliver-after=1h"))
	written := values(u.readTopic("timers", 8, kgo.FetchIsolationLevel(kgo.ReadCommitted())))
	slices.Sort(written)
	u.equal("what a consumer of the schedule sees", written, []string{
		"", "cancelled", "commit=true", "far", "full", "last", "replaced", "replacement",
	})
}

func TestScheduleRefuses(t *testing.T) {
	_, u := embed(t, 1)
	u.create("due", 1)
	u.create("timers", 1, toDue)
	for _, bad := range []map[string]*string{
		{"schedule.target.topic": new("bad")}, {"schedule.target.topic": new("__consumer_offsets")}, {"schedule.target.topic": new("a b")},
		{"schedule.target.topic": new("due"), "cleanup.policy": new("compact")},
		{"schedule.target.topic": new("due"), "message.timestamp.type": new("CreateTime")},
		{"schedule.target.topic": new("due"), "delivery.delay.ms": new("1")},
	} {
		result, err := u.admin.CreateTopic(u.ctx, 1, 1, bad, "bad")
		u.fails("bad settings", err, kerr.InvalidConfig)
		u.equal(result.ErrMessage+" names the setting", strings.Contains(result.ErrMessage, "schedule.target.topic"), true)
	}

	records := []batch.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte("v")}}
	reply := u.produceRaw("timers", batch.Build(batch.NoProducer(), records))
	u.fails("no time", kerr.ErrorForCode(reply.ErrorCode), kerr.InvalidRecord)
	u.equal(*reply.ErrorMessage+" names the header", strings.Contains(*reply.ErrorMessage, "deliver-at"), true)
	reply = u.produceRaw("due", batch.Build(producer.NumberedBatch{ProducerID: producer.NumberedID(1)}.Header(), records))
	u.fails("a schedule's producer ID", kerr.ErrorForCode(reply.ErrorCode), kerr.CorruptMessage)

	u.fails("a bad time", u.client.ProduceSync(u.ctx, timer("v", "deliver-after=soon")).FirstErr(), kerr.InvalidRecord)
	u.produce(timer("v", "deliver-after=1h")) // the same producer goes on
	deleted, err := u.admin.DeleteRecords(u.ctx, kadm.Offsets{"timers": {0: {Topic: "timers", At: -1}}})
	u.must(err)
	u.fails("deleting a pending record", deleted.Error(), kerr.PolicyViolation)
}

func TestScheduleWaitsForItsTarget(t *testing.T) {
	c, u := embed(t, 1, promptRetention)
	u.create("timers", 2, toDue, "retention.ms=1", "segment.ms=1")
	second := timer("second", "deliver-at=1")
	second.Partition = 1
	u.produce(timer("first", "deliver-at=1"), second)
	u.awaitMetric(c.Node(1), "klamm_schedule_late_records 2")

	u.create("due", 1)
	u.equal("with one partition", values(u.readTopic("due", 1)), []string{"first"})
	u.awaitMetric(c.Node(1), "klamm_schedule_late_records 1")
	_, err := u.admin.DeleteTopic(u.ctx, "due")
	u.must(err)
	c.Node(1).Restart()
	u.create("due", 1)
	grown, err := u.admin.UpdatePartitions(u.ctx, 2, "due")
	u.must(err)
	u.must(grown.Error())
	u.awaitMetric(c.Node(1), "klamm_schedule_late_records 0")
	only := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"due": {1: kgo.NewOffset().AtStart()}})
	u.equal("with both", values(u.read(u.newClient(only), 1)), []string{"second"})
}

func TestScheduleKeepsOnlyWhatIsPending(t *testing.T) {
	c, u := embed(t, 3, promptRetention)
	u.create("due", 1)
	u.create("timers", 1, toDue, "retention.ms=1", "segment.ms=50")
	u.produce(timer("cancelled", "deliver-after=300d", "schedule-id=a"), timer("far", "deliver-after=300d", "schedule-id=b"))
	var last *kgo.Record
	for range 5 {
		last = timer(strings.Repeat("x", 10_000), "deliver-after=0")
		u.produce(last)
	}
	u.await("retention to pass the finished records", func() error {
		start := u.offset(u.admin.ListStartOffsets(u.ctx, "timers"))
		return holds(start > last.Offset, start)
	})

	leader := u.awaitISR("timers", 3)[0].Leader
	c.Node(leader).Kill()
	next := c.Node(u.awaitPartitions("a new leader", "timers", func(p partition) bool {
		return p.Leader > 0 && p.Leader != leader
	})[0].Leader)
	u.awaitMetric(next, "klamm_schedule_pending_records 2")
	u.produce(cancellation("a"))
	u.awaitMetric(next, "klamm_schedule_pending_records 1")
}

func TestScheduleDeliversOnceThroughCrashes(t *testing.T) {
	c, u := embed(t, 3, promptRetention)
	u.create("due", 3)
	u.create("timers", 3, toDue, "retention.ms=1", "segment.ms=200")
	u.awaitISR("timers", 3)
	consumer := u.newClient(kgo.ConsumeTopics("due"))
	var got []*kgo.Record
	want := map[string]*kgo.Record{}
	for _, victims := range [][]int32{{1}, {2}, {3}, {1, 2, 3}} {
		var records []*kgo.Record
		for i := range 150 {
			due := time.Now().Add(time.Duration(2*i) * time.Millisecond).Truncate(time.Millisecond)
			r := timer(strconv.Itoa(len(want)), deliverAt(due))
			r.Partition = int32(i % 3)
			records, want[string(r.Value)] = append(records, r), &kgo.Record{Partition: r.Partition, Timestamp: due}
		}
		u.produce(records...)
		got = append(got, u.read(consumer, len(want)-120-len(got))...)
		for _, id := range victims {
			c.Node(id).Kill()
		}
		if len(victims) == 1 {
			got = append(got, u.read(consumer, len(want)-len(got))...)
		}
		c.Start()
		u.awaitISR("timers", 3)
		u.awaitISR("due", 3)
	}
	// These are due last, so any repeat comes before them.
	lastDue := time.Now().Add(300 * time.Millisecond).Truncate(time.Millisecond)
	for p := range int32(3) {
		r := timer(fmt.Sprint("last", p), deliverAt(lastDue))
		r.Partition, want[string(r.Value)] = p, &kgo.Record{Partition: p, Timestamp: lastDue}
		u.produce(r)
	}
	for _, r := range append(got, u.read(consumer, len(want)-len(got))...) {
		if w := want[string(r.Value)]; w == nil || r.Partition != w.Partition || r.Timestamp.Before(w.Timestamp) {
			t.Fatalf("%s came on partition %d at %v; want %+v", r.Value, r.Partition, r.Timestamp, w)
		}
		delete(want, string(r.Value))
	}
}

func TestScheduleFollowsAChangeOfTarget(t *testing.T) {
	c, u := embed(t, 1)
	u.create("timers", 1, toDue)
	large := strings.Repeat("x", 5000)
	u.produce(timer(large, "deliver-after=0"))
	u.create("small", 1, "max.message.bytes=100")
	u.alter("timers", "schedule.target.topic", "small")
	u.equal("what was accepted earlier", values(u.readTopic("small", 1)), []string{large})
	u.fails("a new record as large", u.client.ProduceSync(u.ctx, timer(large, "deliver-after=0")).FirstErr(), kerr.InvalidRecord)

	u.produce(timer("far", "deliver-after=1h"))
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 1")
	u.alter("timers", "schedule.target.topic", "")
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 0")
	u.produce(timer("plain"))
	u.alter("timers", "schedule.target.topic", "small")
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 1")
	_, err := u.admin.DeleteTopic(u.ctx, "timers")
	u.must(err)
	u.awaitMetric(c.Node(1), "klamm_schedule_pending_records 0")
}

// The target is missing until retention has taken the segment that the record was written to.
func TestACarriedRecordComesWholeFromAnotherLeader(t *testing.T) {
	c, u := embed(t, 3, promptRetention)
	u.create("timers", 1, toDue, "retention.ms=1", "segment.ms=50")
	leader := u.awaitISR("timers", 3)[0].Leader
	u.produce(timer("kept", "a=1", "deliver-after=0"))
	last := cancellation("b")
	u.produce(timer(strings.Repeat("x", 10_000), "deliver-after=1h", "schedule-id=b"), last)
	u.await("retention to pass the original", func() error {
		start := u.offset(u.admin.ListStartOffsets(u.ctx, "timers"))
		return holds(start > last.Offset, start)
	})
	c.Node(leader).Kill()
	u.awaitPartitions("a new leader", "timers", func(p partition) bool { return p.Leader > 0 && p.Leader != leader })
	c.Start()
	u.create("due", 1)
	got, want := u.readTopic("due", 1)[0], timer("kept", "a=1")
	u.equal("the delivery", []any{got.Key, got.Value, got.Headers}, []any{want.Key, want.Value, want.Headers})
}
