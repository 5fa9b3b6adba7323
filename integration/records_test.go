package integration

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// embed runs brokers in this process, with small internal topics.
func embed(t *testing.T, nodes int, settings ...string) (*brokertest.Cluster, *user) {
	t.Parallel()
	opts := []brokertest.Option{brokertest.Nodes(nodes)}
	for _, setting := range append(smallCoordinators(), settings...) {
		name, value, _ := strings.Cut(setting, "=")
		opts = append(opts, brokertest.Set(name, value))
	}
	c := brokertest.Start(t, opts...)
	return c, connect(t, c)
}

func TestRecordsComeBackAsSent(t *testing.T) {
	c, u := embed(t, 1)
	codecs := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	var sent []*kgo.Record
	for i, codec := range codecs {
		at := time.UnixMilli(int64(1000 * (i + 1)))
		records := []*kgo.Record{
			{
				Key: []byte("键"), Value: bytes.Repeat([]byte("v"), 100_000),
				Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h"}}, Timestamp: at,
			},
			{Key: []byte{}, Timestamp: at},
			{Value: []byte{}, Timestamp: at},
		}
		producer := u.newClient(kgo.ProducerBatchCompression(codec), kgo.DefaultProduceTopic("made-on-use"), kgo.AllowAutoTopicCreation())
		u.must(producer.ProduceSync(u.ctx, records...).FirstErr())
		sent = append(sent, records...)
	}
	c.Node(1).Restart()
	for i, r := range u.readTopic("made-on-use", len(sent)) {
		s := sent[i]
		u.equal(fmt.Sprint("record ", i), []any{r.Offset, r.Key, r.Value, fmt.Sprint(r.Headers), r.Timestamp.UnixMilli()},
			[]any{int64(i), s.Key, s.Value, fmt.Sprint(s.Headers), s.Timestamp.UnixMilli()})
		if i%3 == 0 {
			u.equal("codec", int(r.Attrs.CompressionType()), i/3)
		}
	}
	u.equal("by time", u.offset(u.admin.ListOffsetsAfterMilli(u.ctx, 2500, "made-on-use")), int64(6))
	u.equal("max timestamp", u.offset(u.admin.ListMaxTimestampOffsets(u.ctx, "made-on-use")), int64(12))
}

func TestWeakAcksKeepTheirOrder(t *testing.T) {
	_, u := embed(t, 1)
	const count = 300
	for topic, acks := range map[string]kgo.Acks{"none": kgo.NoAck(), "leader": kgo.LeaderAck()} {
		u.create(topic, 1)
		producer := u.newClient(kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite(),
			kgo.MaxProduceRequestsInflightPerBroker(10), kgo.ProducerBatchMaxBytes(512))
		for n := range int64(count) {
			producer.Produce(u.ctx, numbered(topic, 0, n), nil)
		}
		for _, r := range u.readTopic(topic, count) {
			u.must(misplaced(r))
		}
	}
}

func TestTopicSettingsTakeEffectAtOnce(t *testing.T) {
	_, u := embed(t, 1)
	u.create("t", 1)
	old := func() *kgo.Record {
		return &kgo.Record{Topic: "t", Value: bytes.Repeat([]byte("v"), 2000), Timestamp: time.UnixMilli(1)}
	}
	u.produce(old())
	u.alter("t", "compression.type", "zstd")
	u.alter("", "log.message.timestamp.type", "LogAppendTime")
	u.produce(old())
	records := u.readTopic("t", 2)
	for i, want := range [][]any{{uint8(2), int8(0), true}, {uint8(4), int8(1), false}} {
		r := records[i]
		u.equal("codec, timestamp type and age", []any{
			r.Attrs.CompressionType(), r.Attrs.TimestampType(), r.Timestamp.UnixMilli() == 1,
		}, want)
	}
	u.alter("t", "max.message.bytes", "70")
	u.fails("a large batch", u.client.ProduceSync(u.ctx, old()).FirstErr(), kerr.MessageTooLarge)
}

// send writes one batch as it is, with acks=all, to partition 0 on that broker.
func (u *user) send(broker int32, topic string, records []byte) (kmsg.ProduceResponseTopicPartition, error) {
	u.Helper()
	var id [16]byte
	u.await("the topic's ID", func() error {
		resp, err := u.metadata(topic)
		if err == nil {
			id, err = resp.Topics[0].TopicID, kerr.ErrorForCode(resp.Topics[0].ErrorCode)
		}
		return err
	})
	req := &kmsg.ProduceRequest{Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, TopicID: id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
	client := u.newClient()
	defer client.Close()
	resp, err := req.RequestWith(u.ctx, client.Broker(int(broker)))
	if err != nil {
		return kmsg.ProduceResponseTopicPartition{}, err
	}
	p := resp.Topics[0].Partitions[0]
	return p, kerr.ErrorForCode(p.ErrorCode)
}

func oneRecord(h batch.Header, value string) batch.Batch {
	return batch.Build(h, []batch.Record{{Value: []byte(value), Timestamp: time.Now().UnixMilli()}})
}

func TestBadInputIsRefusedAndNotStored(t *testing.T) {
	_, u := embed(t, 1)
	u.create("t", 1)
	flipped := oneRecord(batch.NoProducer(), "value")
	flipped[len(flipped)-2] ^= 1
	_, err := u.send(1, "t", flipped)
	u.fails("a bad CRC", err, kerr.CorruptMessage)
	for _, name := range []string{"..", "a/b", strings.Repeat("x", 250)} {
		_, err := u.admin.CreateTopic(u.ctx, 1, 1, nil, name)
		u.fails(name, err, kerr.InvalidTopicException)
	}
	u.produce(numbered("t", 0, 0))
	u.equal("stored", values(u.readTopic("t", 1)), []string{"0"})
}

func TestRetriedBatchIsStoredOnce(t *testing.T) {
	c, u := embed(t, 3)
	u.create("t", 1)
	id, epoch, err := u.client.ProducerID(u.ctx)
	u.must(err)
	sendAll := func(when string) {
		for sequence := range int32(3) {
			u.await("a leader's answer", func() error {
				leader := u.awaitPartitions("a leader", "t", func(p partition) bool { return p.Leader >= 0 })[0].Leader
				p, err := u.send(leader, "t", oneRecord(batch.Header{ProducerID: id, ProducerEpoch: epoch, BaseSequence: sequence}, "v"))
				if err == nil {
					u.equal("offset "+when, p.BaseOffset, int64(sequence))
				}
				return err
			})
		}
	}
	sendAll("at first")
	c.Node(u.awaitISR("t", 3)[0].Leader).Kill()
	sendAll("from the next leader")
	for id := range int32(3) {
		c.Node(id + 1).Kill()
	}
	c.Start()
	sendAll("after a crash of all")
	u.equal("end", u.offset(u.admin.ListEndOffsets(u.ctx, "t")), int64(3))
}

func TestWaitingFetchWakesOnARecord(t *testing.T) {
	_, u := embed(t, 1)
	u.create("t", 1)
	consumer := u.newClient(kgo.ConsumeTopics("t"), kgo.FetchMaxWait(10*patience))
	for n := range int64(20) {
		u.produce(numbered("t", 0, n))
		u.must(misplaced(u.read(consumer, 1)[0]))
	}
}

func TestOldRecordsGo(t *testing.T) {
	c, u := embed(t, 3, "log.retention.check.interval.ms=100")
	const count = 8
	for topic, remove := range map[string]func(){
		"deleted": func() {
			results, err := u.admin.DeleteRecords(u.ctx, kadm.Offsets{"deleted": {0: {Topic: "deleted", At: 3}}})
			u.must(errors.Join(err, results.Error()))
		},
		"sized": func() { u.alter("sized", "retention.bytes", "1") },
		"aged":  func() { u.alter("aged", "retention.ms", "3600000") },
	} {
		u.create(topic, 1, "segment.ms=1000", "retention.ms=-1")
		for n := range int64(count) {
			r := numbered(topic, 0, n)
			r.Timestamp = time.Now().Add(time.Duration(n+1-count) * 2 * time.Hour)
			u.produce(r)
		}
		remove()
	}
	for topic, start := range map[string]int64{"deleted": 3, "sized": count - 1, "aged": count - 1} {
		u.await("the start of "+topic, func() error {
			got := u.offset(u.admin.ListStartOffsets(u.ctx, topic))
			return holds(got == start, got)
		})
		from := map[string]map[int32]kgo.Offset{topic: {0: kgo.NoResetOffset().At(0)}}
		strict := u.newClient(kgo.ConsumePartitions(from), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
		u.fails("reading below the start", strict.PollFetches(u.ctx).Err(), kerr.OffsetOutOfRange)
		strict.Close()
	}
	c.Node(u.awaitISR("deleted", 3)[0].Leader).Kill()
	u.equal("on the next leader", values(u.readTopic("deleted", count-3))[0], "3")
}

func TestTopicsGrowAndGo(t *testing.T) {
	c, u := embed(t, 3)
	for _, addr := range c.Addrs() {
		one, topic := u.newClient(kgo.SeedBrokers(addr)).SeedBrokers()[0], strings.ReplaceAll(addr, ":", "-")
		create := kmsg.CreateTopicsRequest{
			TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: -1}},
		}
		_, err := create.RequestWith(u.ctx, one)
		u.must(err)
		resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(u.ctx, one)
		u.must(err)
		u.equal("partitions on the broker that took the request", len(resp.Topics[0].Partitions), 1)
	}
	u.create("t", 1)
	grown, err := u.admin.UpdatePartitions(u.ctx, 2, "t")
	u.must(errors.Join(err, grown.Error()))
	u.await("every broker to know of it", func() error {
		for _, addr := range c.Addrs() {
			resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}).RequestWith(u.ctx,
				u.newClient(kgo.SeedBrokers(addr)).SeedBrokers()[0])
			if err != nil || len(resp.Topics[0].Partitions) < 2 {
				return holds(false, addr, err)
			}
		}
		return nil
	})
	u.produce(numbered("t", 1, 7))
	u.awaitISR("t", 3)

	// The node that is down during the deletion must not bring the old records back.
	c.Node(3).Stop()
	_, err = u.admin.DeleteTopic(u.ctx, "t")
	u.must(err)
	u.create("t", 2)
	c.Start()
	u = connect(t, c)
	u.produce(numbered("t", 1, 0))
	u.awaitISR("t", 3)
	u.await("the new log on node 3", func() error {
		return holds(bytes.Equal(u.logBytes(c.Node(3).DataDir(), "t", 1), u.logBytes(c.Node(1).DataDir(), "t", 1)))
	})
	u.equal("records", values(u.readTopic("t", 1)), []string{"0"})
}
