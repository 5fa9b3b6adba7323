package private

// DescribeTieringArgs asks what the bucket holds of one topic, or with none of all. The broker that is asked gathers it from the
// partitions' leaders. It covers only the topics that the caller may describe.
type DescribeTieringArgs struct {
	Topic string `json:"topic,omitzero"`
}

func (DescribeTieringArgs) key() int16 { return 10040 }

// Tiering lists the partitions that have records in the bucket, or are meant to.
type Tiering struct {
	Partitions []TieredPartition `json:"partitions,omitzero"`
}

// TieredPartition is one partition's place in the bucket.
type TieredPartition struct {
	Topic     string   `json:"topic"`
	TopicID   [16]byte `json:"topic_id"`
	Partition int32    `json:"partition"`
	// Copy says that the whole log stays on the disks, and that the bucket holds its backup.
	Copy bool `json:"copy,omitzero"`
	// The bucket has the offsets from Start up to End.
	Start       int64 `json:"start"`
	End         int64 `json:"end"`
	RemoteBytes int64 `json:"remote_bytes"`
	// Leader is what only the partition's leader knows. It is nil if there is none, or it has not answered.
	Leader *TieredLeader `json:"leader,omitzero"`
}

// TieredLeader is a leader's account of its disk and its uploads.
type TieredLeader struct {
	LocalStart int64 `json:"local_start"`
	LocalBytes int64 `json:"local_bytes"`
	// PendingBytes is an estimate of what waits for its upload, and LagMs the age of the oldest such record.
	PendingBytes int64 `json:"pending_bytes"`
	LagMs        int64 `json:"lag_ms"`
	// WholeMs is a time before which no committed record is missing from the bucket.
	WholeMs int64 `json:"whole_ms"`
	// Obstacle says why uploads do not go on, and is empty if they do.
	Obstacle string `json:"obstacle,omitzero"`
}

// DescribeTiering is the request of the API of that name.
type DescribeTiering = Request[DescribeTieringArgs, Tiering]

// RestoreTopicArgs brings back the topic of that name that was deleted last, under the name As if that is set.
type RestoreTopicArgs struct {
	Topic string `json:"topic"`
	As    string `json:"as,omitzero"`
}

func (RestoreTopicArgs) key() int16 { return 10041 }

// RestoredTopic is what has come back.
type RestoredTopic struct {
	Topic      string              `json:"topic"`
	Partitions []RestoredPartition `json:"partitions"`
}

// RestoredPartition has the offsets from Start up to End, which are all that were committed before WholeMs.
type RestoredPartition struct {
	Start   int64 `json:"start"`
	End     int64 `json:"end"`
	WholeMs int64 `json:"whole_ms"`
}

// RestoreTopic is the request of the API of that name.
type RestoreTopic = Request[RestoreTopicArgs, RestoredTopic]

// ClaimBucketArgs makes the cluster the one that writes to its bucket. Any other with the same ID then stops doing so.
type ClaimBucketArgs struct {
	// Force claims the bucket even if it lacks objects that the cluster needs.
	Force bool `json:"force,omitzero"`
	// Alone claims nothing. It says that no other cluster with this ID will run again, so that what was kept for one may be deleted.
	Alone bool `json:"alone,omitzero"`
	// Location is set by the broker that forwards the request, to the bucket and prefix in which it has looked for the objects.
	Location string `json:"location,omitzero"`
}

func (ClaimBucketArgs) key() int16 { return 10042 }

// ClaimBucket is the request of the API of that name.
type ClaimBucket = Request[ClaimBucketArgs, struct{}]
