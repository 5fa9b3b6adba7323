package fetch

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// maxReusedPartitions is the size of the largest reply whose memory is used again.
const maxReusedPartitions = 64

// replyLists is the memory of a reply's lists, which passes from one Fetch to the next. Collecting it as garbage would take a tenth of
// the CPU of a consumer that keeps up.
type replyLists struct {
	topics []kmsg.FetchResponseTopic
	// partitions, of which the topics' lists are slices, and records have one element for each partition of the reply.
	partitions []kmsg.FetchResponseTopicPartition
	records    []protocol.Records
}

// Release lets another request use f's memory, including all that Finish has returned. It is optional, and does not release the records.
func (f *Fetch) Release() {
	service, lists := f.service, f.lists
	if cap(lists.partitions) > maxReusedPartitions {
		return
	}
	clear(lists.topics)
	clear(lists.partitions)
	clear(lists.records)
	*f = Fetch{lists: replyLists{lists.topics[:0], lists.partitions[:0], lists.records[:0]}}
	service.spareFetches.Put(f)
}

// Finish builds the reply and gives the session back. The records are not in the reply. They are returned beside it, one element
// or nil for each of its partitions, so that they can be sent straight from their files. The caller must release them.
func (f *Fetch) Finish() (*kmsg.FetchResponse, []protocol.Records) {
	s := f.session
	if s == nil {
		return &f.resp, nil
	}

	var served []*entry
	unserved := s.active[:0]
	for _, e := range s.active {
		result := &e.result
		hasNews := result.Urgent() || result.Records != nil || result.Bounds != e.sent
		if f.meter != nil && result.Records != nil {
			f.countSent(e)
		}
		if hasNews || !f.incremental {
			f.addPartition(e)
			f.lists.records = append(f.lists.records, f.takeRecords(e))
		}

		switch {
		case result.Records != nil:
			// It stays active, because the client may not move past these records, or there may be more.
			served = append(served, e)
			e.cursor.NoteSent(result.Records.Len())
		case result.Urgent() || e.want.Offset < result.Limit:
			unserved = append(unserved, e)
		default:
			e.active = false
		}
		e.sent, e.result = result.Bounds, replica.ReadResult{}
	}
	// Those just served go last, so that none starves the others of the reply's bytes.
	s.active = append(unserved, served...) //nolint:gocritic // unserved is a prefix of s.active.

	// As in Kafka, a session ends when its last partition has been forgotten.
	keepSession := !f.incremental || len(s.entries) > 0
	f.resp.SessionID, f.resp.Topics = f.cache.release(s, keepSession), f.lists.topics
	return &f.resp, f.lists.records
}

// countSent counts records by their offsets, since the batches are never read here. So those that compaction has removed count too.
func (f *Fetch) countSent(e *entry) {
	flow := private.Flow{RecordsOut: e.result.Records.EndOffset() - e.want.Offset, BytesOut: int64(e.result.Records.Len())}
	if e.result.Filtered != nil {
		flow.BytesOut = int64(len(e.result.Filtered))
	}
	partition := e.cursor.Partition()
	partition.CountSent(flow)
	f.meter.CountFlow(partition.ID().Topic, flow)
}

// addPartition appends an entry's result to the reply. Neighbours of the same topic share that topic's element.
func (f *Fetch) addPartition(e *entry) {
	lists := &f.lists
	last := len(lists.topics) - 1
	if last < 0 || lists.topics[last].Topic != e.ref.Topic || lists.topics[last].TopicID != e.ref.TopicID {
		lists.topics = append(lists.topics, kmsg.FetchResponseTopic{Topic: e.ref.Topic, TopicID: e.ref.TopicID})
		last++
	}
	topic := &lists.topics[last]
	first := len(lists.partitions) - len(topic.Partitions)
	lists.partitions = append(lists.partitions, e.result.Encode(e.ref.Partition, f.reader.Isolation))
	topic.Partitions = slices.Clip(lists.partitions[first:])
}

// takeRecords returns the records that go out beside the reply, or nil.
func (f *Fetch) takeRecords(e *entry) protocol.Records {
	result := &e.result
	switch {
	case result.Records == nil:
		return nil
	case result.Filtered != nil:
		result.Records.Release() // What is left of them is in the reply itself.
		return nil
	case result.Throttled:
		e.cursor.ChargeThrottle(&f.reader, e.want.Offset, result)
	}
	return result.Records
}
