package image

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const indexedBrokers = 4

// checkIndex compares the broker-to-partition index with a scan of all partitions.
func checkIndex(t *rapid.T, m *Image) {
	for id := range int32(indexedBrokers) {
		var got, want []string
		var load Load
		for topic, index := range m.PartitionsOn(id) {
			got = append(got, fmt.Sprintf("%p/%d", topic, index))
		}
		for topic := range m.Topics() {
			for index, p := range topic.Partitions {
				if slices.Contains(p.Replicas, id) {
					want = append(want, fmt.Sprintf("%p/%d", topic, index))
					load.Replicas++
				}
				if p.Replicas[0] == id {
					load.Preferred++
				}
			}
		}
		if !slices.Equal(got, want) || m.Load(id) != load {
			t.Fatalf("broker %d: the index has %v and %+v, but a scan finds %v and %+v", id, got, m.Load(id), want, load)
		}
	}
}

// drawTopicRecord creates or deletes one of a few topics, or adds or reassigns one of its partitions.
func drawTopicRecord(t *rapid.T, m *Image, unusedID [16]byte) Record {
	name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "topic")
	topic := m.Topic(name)
	switch {
	case topic == nil:
		return &TopicRecord{name, unusedID}
	case rapid.IntRange(0, 7).Draw(t, "delete") == 7:
		return &RemoveTopicRecord{topic.ID}
	}
	count := int32(len(topic.Partitions))
	index := count - rapid.Int32Range(0, count).Draw(t, "from the end")
	replicas := rapid.SliceOfNDistinct(rapid.Int32Range(0, indexedBrokers-1), 1, 3, rapid.ID).Draw(t, "replicas")
	return &PartitionRecord{topic.ID, index, &Partition{Replicas: replicas}}
}

func TestPartitionsOnMatchesAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, serial := Empty(), 0
		var images []*Image
		for _, size := range rapid.SliceOfN(rapid.IntRange(1, 8), 1, 12).Draw(t, "command sizes") {
			var records []Record
			stepwise := m
			for range size {
				serial++
				record := drawTopicRecord(t, stepwise, topicID(serial))
				records = append(records, record)
				stepwise = commit(t, stepwise, record)
			}
			m = commit(t, m, records...)
			images = append(images, stepwise, m)
		}
		restored, err := ReadSnapshot(bytes.NewReader(snapshotOf(t, m)))
		if err != nil {
			t.Fatal(err)
		}

		// Checking only now also shows that no later command changed an earlier image.
		for _, img := range append(images, restored) {
			checkIndex(t, img)
		}
	})
}

func TestISRChangeLeavesTheIndexShared(t *testing.T) {
	withISR := func(isr ...int32) Record {
		return &PartitionRecord{topicID(1), 0, &Partition{Replicas: []int32{1, 2}, ISR: isr}}
	}
	before := commit(t, Empty(), &TopicRecord{"t", topicID(1)}, withISR(1, 2))
	after := commit(t, before, withISR(1))
	if after.assignments[1] != before.assignments[1] || after.assignments[2] != before.assignments[2] {
		t.Error("a change of the ISR rewrote the index")
	}
}
