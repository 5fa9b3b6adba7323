package image

import (
	"cmp"
	"crypto/sha256"
	"iter"
	"slices"

	"github.com/klamm-mq/klamm/internal/codec"
)

// SnapshotName names a copy of the metadata in the bucket.
type SnapshotName struct {
	Number int64
	Random uint64
}

// Compare orders names from the oldest on.
func (n SnapshotName) Compare(other SnapshotName) int {
	return cmp.Or(cmp.Compare(n.Number, other.Number), cmp.Compare(n.Random, other.Random))
}

// KeptSnapshot is a snapshot whose name was committed at a time. The object is written afterwards, so it may not exist.
type KeptSnapshot struct {
	SnapshotName
	AtMs int64
}

// BucketState says whether the cluster may change the bucket. The values are stored.
type BucketState int8

// The states of a Bucket.
const (
	BucketOwned    BucketState = 0
	BucketLost     BucketState = 1 // Another cluster with the same ID has written a newer snapshot.
	BucketReadOnly BucketState = 2 // The cluster was restored for a drill.
	BucketClaiming BucketState = 3 // An operator has claimed the bucket, and the controller has yet to tell other clusters.
)

// Bucket is the cluster's record of its bucket. As a Record, it replaces the last one.
type Bucket struct {
	// Revision rises with every change, which is made only to the revision that it was based on.
	Revision int64
	State    BucketState
	// Claim is the number of the snapshot with which the cluster last claimed the bucket. Older snapshots are no rival's.
	Claim int64
	// Snapshots are kept, with every object that they lead to. The oldest comes first. A long list leaves out some of the older ones,
	// which stay in the bucket all the same.
	Snapshots []KeptSnapshot

	// Location is the bucket's name and the prefix, which all brokers must have. It is empty until the first snapshot is named.
	Location string
	// Written is the number of the first snapshot that was seen to be written since the last claim, or 0. A store that has none of
	// the kept snapshots from there on is not the cluster's.
	Written int64
	// Shared says that another cluster may still read what was written before the claim, so that none of it may be deleted.
	Shared bool
}

// Writable reports whether leaders may upload. They wait for the first snapshot's name, from which deleted topics count their time.
func (b *Bucket) Writable() bool { return b.State == BucketOwned && len(b.Snapshots) > 0 }

// Newest returns the name that was committed last, or the zero name.
func (b *Bucket) Newest() SnapshotName {
	if len(b.Snapshots) == 0 {
		return SnapshotName{}
	}
	return b.Snapshots[len(b.Snapshots)-1].SnapshotName
}

// Knows reports whether a snapshot is among those that are kept.
func (b *Bucket) Knows(name SnapshotName) bool {
	_, found := slices.BinarySearchFunc(b.Snapshots, name, func(kept KeptSnapshot, name SnapshotName) int { return kept.Compare(name) })
	return found
}

// Bucket returns the cluster's record of its bucket, which is zero until tiered storage has been turned on.
func (m *Image) Bucket() *Bucket { return &m.bucket }

// DeletedTopic is a deleted topic that may still have objects in the bucket. A RemoveTopicRecord makes it, and as a Record it
// stands for itself in a snapshot.
type DeletedTopic struct {
	Name     string
	ID, Home [16]byte
	Configs  map[string]string
	Replicas int16
	// LeaderEpoch is the highest of any partition.
	LeaderEpoch int32
	// Pointers has one for each partition.
	Pointers []RemotePointer
	// LastSnapshot is the number of the newest snapshot that may have the topic.
	LastSnapshot int64
	// Index is that of the deletion.
	Index uint64
}

// PurgeTopicRecord forgets a DeletedTopic, whose objects are gone or belong to a restored topic.
type PurgeTopicRecord struct{ ID [16]byte }

// DeletedTopics yields the deleted topics that may still have objects in the bucket.
func (m *Image) DeletedTopics() iter.Seq[*DeletedTopic] { return m.deletedRemote.values() }

// Expired reports whether no kept snapshot has the topic. It cannot be restored from then on, since its objects may be going.
func (m *Image) Expired(t *DeletedTopic) bool {
	return len(m.bucket.Snapshots) > 0 && m.bucket.Snapshots[0].Number > t.LastSnapshot
}

// Digest is the same for two images if a restore would make the same of both. It lets an idle cluster write no snapshots.
func (m *Image) Digest() [sha256.Size]byte {
	rest := *m
	rest.bucket = Bucket{}
	records := rest.records()
	return sha256.Sum256(codec.Encode(func(c *codec.Codec) {
		codec.List(c, &records, codeRecord)
		for t := range m.DeletedTopics() {
			c.Flag(new(m.Expired(t)))
		}
	}))
}

func (*Bucket) kind() recordKind           { return bucketKind }
func (*DeletedTopic) kind() recordKind     { return deletedTopicKind }
func (*PurgeTopicRecord) kind() recordKind { return purgeTopicKind }

func (b *Bucket) fields(c *codec.Codec) {
	c.Int64s(&b.Revision, &b.Claim)
	codec.Number(c, &b.State)
	codec.List(c, &b.Snapshots, func(c *codec.Codec, kept *KeptSnapshot) {
		c.Int64s(&kept.Number, &kept.AtMs)
		codec.Number(c, &kept.Random)
	})
	codec.Text(c, &b.Location)
	c.Int64s(&b.Written)
	c.Flag(&b.Shared)
}

func (t *DeletedTopic) fields(c *codec.Codec) {
	codec.Text(c, &t.Name)
	c.ID(&t.ID)
	c.ID(&t.Home)
	c.StringMap(&t.Configs)
	codec.Number(c, &t.Replicas)
	codec.Number(c, &t.LeaderEpoch)
	codec.List(c, &t.Pointers, func(c *codec.Codec, p *RemotePointer) { p.fields(c) })
	codec.Number(c, &t.LastSnapshot)
	codec.Number(c, &t.Index)
}

func (r *PurgeTopicRecord) fields(c *codec.Codec) { c.ID(&r.ID) }

func (b *Bucket) apply(next *builder) error {
	next.bucket = *b
	return nil
}

func (t *DeletedTopic) apply(b *builder) error {
	b.deletedRemote.set(string(t.ID[:]), t)
	return nil
}

func (r *PurgeTopicRecord) apply(b *builder) error {
	b.deletedRemote.set(string(r.ID[:]), nil)
	return nil
}

// maybeKeepDeleted puts a topic that is being deleted on record, if it may have objects.
func (b *builder) maybeKeepDeleted(t *Topic) {
	if len(t.Remote.Pointers) == 0 {
		return
	}
	deleted := &DeletedTopic{
		Name: t.Name, ID: t.ID, Home: t.Home(), Configs: t.Configs, Replicas: t.ReplicationFactor(),
		Pointers: make([]RemotePointer, len(t.Partitions)), LastSnapshot: b.bucket.Newest().Number, Index: b.index,
	}
	for i, p := range t.Partitions {
		deleted.LeaderEpoch = max(deleted.LeaderEpoch, p.LeaderEpoch)
		if pointer := t.Pointer(int32(i)); pointer != nil {
			deleted.Pointers[i] = *pointer
		}
	}
	b.deletedRemote.set(string(t.ID[:]), deleted)
}

// ReplicationFactor returns how many replicas the topic's first partition is meant to have.
func (t *Topic) ReplicationFactor() int16 {
	first := t.Partitions[0]
	return max(t.Remote.Replicas, int16(len(first.Replicas)-len(first.Removing)))
}

// bucketRecords returns the records that rebuild the bucket's record and the deleted topics.
func (m *Image) bucketRecords() (records []Record) {
	if m.bucket.Revision > 0 {
		records = append(records, &m.bucket)
	}
	for t := range m.DeletedTopics() {
		records = append(records, t)
	}
	return records
}
