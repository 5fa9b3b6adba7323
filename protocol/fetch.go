package protocol

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions of the Fetch response that fetchEncoder can write.
const (
	fetchMinVersion = 4
	fetchMaxVersion = 18
)

// splice is a range of log bytes that belongs at a position in the encoded output, and is not copied there.
type splice struct {
	at      int
	records Records
}

// fetchEncoder writes a Fetch response as kmsg would, with two differences. It leaves record bytes where they are, and notes
// a splice for them. It also never writes null records, which several clients cannot read. After an error the output is to
// be discarded.
type fetchEncoder struct {
	buf      []byte
	splices  []splice
	version  int16
	flexible bool
	err      error
}

// response encodes the body. The records have one element for each partition, in order, or none at all.
func (e *fetchEncoder) response(resp *kmsg.FetchResponse, records []Records) {
	e.version, e.flexible = resp.Version, resp.IsFlexible()
	partitions := 0
	for i := range resp.Topics {
		partitions += len(resp.Topics[i].Partitions)
	}

	knownVersion := fetchMinVersion <= e.version && e.version <= fetchMaxVersion
	recordsMatch := len(records) == 0 || len(records) == partitions
	if !knownVersion || !recordsMatch {
		e.err = errors.New("unknown version, or records that do not match the partitions")
		return
	}

	e.int32(resp.ThrottleMillis)
	if e.version >= 7 { // Fetch sessions (KIP-227) added these.
		e.buf = kbin.AppendInt16(e.buf, resp.ErrorCode)
		e.int32(resp.SessionID)
	}

	e.length(len(resp.Topics))
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		if e.version >= 13 { // Topic IDs (KIP-516) replaced the names.
			e.buf = append(e.buf, topic.TopicID[:]...)
		} else {
			e.string(topic.Topic)
		}
		e.length(len(topic.Partitions))
		for j := range topic.Partitions {
			var r Records
			if len(records) > 0 {
				r, records = records[0], records[1:]
			}
			e.partition(&topic.Partitions[j], r)
		}
		e.tags(&topic.UnknownTags)
	}

	if e.flexible {
		e.responseTags(resp)
	}
}

// partition encodes one partition. If records is nil, it copies the partition's own RecordBatches.
func (e *fetchEncoder) partition(p *kmsg.FetchResponseTopicPartition, records Records) {
	e.int32(p.Partition)
	e.buf = kbin.AppendInt16(e.buf, p.ErrorCode)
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

	if e.version >= 11 { // Fetching from followers (KIP-392) added this.
		e.int32(p.PreferredReadReplica)
	}
	if records != nil {
		e.length(records.Len())
		e.splices = append(e.splices, splice{at: len(e.buf), records: records})
	} else {
		e.length(len(p.RecordBatches))
		e.buf = append(e.buf, p.RecordBatches...)
	}
	if e.flexible {
		e.partitionTags(p)
	}
}

// partitionTags writes a partition's tagged fields. Those that hold their defaults are left out.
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
	e.buf = p.UnknownTags.AppendEach(e.buf)
}

// responseTags writes the addresses of new leaders (KIP-951), which are the response's only known tagged field.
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
	e.buf = resp.UnknownTags.AppendEach(e.buf)
}

func (e *fetchEncoder) int32(v int32) { e.buf = kbin.AppendInt32(e.buf, v) }
func (e *fetchEncoder) int64(v int64) { e.buf = kbin.AppendInt64(e.buf, v) }
func (e *fetchEncoder) uvarint(v int) { e.buf = kbin.AppendUvarint(e.buf, uint32(v)) }

// length starts a list or a byte string, where -1 means null. A flexible version stores one more than the length.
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
		e.buf = kbin.AppendCompactString(e.buf, s)
	default:
		e.buf = kbin.AppendString(e.buf, s)
	}
}

// tags ends a struct that has no known tagged fields.
func (e *fetchEncoder) tags(unknown *kmsg.Tags) {
	if e.flexible {
		e.uvarint(unknown.Len())
		e.buf = unknown.AppendEach(e.buf)
	}
}

// tagCount starts a struct's tagged fields, given whether each known one is present.
func (e *fetchEncoder) tagCount(unknown *kmsg.Tags, known ...bool) {
	n := unknown.Len()
	for _, present := range known {
		if present {
			n++
		}
	}
	e.uvarint(n)
}

// tagged writes one tagged field. It calls field twice, the first time to learn the size that goes before it.
func (e *fetchEncoder) tagged(tag int, field func()) {
	e.uvarint(tag)
	start := len(e.buf)
	field()
	size := len(e.buf) - start
	e.buf = e.buf[:start]
	e.uvarint(size)
	field()
}
