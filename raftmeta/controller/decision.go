// Package controller makes every decision about the cluster's metadata. It is not a supported API.
//
// Each function takes an image and a request and returns the records to commit, which take effect together;
// no records means that there is nothing to commit. Nothing here reads a clock, draws a random number, touches
// the network or takes a lock. Every request is safe to repeat after an unknown outcome.
//
// These hold for every partition after every decision:
//   - The leader is in the ISR, and the ISR holds only unfenced brokers that are not stopping.
//   - No member of the ISR is less sick than the leader.
//   - Every member of the ISR and of the ELR holds the whole committed log. The high watermark stands still while
//     the ISR is below MinISR, which is why those who leave it then stay eligible, and why the ELR is emptied
//     as soon as the ISR is large enough again.
//   - Any leader from outside those two sets is recorded in LossyEpoch.
//   - The partition epoch rises at every change, and the leader epoch at every change of leader.
package controller

import (
	"fmt"
	"iter"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Member is one run of a broker.
type Member struct {
	ID    int32
	Epoch int64
}

// PartitionRef names a partition.
type PartitionRef struct {
	TopicID   [16]byte
	Partition int32
}

// decision gathers records. Changes to existing partitions are kept beside img rather than applied to it,
// since applying each alone would copy its topic's partition list each time.
type decision struct {
	img     *image.Image
	records []image.Record
	changed map[PartitionRef]*image.Partition
}

func decide(img *image.Image) *decision {
	return &decision{img: img, changed: map[PartitionRef]*image.Partition{}}
}

func (d *decision) add(records ...image.Record) {
	img, err := d.img.With(records...)
	if err != nil {
		panic(fmt.Sprintf("controller made records that cannot be applied: %v", err))
	}
	d.img, d.records = img, append(d.records, records...)
}

// partition returns nil if there is no such partition.
func (d *decision) partition(t *image.Topic, index int32) *image.Partition {
	p := t.Partition(index)
	if p != nil && len(d.changed) > 0 {
		if changed := d.changed[PartitionRef{t.ID, index}]; changed != nil {
			return changed
		}
	}
	return p
}

// located is a partition's state with its place.
type located struct {
	*image.Partition
	topic *image.Topic
	index int32
}

func (d *decision) find(t *image.Topic, index int32) (located, bool) {
	p := d.partition(t, index)
	return located{p, t, index}, p != nil
}

func (d *decision) partitionsOf(t *image.Topic) iter.Seq[located] {
	return func(yield func(located) bool) {
		for i := range int32(len(t.Partitions)) {
			if !yield(located{d.partition(t, i), t, i}) {
				return
			}
		}
	}
}

func (d *decision) partitions() iter.Seq[located] {
	return func(yield func(located) bool) {
		for t := range d.img.Topics() {
			for p := range d.partitionsOf(t) {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// partitionsOn yields the partitions of which the broker was a replica when the decision began.
func (d *decision) partitionsOn(id int32) iter.Seq[located] {
	return func(yield func(located) bool) {
		for t, index := range d.img.PartitionsOn(id) {
			if !yield(located{d.partition(t, index), t, index}) {
				return
			}
		}
	}
}

func (d *decision) active(id int32) bool { return d.img.Broker(id).Active() }

// The lists of broker IDs are shared with older images, so these never write to their arguments.

func with(ids []int32, more ...int32) []int32 { return slices.Concat(ids, without(more, ids...)) }

func without(ids []int32, drop ...int32) []int32 {
	return filter(ids, func(id int32) bool { return !slices.Contains(drop, id) })
}

func within(ids, allowed []int32) []int32 {
	return filter(ids, func(id int32) bool { return slices.Contains(allowed, id) })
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
