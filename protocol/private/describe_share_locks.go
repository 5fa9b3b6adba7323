package private

// DescribeShareLocksArgs ask a broker which of a share group's records cannot be acquired, on the partitions that it leads.
type DescribeShareLocksArgs struct {
	Group string `json:"group,omitzero"`
}

func (DescribeShareLocksArgs) key() int16 { return 10010 }

// DescribeShareLocks is the request for ShareLocks.
type DescribeShareLocks = Request[DescribeShareLocksArgs, ShareLocks]

// ShareLocks leaves out the partitions that no member is using.
type ShareLocks struct {
	Partitions []PartitionLocks `json:"partitions,omitzero"`
}

// PartitionLocks counts the records of one partition.
type PartitionLocks struct {
	Topic     string `json:"topic,omitzero"`
	Partition int32  `json:"partition,omitzero"`
	Locked    int64  `json:"locked,omitzero"`  // A member has them.
	Waiting   int64  `json:"waiting,omitzero"` // Their retry back-off is not over.
}
