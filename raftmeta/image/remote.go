package image

import (
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/codec"
)

// RemoteMode says what the bucket is to a partition. The values are stored.
type RemoteMode int8

// The modes of a RemotePointer.
const (
	RemoteOff    RemoteMode = 0 // The bucket holds nothing that counts.
	RemoteTiered RemoteMode = 1 // The bucket holds the older part of the log, which may have left the disks.
	RemoteCopy   RemoteMode = 2 // The bucket holds a backup, and the whole log stays on the disks.
)

// ObjectName names an object within its partition's directory in the bucket. No name is written twice.
type ObjectName struct {
	Sequence int64 // It is that of the pointer which was to lead to the object first.
	Epoch    int32 // It is the leader epoch of the object's writer.
	Random   uint64
}

// Fields codes the name.
func (n *ObjectName) Fields(c *codec.Codec) {
	codec.Number(c, &n.Sequence)
	codec.Number(c, &n.Epoch)
	codec.Number(c, &n.Random)
}

// RemotePointer is all that the metadata knows of a partition's records in the bucket. An object counts only once a pointer leads
// to it.
type RemotePointer struct {
	Mode RemoteMode
	// Sequence rises by one with each manifest, and when the mode is turned off. It never starts again.
	Sequence int64
	// Manifest lists the objects. It means nothing while Start equals End.
	Manifest ObjectName

	// The bucket has the offsets from Start up to End, which is the tiered end. In a tiered log Start is the log's start, and
	// neither ever falls.
	Start, End int64
	// LastEpoch is the leader epoch of the batch before End, and LeaderEpoch that in which the pointer was last changed.
	LastEpoch, LeaderEpoch int32

	// WholeMs is a time before which no committed record is missing from the bucket, or 0.
	WholeMs int64
	// Restored says that the log has lost what came after End, so that the transactions which were open there are aborted. The next
	// manifest lists them as such.
	Restored bool
	Summary  RemoteSummary
}

// RemoteSummary describes the objects, so that retention and the views need not read the manifest.
type RemoteSummary struct {
	From                int64 // The summary is out of date unless this is the pointer's Start.
	Bytes, NewestMs     int64
	FirstBytes, FirstMs int64 // These are Bytes and NewestMs of the oldest object alone.
	FirstEpoch          int32 // It is the leader epoch of the offset From.
}

// IsTiered reports whether the pointer, which may be nil, has the log's start.
func (p *RemotePointer) IsTiered() bool { return p != nil && p.Mode == RemoteTiered }

// IsOn reports whether the pointer, which may be nil, is tiered or a copy.
func (p *RemotePointer) IsOn() bool { return p != nil && p.Mode != RemoteOff }

// HasRecords reports whether the pointer, which may be nil, leads to any object.
func (p *RemotePointer) HasRecords() bool { return p.IsOn() && p.Start < p.End }

func (p *RemotePointer) fields(c *codec.Codec) {
	codec.Number(c, &p.Mode)
	p.Manifest.Fields(c)
	c.Int64s(&p.Sequence, &p.Start, &p.End, &p.WholeMs)
	codec.Number(c, &p.LastEpoch)
	codec.Number(c, &p.LeaderEpoch)
	c.Flag(&p.Restored)
	c.Int64s(&p.Summary.From, &p.Summary.Bytes, &p.Summary.NewestMs, &p.Summary.FirstBytes, &p.Summary.FirstMs)
	codec.Number(c, &p.Summary.FirstEpoch)
}

// TopicRemote is a topic's part of the metadata for tiered storage. It is zero for a topic that has never had any.
type TopicRemote struct {
	// Pointers has the pointers by partition. It may be short, and may hold nil.
	Pointers []*RemotePointer
	// Home is the ID under which a restored topic has its objects, and is zero for any other.
	Home [16]byte
	// Replicas is how many replicas the topic had before its cluster was restored. It regains them as brokers join.
	Replicas int16
}

// Pointer returns nil if the topic is nil, or the partition has never had a pointer.
func (t *Topic) Pointer(partition int32) *RemotePointer {
	if t == nil || partition < 0 || int(partition) >= len(t.Remote.Pointers) {
		return nil
	}
	return t.Remote.Pointers[partition]
}

// Home returns the ID under which the topic has its objects.
func (t *Topic) Home() [16]byte {
	if t.Remote.Home != [16]byte{} {
		return t.Remote.Home
	}
	return t.ID
}

// RemotePointerRecord replaces a partition's pointer.
type RemotePointerRecord struct {
	PartitionRef
	Pointer RemotePointer
}

// RestoredTopicRecord sets TopicRemote.Home and TopicRemote.Replicas.
type RestoredTopicRecord struct {
	TopicID, Home [16]byte
	Replicas      int16
}

func (*RemotePointerRecord) kind() recordKind { return remotePointerKind }
func (*RestoredTopicRecord) kind() recordKind { return restoredTopicKind }

func (r *RemotePointerRecord) fields(c *codec.Codec) {
	c.ID(&r.TopicID)
	codec.Number(c, &r.Partition)
	r.Pointer.fields(c)
}

func (r *RestoredTopicRecord) fields(c *codec.Codec) {
	c.ID(&r.TopicID)
	c.ID(&r.Home)
	codec.Number(c, &r.Replicas)
}

func (r *RemotePointerRecord) apply(b *builder) error {
	t := b.TopicByID(r.TopicID)
	if t.Partition(r.Partition) == nil {
		return fmt.Errorf("there is no partition %d of topic %x to point from", r.Partition, r.TopicID)
	}
	remote := &b.editTopic(t).Remote
	remote.Pointers = append(remote.Pointers, make([]*RemotePointer, len(t.Partitions)-len(remote.Pointers))...)
	remote.Pointers[r.Partition] = &r.Pointer
	return nil
}

func (r *RestoredTopicRecord) apply(b *builder) error {
	t := b.TopicByID(r.TopicID)
	if t == nil {
		return fmt.Errorf("there is no topic %x that was restored", r.TopicID)
	}
	remote := &b.editTopic(t).Remote
	remote.Home, remote.Replicas = r.Home, r.Replicas
	return nil
}

func (r TopicRemote) clone() TopicRemote {
	r.Pointers = slices.Clone(r.Pointers)
	return r
}

// remoteRecords returns the records that rebuild t.Remote, after those of the topic's partitions.
func (t *Topic) remoteRecords() (records []Record) {
	if t.Remote.Home != [16]byte{} || t.Remote.Replicas != 0 {
		records = append(records, &RestoredTopicRecord{t.ID, t.Remote.Home, t.Remote.Replicas})
	}
	for i, pointer := range t.Remote.Pointers {
		if pointer != nil {
			records = append(records, &RemotePointerRecord{PartitionRef{t.ID, int32(i)}, *pointer})
		}
	}
	return records
}
