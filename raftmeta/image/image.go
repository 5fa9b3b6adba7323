package image

// Image is the metadata as of one Raft index. Copying the struct is cheap, and is how the next image begins: every field
// is either a small value or a reference to memory that is never changed.
type Image struct {
	index          uint64
	cluster        ClusterRecord
	voters         []int32
	features       map[string]int16 // It holds only the features above level 0.
	featuresEpoch  int64            // the index of the last change to features, or -1
	nextProducerID int64
	brokers        []*Broker // sorted by ID

	topicsByName table[*Topic]
	configs      table[*ConfigsRecord] // It is for brokers and groups. A topic holds its own settings.
	security     security
	mirrors      mirrors
	deleted      recent // the IDs of deleted topics
	replies      recent // the replies to admin requests, by request ID
	plan         *BalancePlan
	pinned       []PartitionRef

	bucket        Bucket
	deletedRemote table[*DeletedTopic] // by topic ID

	// The rest is derived from topicsByName, and is rebuilt rather than stored in a snapshot.
	topicsByID  table[*Topic]
	metricNames table[string] // the names of the topics, by metricName
	partitions  int
	assignments map[int32]assignment // the broker-to-partition index, by broker ID
}

// Empty returns the image of a cluster that has no history.
func Empty() *Image { return &Image{featuresEpoch: -1} }

// Index is the Raft index of the last command applied.
func (m *Image) Index() uint64 { return m.index }

// ClusterID is empty until the first controller has chosen one.
func (m *Image) ClusterID() string { return m.cluster.ID }

// NextProducerID is the lowest producer ID that was never handed out.
func (m *Image) NextProducerID() int64 { return m.nextProducerID }

// Reply returns the recorded reply to a recent admin request that changed something.
func (m *Image) Reply(requestID [16]byte) ([]byte, bool) {
	if entry := m.replies.get(requestID); entry != nil {
		return entry.data, true
	}
	return nil, false
}
