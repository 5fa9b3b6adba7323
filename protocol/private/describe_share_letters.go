package private

// DescribeShareLettersArgs ask a share group's coordinator about the records that the group has rejected or given up.
type DescribeShareLettersArgs struct {
	Group string `json:"group,omitzero"`
}

func (DescribeShareLettersArgs) key() int16 { return 10009 }

// DescribeShareLetters is the request for ShareLetters.
type DescribeShareLetters = Request[DescribeShareLettersArgs, ShareLetters]

// ShareLetters is what a coordinator has stored about a share group's dead records.
type ShareLetters struct {
	// Topic is the group's dead-letter topic, and Obstacle why that cannot take letters now. Either may be empty.
	Topic    string `json:"topic,omitzero"`
	Obstacle string `json:"obstacle,omitzero"`
	// TopicHidden says that the group has such a topic, which the caller may not describe.
	TopicHidden bool `json:"topic_hidden,omitzero"`
	// Counted is false while the cluster's format level has no place for the counts.
	Counted    bool               `json:"counted,omitzero"`
	Partitions []PartitionLetters `json:"partitions,omitzero"`
}

// PartitionLetters counts one partition's dead records since its offset was last reset.
type PartitionLetters struct {
	Topic     string `json:"topic,omitzero"`
	Partition int32  `json:"partition,omitzero"`
	Written   int64  `json:"written,omitzero"`   // Their letters are in the dead-letter topic.
	Unwritten int64  `json:"unwritten,omitzero"` // Their letters wait for it.
	Dropped   int64  `json:"dropped,omitzero"`   // The group had no such topic.
}
