package controller

import (
	"fmt"
	"iter"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Member is one run of a broker. A broker gets a higher epoch each time that it registers, which lets the controller
// refuse a late request from an earlier run (KIP-380).
type Member struct {
	ID    int32
	Epoch int64
}

// PartitionRef names a partition by its topic's ID.
type PartitionRef = image.PartitionRef

// decision gathers the records that answer one request, and lets each step see the effect of the steps before it.
type decision struct {
	records []image.Record
	// img has all the records applied, except for the changes to existing partitions.
	img *image.Image
	// changed holds those changes. Applying each of them to img would copy its topic's list of partitions every time.
	changed map[PartitionRef]*image.Partition
}

func newDecision(img *image.Image) *decision {
	return &decision{img: img, changed: map[PartitionRef]*image.Partition{}}
}

// add appends records and applies them to d.img. It is not for changes to existing partitions, which go through update.
func (d *decision) add(records ...image.Record) {
	img, err := d.img.With(records...)
	if err != nil {
		panic(fmt.Sprintf("controller made records that cannot be applied: %v", err))
	}
	d.img = img
	d.records = append(d.records, records...)
}

// topicPartition is a partition's state together with its topic and index.
type topicPartition struct {
	*image.Partition
	topic *image.Topic
	index int32
}

func (p topicPartition) ref() PartitionRef {
	return PartitionRef{TopicID: p.topic.ID, Partition: p.index}
}

// partition returns a partition as the decision has left it so far. The topic may be nil.
func (d *decision) partition(t *image.Topic, index int32) (p topicPartition, found bool) {
	state := t.Partition(index)
	if state != nil && len(d.changed) > 0 {
		if changed := d.changed[PartitionRef{TopicID: t.ID, Partition: index}]; changed != nil {
			state = changed
		}
	}
	return topicPartition{state, t, index}, state != nil
}

// partitionsOf yields the partitions of one topic.
func (d *decision) partitionsOf(t *image.Topic) iter.Seq[topicPartition] {
	return func(yield func(topicPartition) bool) {
		for index := range int32(len(t.Partitions)) {
			p, _ := d.partition(t, index)
			if !yield(p) {
				return
			}
		}
	}
}

// partitionsOn yields the partitions of which the broker was a replica when the decision began.
func (d *decision) partitionsOn(id int32) iter.Seq[topicPartition] {
	return func(yield func(topicPartition) bool) {
		for t, index := range d.img.PartitionsOn(id) {
			p, _ := d.partition(t, index)
			if !yield(p) {
				return
			}
		}
	}
}

// partitions yields every partition of the cluster.
func (d *decision) partitions() iter.Seq[topicPartition] {
	return func(yield func(topicPartition) bool) {
		for t := range d.img.Topics() {
			for p := range d.partitionsOf(t) {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// active reports whether the broker is registered, unfenced and not stopping.
func (d *decision) active(id int32) bool { return d.img.Broker(id).Active() }

// The functions below treat lists of broker IDs as ordered sets, and keep the order of their first argument. They never write
// to an argument, because older images share those lists.

func union(ids []int32, more ...int32) []int32 { return slices.Concat(ids, without(more, ids...)) }

func without(ids []int32, drop ...int32) []int32 {
	return filter(ids, func(id int32) bool { return !slices.Contains(drop, id) })
}

func intersect(ids, others []int32) []int32 {
	return filter(ids, func(id int32) bool { return slices.Contains(others, id) })
}

func filter(ids []int32, keep func(int32) bool) []int32 {
	var kept []int32
	for _, id := range ids {
		if keep(id) {
			kept = append(kept, id)
		}
	}
	return kept
}
