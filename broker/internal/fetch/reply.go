package fetch

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// Finish builds the reply and gives the session back. The records are not in the reply. They are returned beside it, one element
// or nil for each of its partitions, so that they can be sent straight from their files. The caller must release them.
func (f *Fetch) Finish() (*kmsg.FetchResponse, []protocol.Records) {
	s := f.session
	if s == nil {
		return f.resp, nil
	}

	var records []protocol.Records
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
			records = append(records, f.takeRecords(e))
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
	f.resp.SessionID = f.cache.release(s, keepSession)
	return f.resp, records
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
	last := len(f.resp.Topics) - 1
	if last < 0 || f.resp.Topics[last].Topic != e.ref.Topic || f.resp.Topics[last].TopicID != e.ref.TopicID {
		f.resp.Topics = append(f.resp.Topics, kmsg.FetchResponseTopic{Topic: e.ref.Topic, TopicID: e.ref.TopicID})
		last++
	}
	topic := &f.resp.Topics[last]
	topic.Partitions = append(topic.Partitions, e.result.Encode(e.ref.Partition, f.reader.Isolation))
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
