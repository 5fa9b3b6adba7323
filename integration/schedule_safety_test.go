package integration

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestPendingRecordsOutliveTheirTargetSettingAndLeader(t *testing.T) {
	c, u := embed(t, 3, promptRetention)
	u.create("timers", 1, toDue, "retention.ms=1", "segment.ms=1")
	u.create("witness", 3, "retention.ms=1")
	leader := u.awaitISR("timers", 3)[0].Leader
	u.produce(timer("overdue", "deliver-after=0"), timer("far", "deliver-after=1h"))
	results, err := u.admin.AlterTopicConfigsState(u.ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, "timers")
	u.must(err)
	u.must(results[0].Err)
	u.produce(timer("plain"))
	awaitRetention := func() {
		r := &kgo.Record{Topic: "witness", Partition: u.ledBy("witness", u.awaitPartitions("a leader", "timers", hasLeader)[0].Leader)}
		u.produce(r)
		u.await("retention to run", func() error {
			starts, err := u.admin.ListStartOffsets(u.ctx, "witness")
			return holds(err == nil && starts["witness"][r.Partition].Offset > r.Offset, starts)
		})
	}
	awaitRetention()
	c.Node(leader).Kill()
	u.awaitPartitions("a new leader", "timers", func(p partition) bool { return p.Leader > 0 && p.Leader != leader })
	awaitRetention()
	u.equal("the start", u.offset(u.admin.ListStartOffsets(u.ctx, "timers")), int64(0))
	c.Start()
	u.create("due", 1)
	u.alter("timers", "schedule.target.topic", "due")
	u.equal("the delivery", values(u.readTopic("due", 1)), []string{"overdue"})
}

func hasLeader(p partition) bool { return p.Leader > 0 }

// ledBy returns a partition of the topic that a broker leads.
func (u *user) ledBy(topic string, broker int32) (index int32) {
	u.Helper()
	u.await("a partition on that broker", func() error {
		for _, p := range u.awaitPartitions("leaders", topic, hasLeader) {
			if p.Leader == broker {
				index = p.Partition
				return nil
			}
		}
		return holds(false)
	})
	return index
}

// kafka-go's Reader sends Fetch v10, and takes whatever is in a batch for a message.
func TestOldFetchVersionsGetNoControlRecordsFromASchedule(t *testing.T) {
	_, u := embed(t, 1)
	u.create("due", 2)
	u.create("timers", 2, toDue)
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.Fetch), 10)
	old := u.newClient(kgo.MaxVersions(versions))
	for i, value := range []string{"one", "two"} {
		u.produce(timer(value, "deliver-after=0", "schedule-id="+value))
		u.readTopic("due", i+1)
	}
	for _, maxBytes := range []int32{1, 1 << 20} {
		var got []string
		for offset := int64(0); ; {
			req := kmsg.NewPtrFetchRequest()
			wanted := kmsg.NewFetchRequestTopicPartition()
			wanted.FetchOffset, wanted.PartitionMaxBytes = offset, maxBytes
			req.Topics = []kmsg.FetchRequestTopic{{Topic: "timers", Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
			resp, err := req.RequestWith(u.ctx, old.Broker(1))
			u.must(err)
			data := resp.Topics[0].Partitions[0]
			u.must(kerr.ErrorForCode(data.ErrorCode))
			if len(data.RecordBatches) == 0 {
				u.equal("the high watermark of an empty reply", data.HighWatermark, offset)
				break
			}
			for rest := data.RecordBatches; len(rest) > 0; {
				var b batch.Batch
				b, rest, err = batch.Next(rest)
				u.must(err)
				u.must(b.Each(func(r batch.Record) error { got = append(got, string(r.Value)); return nil }))
				offset = b.LastOffset() + 1
			}
		}
		u.equal("the records", strings.Join(got, " "), "one two")
	}
}
