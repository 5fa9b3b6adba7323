package clientfaults

import (
	"testing"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// sarama sends 0 where others send -1.
// https://github.com/twmb/franz-go/issues/1229
func TestLeaderEpochOfAProducedBatchIsOverwritten(t *testing.T) {
	_, c := start(t)
	events := c.createTopic("events")
	want := c.metadata(7).Topics[0].Partitions[0].LeaderEpoch
	for _, epoch := range []int32{-1, 0, 99} {
		b := newBatch("a")
		b.PartitionLeaderEpoch = epoch
		if got := c.batches(events, c.produce(7, events, b))[0].PartitionLeaderEpoch; got != want {
			t.Errorf("sent with epoch %d, the batch is stored with %d, want %d", epoch, got, want)
		}
	}
}

// sarama before 1.45.1 sends -1.
// https://github.com/IBM/sarama/pull/3108
func TestMissingMaxTimestampIsRepaired(t *testing.T) {
	_, c := start(t)
	events := c.createTopic("events")
	b := c.newProducer().batch(0, "a", "b", "c")
	want := b.MaxTimestamp
	b.MaxTimestamp = -1
	if got := c.batches(events, c.produce(7, events, b))[0].MaxTimestamp; got != want {
		t.Errorf("the stored batch's max timestamp is %d, want %d", got, want)
	}
	if got := c.producers(events)[0].LastTimestamp; got != want {
		t.Errorf("the producer was last seen at %d, want %d", got, want)
	}
}

// https://github.com/nisshi-io/nisshi/commit/87db6ea154e1bf792418ecae522cf953b59b5d21
func TestFetchFromInsideABatchReturnsThatBatch(t *testing.T) {
	_, c := start(t)
	events := c.createTopic("events")
	c.produce(7, events, newBatch("a", "b", "c"))
	c.produce(7, events, newBatch("d", "e", "f"))
	for offset := range int64(6) {
		if batches := c.batches(events, offset); len(batches) == 0 || batches[0].FirstOffset != offset/3*3 || batches[0].NumRecords != 3 {
			t.Errorf("a fetch from %d gives %+v, want the batch at %d first", offset, batches, offset/3*3)
		}
	}
}

// Compaction keeps each producer's last batch, even with no record left in it. sarama before 1.46
// asks for the same offset for ever if a reply holds nothing else.
// https://github.com/IBM/sarama/issues/2053, https://github.com/segmentio/kafka-go/issues/874
func TestFetchReachesPastBatchesThatCompactionEmptied(t *testing.T) {
	_, c := start(t, brokertest.Set("log.cleaner.backoff.ms", "10"))
	table := c.createTopic("table", "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	for range 4 {
		c.produce(7, table, c.newProducer().batch(0, "key"))
	}
	var first int64 // the offset of the first record that a fetch from 0 brings
	c.eventually("the first three records are compacted away", func() bool {
		c.produce(7, table, newBatch("filler"))
		for _, b := range c.batches(table, 0) {
			first = b.FirstOffset
			if b.NumRecords > 0 {
				return first >= 3
			}
		}
		t.Fatal("the reply holds no record")
		return false
	})
	if first != 3 {
		t.Errorf("the first record is at offset %d, want 3", first)
	}
}

// kcat takes a fragment for a message that is too large.
// https://github.com/travisjeffery/jocko/issues/37
func TestFetchNeverReturnsAFragmentAlone(t *testing.T) {
	_, c := start(t)
	events := c.createTopic("events")
	c.produce(7, events, newBatch("a"))
	c.produce(7, events, newBatch("b"))
	for offset, want := range []int{1, 1, 0} {
		p := c.fetch(11, events, 0, int64(offset), 10)
		c.ok(p.ErrorCode)
		if got := len(c.split(p.RecordBatches)); got != want {
			t.Errorf("a fetch of 10 bytes from %d gives %d batches, want %d", offset, got, want)
		}
	}
}
