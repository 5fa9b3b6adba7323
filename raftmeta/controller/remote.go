package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// RemoteChange is a broker's request to change what the metadata says of the bucket. It has exactly one field set.
type RemoteChange struct {
	// Pointer replaces a partition's pointer, whose next sequence it must have.
	Pointer *PointerChange `json:",omitempty"`
	// Start raises a partition's start, and makes its pointer if it has none. Only Mode, Start, LastEpoch and Summary count.
	Start *PointerChange `json:",omitempty"`
	// Downloaded says that the leader has filled its log from the bucket. It gets a new epoch, in which to begin leading.
	Downloaded *PointerChange `json:",omitempty"`

	// Bucket replaces the record of the bucket, whose next revision it must have.
	Bucket *image.Bucket `json:",omitempty"`
	// Purged is the ID of a deleted topic that has no object left.
	Purged *[16]byte `json:",omitempty"`
}

// PointerChange comes from a partition's leader, which names its epoch in the pointer.
type PointerChange struct {
	PartitionRef
	image.RemotePointer
}

// ChangeRemote is the fence of tiered storage. Objects are written first and count only once this has accepted a pointer to them,
// so a stale leader leaves nothing but objects that no pointer leads to.
func ChangeRemote(img *image.Image, from Member, change *RemoteChange) ([]image.Record, error) {
	if err := CheckMember(img, from); err != nil {
		return nil, err
	}
	switch {
	case change.Pointer != nil:
		return changePointer(img, from, change.Pointer, replacePointer)
	case change.Start != nil:
		return changePointer(img, from, change.Start, raiseStart)
	case change.Downloaded != nil:
		return beginLeading(img, from, change.Downloaded)
	case change.Bucket != nil && change.Bucket.Revision == img.Bucket().Revision+1:
		return []image.Record{change.Bucket}, nil
	case change.Purged != nil:
		return []image.Record{&image.PurgeTopicRecord{ID: *change.Purged}}, nil
	}
	return nil, errOvertaken()
}

func errOvertaken() error {
	return protocol.Errorf(kerr.InvalidUpdateVersion, "another change has come first")
}

func checkPointerLeader(img *image.Image, from Member, change *PointerChange) error {
	p := img.TopicByID(change.TopicID).Partition(change.Partition)
	if p == nil || p.Leader != from.ID || p.LeaderEpoch != change.LeaderEpoch {
		return protocol.Errorf(kerr.NotLeaderForPartition, "broker %d no longer leads in epoch %d", from.ID, change.LeaderEpoch)
	}
	return nil
}

// pointerEdit returns the pointer that results from a leader's proposal.
type pointerEdit func(img *image.Image, current, proposed image.RemotePointer) (image.RemotePointer, error)

func changePointer(img *image.Image, from Member, change *PointerChange, edit pointerEdit) ([]image.Record, error) {
	if err := checkPointerLeader(img, from, change); err != nil {
		return nil, err
	}
	var current image.RemotePointer
	if pointer := img.TopicByID(change.TopicID).Pointer(change.Partition); pointer != nil {
		current = *pointer
	}
	if current.IsTiered() && change.Mode == image.RemoteCopy {
		return nil, errOvertaken() // Its older records may have left the disks, so it can never be a mere copy again.
	}
	next, err := edit(img, current, change.RemotePointer)
	if err != nil || next == current {
		return nil, err
	}
	return []image.Record{&image.RemotePointerRecord{PartitionRef: change.PartitionRef, Pointer: next}}, nil
}

// replacePointer keeps a start that has risen while the leader was uploading.
func replacePointer(img *image.Image, current, proposed image.RemotePointer) (image.RemotePointer, error) {
	if proposed.Sequence != current.Sequence+1 {
		return current, errOvertaken()
	}
	if proposed.HasRecords() && !img.Bucket().Writable() {
		return current, protocol.Errorf(kerr.PolicyViolation, "this cluster may not write to the bucket")
	}
	if current.IsTiered() && proposed.IsTiered() {
		proposed.Start = max(proposed.Start, current.Start)
		if current.End > proposed.End {
			proposed.End, proposed.LastEpoch = current.End, current.LastEpoch
		}
	}
	return proposed, nil
}

// raiseStart leaves the sequence alone, so that it does not void an upload that is under way. It needs nothing of the bucket.
func raiseStart(_ *image.Image, current, proposed image.RemotePointer) (image.RemotePointer, error) {
	next := current
	next.Mode, next.LeaderEpoch, next.Start = proposed.Mode, proposed.LeaderEpoch, max(current.Start, proposed.Start)
	if next.Start > next.End || !current.IsOn() {
		next.End, next.LastEpoch = next.Start, proposed.LastEpoch
	}
	switch {
	case next.Start == next.End:
		next.Summary = image.RemoteSummary{From: next.Start}
	case proposed.Summary.From == next.Start && proposed.Sequence == current.Sequence:
		next.Summary = proposed.Summary
	}
	return next, nil
}

func beginLeading(img *image.Image, from Member, change *PointerChange) ([]image.Record, error) {
	if err := checkPointerLeader(img, from, change); err != nil {
		return nil, err
	}
	d := newDecision(img)
	p, _ := d.partition(img.TopicByID(change.TopicID), change.Partition)
	d.update(p, func(c *partitionChange) { c.bumpLeaderEpoch = true })
	return d.records, nil
}
