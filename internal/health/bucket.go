package health

import (
	"maps"
	"slices"
)

// Findings of these kinds are about tiered storage. The last two are warnings, and the others are problems.
const (
	StoreFailing  Kind = "store_failing"
	DamagedObject Kind = "damaged_object"
	UploadsLate   Kind = "uploads_late"
	BucketLost    Kind = "bucket_lost"
	BucketUnused  Kind = "bucket_unused"
	BucketShared  Kind = "bucket_shared"
)

// Bucket is what one broker knows of tiered storage.
type Bucket struct {
	// Failure is the error of a recent request to the store, and Damage that of a read which found an object missing or damaged.
	Failure string `json:",omitempty"`
	Damage  string `json:",omitempty"`
	// LateTopics have records, in partitions led here, that should have been uploaded long ago.
	LateTopics []string `json:",omitempty"`
	// Lost says that another cluster has claimed the bucket, ReadOnly that this one was restored for a drill, and Unused that its
	// format level is too low.
	Lost     bool `json:",omitempty"`
	ReadOnly bool `json:",omitempty"`
	Unused   bool `json:",omitempty"`
	// Shared says that what was written before the last claim is kept for another cluster.
	Shared bool `json:",omitempty"`
}

func (f *findings) checkBucket(brokers []Broker) {
	var all Bucket
	late := map[string]bool{}
	for _, b := range brokers {
		if b.Report == nil || b.Report.Bucket == nil {
			continue
		}
		bucket := b.Report.Bucket
		if bucket.Failure != "" {
			f.add(StoreFailing, "broker %d cannot use the object store: %s", b.ID, bucket.Failure)
		}
		if bucket.Damage != "" {
			f.add(DamagedObject, "broker %d has met a missing or damaged object: %s", b.ID, bucket.Damage)
		}
		for _, topic := range bucket.LateTopics {
			late[topic] = true
		}
		all.Lost, all.ReadOnly, all.Unused = all.Lost || bucket.Lost, all.ReadOnly || bucket.ReadOnly, all.Unused || bucket.Unused
		all.Shared = all.Shared || bucket.Shared
	}
	if len(late) > 0 {
		f.add(UploadsLate, "the uploads of %s are late (%s); klamm topic describe says why",
			plural(len(late), "topic"), firstNames(slices.Collect(maps.Keys(late))))
	}
	switch {
	case all.Lost:
		f.add(BucketLost, "another cluster with this one's ID has claimed the bucket, so this one neither uploads nor deletes; "+
			"stop one of them, and run klamm cluster claim if this one is to go on")
	case all.ReadOnly:
		f.add(BucketUnused, "the cluster was restored with --read-only, and uploads nothing until klamm cluster claim")
	case all.Unused:
		f.add(BucketUnused, "nothing is uploaded to the bucket until klamm cluster upgrade has raised the format level")
	case all.Shared:
		f.add(BucketShared, "nothing from before this cluster claimed the bucket is deleted, since another with its ID may still read it; "+
			"once that one is gone for good, run klamm cluster claim --alone")
	}
}
