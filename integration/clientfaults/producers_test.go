package clientfaults

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func (c conn) producers(t topic) []kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	c.Helper()
	req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: []int32{0}}}}
	p := ask[*kmsg.DescribeProducersResponse](c, 0, req).Topics[0].Partitions[0]
	c.ok(p.ErrorCode)
	return p.ActiveProducers
}

// A client has up to five batches in flight, and sends them all again when their replies are lost.
// https://github.com/redpanda-data/redpanda/issues/3039
func TestRetriedBatchesGetTheirFirstOffsets(t *testing.T) {
	cluster, c := start(t)
	events, p := c.createTopic("events"), c.newProducer()
	for _, c := range []conn{c, dial(t, cluster.Addr())} {
		for sequence := int32(0); sequence < 10; sequence += 2 {
			if offset := c.produce(7, events, p.batch(sequence, "a", "b")); offset != int64(sequence) {
				t.Errorf("sequence %d got offset %d", sequence, offset)
			}
		}
	}
	if stored := len(c.batches(events, 0)); stored != 5 {
		t.Errorf("%d batches are stored, want 5", stored)
	}
}

// librdkafka carries on with its sequence after a long pause, and raises its epoch by itself after an error.
// https://github.com/redpanda-data/redpanda/issues/22670
func TestExpiredProducerCarriesOn(t *testing.T) {
	_, c := start(t, brokertest.Set("producer.id.expiration.ms", "1"), brokertest.Set("log.retention.check.interval.ms", "10"))
	events, p := c.createTopic("events"), c.newProducer()
	c.produce(7, events, p.batch(0, "a"))
	c.eventually("the producer has expired", func() bool { return len(c.producers(events)) == 0 })
	c.produce(7, events, p.batch(7, "b"))
	p.epoch++
	if offset := c.produce(7, events, p.batch(0, "c")); offset != 2 {
		t.Errorf("the third record got offset %d", offset)
	}
}

// sarama decodes a marker's key and value.
// https://github.com/redpanda-data/connect/issues/953
func TestTransactionMarkersHaveKafkasLayout(t *testing.T) {
	cluster, c := start(t)
	events := c.createTopic("events")
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addr()), kgo.TransactionalID("writer"))
	c.must(err)
	defer client.Close()
	for markerType, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		c.must(client.BeginTransaction())
		written, err := client.ProduceSync(t.Context(), &kgo.Record{Topic: events.name}).First()
		c.must(err)
		c.must(client.EndTransaction(t.Context(), end))
		var batches []kmsg.RecordBatch
		c.eventually("the marker is written", func() bool {
			batches = c.batches(events, written.Offset+1)
			return len(batches) > 0
		})
		const transactionalControl = 0x30
		var marker kmsg.Record
		c.must(marker.ReadFrom(batches[0].Records))
		if batches[0].Attributes != transactionalControl || !bytes.Equal(marker.Key, []byte{0, 0, 0, byte(markerType)}) ||
			len(marker.Value) != 6 || !bytes.HasPrefix(marker.Value, []byte{0, 0}) {
			t.Errorf("marker %d has attributes %#x, key %x and value %x", markerType, batches[0].Attributes, marker.Key, marker.Value)
		}
	}
}
