package console

import (
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// maxHeaders is how many of a record's headers a list shows.
const maxHeaders = 32

// txnUnknown is the state of a record's transaction until the partition's leader has told it.
const txnUnknown private.TxnState = "in a transaction"

// recordRow is a record in a list, which the template "record-cells" shows.
type recordRow struct {
	protocol.TopicPartition
	Offset      int64
	Time        string
	Key, Value  field
	Headers     [][2]field
	MoreHeaders bool
	Txn         private.TxnState
	Timer       timerMark
	// Kind names a control record, which has no page of its own. It is empty for any other.
	Kind string
	// framed holds the key and the value for decodeRows, if they claim a schema.
	framed [2]*framedPart
}

// Link leads to the whole record.
func (row recordRow) Link() string { return recordLink("record", row.TopicPartition, row.Offset) }

// recordLink is the address of a route that is about one offset. More parameters are names and values in turn.
func recordLink(path string, tp protocol.TopicPartition, offset int64, more ...string) string {
	return linkTo(path, append(more, "topic", tp.Topic, "partition", fmt.Sprint(tp.Partition), "offset", fmt.Sprint(offset))...)
}

func formatTimestamp(ms int64) string {
	if ms < 0 {
		return "none"
	}
	return time.UnixMilli(ms).UTC().Format("2006-01-02 15:04:05.000")
}

// newRecordRow copies all that it shows, since the batch is valid only until the next fetch. The caller sets the partition.
func newRecordRow(b batch.Batch, record batch.Record) recordRow {
	if b.Control() {
		return recordRow{Offset: record.Offset, Time: formatTimestamp(record.Timestamp), Kind: batch.ControlName(record.Key)}
	}
	m := private.Match{
		Offset: record.Offset, Timestamp: record.Timestamp,
		Key: wholePart(record.Key), Value: wholePart(record.Value), Headers: wholePart(record.Headers),
	}
	if b.Transactional() {
		m.Txn = txnUnknown
	}
	return newMatchRow("", &m)
}

func newMatchRow(topic string, m *private.Match) recordRow {
	row := recordRow{
		TopicPartition: protocol.TopicPartition{Topic: topic, Partition: m.Partition},
		Offset:         m.Offset, Time: formatTimestamp(m.Timestamp), Txn: m.Txn,
		Key: newField(m.Key), Value: newField(m.Value), MoreHeaders: !m.Headers.Whole(),
		framed: framedParts(m, maxListDecodeBytes),
	}
	for key, value := range (batch.Record{Headers: m.Headers.Bytes}).EachHeader {
		if len(row.Headers) == maxHeaders {
			row.MoreHeaders = true
			break
		}
		row.Headers = append(row.Headers, [2]field{newField(wholePart(key)), newField(wholePart(value))})
	}
	return row
}
