package remotelog

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ClaimLeap is how far the snapshot that claims a bucket is numbered past the newest there. No rival that has yet to notice the
// claim gets that far, since it lists the snapshots before it writes each.
const ClaimLeap = 1000

// Snapshot is the metadata at one time, from which a cluster can be restored.
type Snapshot struct {
	Image *image.Image
	AtMs  int64
	// WholeMs is what the leaders said just before. For an idle partition it is far later than its pointer's.
	WholeMs map[image.PartitionRef]int64
}

// WholeUntil returns a time before which no committed record of a partition is missing from the snapshot, or 0.
func (s *Snapshot) WholeUntil(t *image.Topic, partition int32) int64 {
	pointer := t.Pointer(partition)
	if !pointer.IsOn() {
		return 0
	}
	return max(pointer.WholeMs, s.WholeMs[image.PartitionRef{TopicID: t.ID, Partition: partition}])
}

type storedSnapshot struct {
	atMs  int64
	whole []wholePartition
	image []byte
}

type wholePartition struct {
	image.PartitionRef
	ms int64
}

func (s *storedSnapshot) fields(c *codec.Codec) {
	c.Int64s(&s.atMs)
	codec.List(c, &s.whole, func(c *codec.Codec, p *wholePartition) {
		c.ID(&p.TopicID)
		codec.Number(c, &p.Partition)
		c.Int64s(&p.ms)
	})
	c.Nested(&s.image)
}

// WriteSnapshot stores a snapshot. The same snapshot gives the same bytes, so the call can be repeated.
func (b Bucket) WriteSnapshot(ctx context.Context, name image.SnapshotName, s *Snapshot) error {
	var encoded bytes.Buffer
	if err := s.Image.WriteSnapshot(&encoded); err != nil {
		return err
	}
	stored := storedSnapshot{atMs: s.AtMs, image: encoded.Bytes()}
	refs := slices.SortedFunc(maps.Keys(s.WholeMs), func(a, b image.PartitionRef) int {
		return cmp.Or(bytes.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Partition, b.Partition))
	})
	for _, ref := range refs {
		stored.whole = append(stored.whole, wholePartition{ref, s.WholeMs[ref]})
	}
	return put(ctx, b.Store, b.snapshotKey(name), encode(stored.fields))
}

// ReadSnapshot reverses WriteSnapshot.
func (b Bucket) ReadSnapshot(ctx context.Context, name image.SnapshotName) (*Snapshot, error) {
	key := b.snapshotKey(name)
	var stored storedSnapshot
	if _, err := load(ctx, b.Store, key, 0, objectstore.Whole, stored.fields); err != nil {
		return nil, err
	}
	img, err := image.ReadSnapshot(bytes.NewReader(stored.image))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	s := &Snapshot{Image: img, AtMs: stored.atMs, WholeMs: map[image.PartitionRef]int64{}}
	for _, p := range stored.whole {
		s.WholeMs[p.PartitionRef] = p.ms
	}
	return s, nil
}

// DeleteSnapshot removes a snapshot.
func (b Bucket) DeleteSnapshot(ctx context.Context, name image.SnapshotName) error {
	return b.Store.Delete(ctx, b.snapshotKey(name))
}
