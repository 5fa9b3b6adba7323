package protocol

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Versions of Fetch that appendFetch writes.
const (
	fetchMinVersion = 4
	fetchMaxVersion = 18
)

// splice is a range of log bytes that belongs at a position in encoded output.
type splice struct {
	at      int
	records Records
}

// fetchEncoder writes what kmsg would, but leaves record bytes where they are, and
// never writes null records, which several clients cannot read.
type fetchEncoder struct {
	b        []byte
	splices  []splice
	version  int16
	flexible bool
	err      error
}

// response takes one element of records for each partition, or none at all.
func (e *fetchEncoder) response(resp *kmsg.FetchResponse, records []Records) {
	e.version, e.flexible = resp.Version, resp.IsFlexible()
	partitions := 0
	for i := range resp.Topics {
		partitions += len(resp.Topics[i].Partitions)
	}
	if e.version < fetchMinVersion || e.version > fetchMaxVersion || len(records) != 0 && len(records) != partitions {
		e.err = errors.New("unknown version, or records that do not match the partitions")
		return
	}
	e.int32(resp.ThrottleMillis)
	if e.version >= 7 {
		e.b = kbin.AppendInt16(e.b, resp.ErrorCode)
		e.int32(resp.SessionID)
	}
	e.length(len(resp.Topics))
	for i := range resp.Topics {
		t := &resp.Topics[i]
		if e.version >= 13 {
			e.b = append(e.b, t.TopicID[:]...)
		} else {
			e.string(t.Topic)
		}
		e.length(len(t.Partitions))
		for j := range t.Partitions {
			var r Records
			if len(records) > 0 {
				r, records = records[0], records[1:]
			}
			e.partition(&t.Partitions[j], r)
		}
		e.tags(&t.UnknownTags)
	}
	if e.flexible {
		e.responseTags(resp)
	}
}

func (e *fetchEncoder) partition(p *kmsg.FetchResponseTopicPartition, records Records) {
	e.int32(p.Partition)
	e.b = kbin.AppendInt16(e.b, p.ErrorCode)
	e.int64(p.HighWatermark)
	e.int64(p.LastStableOffset)
	if e.version >= 5 {
		e.int64(p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		e.length(-1)
	} else {
		e.length(len(p.AbortedTransactions))
	}
	for i := range p.AbortedTransactions {
		aborted := &p.AbortedTransactions[i]
		e.int64(aborted.ProducerID)
		e.int64(aborted.FirstOffset)
		e.tags(&aborted.UnknownTags)
	}
	if e.version >= 11 {
		e.int32(p.PreferredReadReplica)
	}
	if records != nil {
		e.length(records.Len())
		e.splices = append(e.splices, splice{at: len(e.b), records: records})
	} else {
		e.length(len(p.RecordBatches))
		e.b = append(e.b, p.RecordBatches...)
	}
	if e.flexible {
		e.partitionTags(p)
	}
}

// partitionTags leaves out the tagged fields that hold their defaults.
func (e *fetchEncoder) partitionTags(p *kmsg.FetchResponseTopicPartition) {
	diverging, leader, snapshot := &p.DivergingEpoch, &p.CurrentLeader, &p.SnapshotID
	hasDiverging := diverging.Epoch != -1 || diverging.EndOffset != -1 || diverging.UnknownTags.Len() > 0
	hasLeader := leader.LeaderID != -1 || leader.LeaderEpoch != -1 || leader.UnknownTags.Len() > 0
	hasSnapshot := snapshot.EndOffset != -1 || snapshot.Epoch != -1 || snapshot.UnknownTags.Len() > 0
	e.tagCount(&p.UnknownTags, hasDiverging, hasLeader, hasSnapshot)
	if hasDiverging {
		e.tagged(0, func() {
			e.int32(diverging.Epoch)
			e.int64(diverging.EndOffset)
			e.tags(&diverging.UnknownTags)
		})
	}
	if hasLeader {
		e.tagged(1, func() {
			e.int32(leader.LeaderID)
			e.int32(leader.LeaderEpoch)
			e.tags(&leader.UnknownTags)
		})
	}
	if hasSnapshot {
		e.tagged(2, func() {
			e.int64(snapshot.EndOffset)
			e.int32(snapshot.Epoch)
			e.tags(&snapshot.UnknownTags)
		})
	}
	e.b = p.UnknownTags.AppendEach(e.b)
}

func (e *fetchEncoder) responseTags(resp *kmsg.FetchResponse) {
	// Java refuses a known tag in a version that does not have it.
	hasBrokers := len(resp.Brokers) > 0 && e.version >= 16
	e.tagCount(&resp.UnknownTags, hasBrokers)
	if hasBrokers {
		e.tagged(0, func() {
			e.length(len(resp.Brokers))
			for i := range resp.Brokers {
				broker := &resp.Brokers[i]
				e.int32(broker.NodeID)
				e.string(broker.Host)
				e.int32(broker.Port)
				if broker.Rack == nil {
					e.length(-1)
				} else {
					e.string(*broker.Rack)
				}
				e.tags(&broker.UnknownTags)
			}
		})
	}
	e.b = resp.UnknownTags.AppendEach(e.b)
}

func (e *fetchEncoder) int32(v int32) { e.b = kbin.AppendInt32(e.b, v) }
func (e *fetchEncoder) int64(v int64) { e.b = kbin.AppendInt64(e.b, v) }
func (e *fetchEncoder) uvarint(v int) { e.b = kbin.AppendUvarint(e.b, uint32(v)) }

// length starts a list or bytes; -1 is null.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.uvarint(n + 1)
	} else {
		e.int32(int32(n))
	}
}

func (e *fetchEncoder) string(s string) {
	switch {
	case len(s) > MaxStringLen:
		e.err = errLongString
	case e.flexible:
		e.b = kbin.AppendCompactString(e.b, s)
	default:
		e.b = kbin.AppendString(e.b, s)
	}
}

func (e *fetchEncoder) tags(unknown *kmsg.Tags) {
	if e.flexible {
		e.uvarint(unknown.Len())
		e.b = unknown.AppendEach(e.b)
	}
}

func (e *fetchEncoder) tagCount(unknown *kmsg.Tags, known ...bool) {
	n := unknown.Len()
	for _, present := range known {
		if present {
			n++
		}
	}
	e.uvarint(n)
}

// tagged writes the field twice: first to learn the size that goes before it.
func (e *fetchEncoder) tagged(tag int, field func()) {
	e.uvarint(tag)
	start := len(e.b)
	field()
	size := len(e.b) - start
	e.b = e.b[:start]
	e.uvarint(size)
	field()
}
