package replica

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// These are replication's own private tagged fields on the partitions of a replica fetch. An Extension adds others, whose
// numbers must differ from these.
const (
	// compactionTag is, in a request, how far the follower has compacted, and in a reply how far all replicas have.
	compactionTag = 10_000
	// producersTag comes with OFFSET_OUT_OF_RANGE, and holds the leader's Log.ProducersBelowStart.
	producersTag = 10_003
	// checkRecordsTag is Position.CheckRecords in a request. It has no value.
	checkRecordsTag = 10_100
)

// fetcherTag is on the request itself, and holds Reader.Fetcher unless that is 0.
const fetcherTag = 10_101

// SetFetcherNumber makes req say which of a follower's fetchers sends it.
func SetFetcherNumber(req *kmsg.FetchRequest, number int) {
	if number > 0 {
		req.UnknownTags.Set(fetcherTag, binary.BigEndian.AppendUint16(nil, uint16(number)))
	}
}

// FetcherNumber returns what SetFetcherNumber has set.
func FetcherNumber(req *kmsg.FetchRequest) uint16 {
	value, _ := FindTag(&req.UnknownTags, fetcherTag)
	if len(value) != 2 {
		return 0
	}
	return binary.BigEndian.Uint16(value)
}

// DecodePosition returns what one partition of a Fetch request asks for.
func DecodePosition(asked *kmsg.FetchRequestTopicPartition) Position {
	_, checkRecords := FindTag(&asked.UnknownTags, checkRecordsTag)
	return Position{
		Offset:       asked.FetchOffset,
		MaxBytes:     asked.PartitionMaxBytes,
		LeaderEpoch:  max(asked.CurrentLeaderEpoch, AnyEpoch),
		LastEpoch:    asked.LastFetchedEpoch,
		LogStart:     asked.LogStartOffset,
		Cleaned:      compactionOffset(&asked.UnknownTags),
		CheckRecords: checkRecords,
	}
}

// AddTo makes req ask for the position in a partition, which ref names by ID. The first call makes room for the expected
// number of partitions.
func (at Position) AddTo(req *kmsg.FetchRequest, ref Ref, expected int) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = ref.Partition, at.Offset, at.MaxBytes
	asked.CurrentLeaderEpoch, asked.LastFetchedEpoch = at.LeaderEpoch, at.LastEpoch
	asked.LogStartOffset = at.LogStart
	setCompactionOffset(&asked.UnknownTags, at.Cleaned)
	if at.CheckRecords {
		asked.UnknownTags.Set(checkRecordsTag, nil)
	}

	switch last := len(req.Topics) - 1; {
	case last < 0:
		room := make([]kmsg.FetchRequestTopicPartition, 0, expected)
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: ref.TopicID, Partitions: room})
	case req.Topics[last].TopicID != ref.TopicID:
		// The next topic takes over the room that is left.
		filled := req.Topics[last].Partitions
		req.Topics[last].Partitions = slices.Clip(filled)
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: ref.TopicID, Partitions: filled[len(filled):]})
	}
	topic := &req.Topics[len(req.Topics)-1]
	topic.Partitions = append(topic.Partitions, asked)
}

// Encode returns r as one partition of a Fetch reply. It leaves out r.Records, which go to the socket straight from their file.
func (r *ReadResult) Encode(partition int32, isolation Isolation) kmsg.FetchResponseTopicPartition {
	reply := kmsg.NewFetchResponseTopicPartition()
	reply.Partition, reply.ErrorCode, reply.PreferredReadReplica = partition, protocol.Code(r.Err), r.preferredReplica
	reply.HighWatermark, reply.LastStableOffset, reply.LogStartOffset = r.highWatermark, r.lastStable, r.logStart
	reply.RecordBatches = []byte{}
	if r.Filtered != nil {
		reply.RecordBatches = r.Filtered
	}

	reply.UnknownTags = r.tags
	setCompactionOffset(&reply.UnknownTags, r.removalBound)
	if r.diverged {
		reply.DivergingEpoch.Epoch, reply.DivergingEpoch.EndOffset = r.divergingEpoch, r.divergingEnd
	}

	if isolation == ReadCommitted && !r.Urgent() {
		reply.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(r.aborted))
		for i, txn := range r.aborted {
			reply.AbortedTransactions[i].ProducerID, reply.AbortedTransactions[i].FirstOffset = txn.ProducerID, txn.FirstOffset
		}
	}
	return reply
}

// FindTag returns the value of a tagged field, and whether the field is there.
func FindTag(tags *kmsg.Tags, tag uint32) (value []byte, found bool) {
	tags.Each(func(key uint32, each []byte) {
		if key == tag {
			value, found = each, true
		}
	})
	return value, found
}

// compactionOffset returns 0 if the tag is absent, which lets no tombstone go.
func compactionOffset(tags *kmsg.Tags) int64 {
	value, _ := FindTag(tags, compactionTag)
	if len(value) != 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(value))
}

func setCompactionOffset(tags *kmsg.Tags, offset int64) {
	if offset > 0 {
		tags.Set(compactionTag, binary.BigEndian.AppendUint64(nil, uint64(offset)))
	}
}
