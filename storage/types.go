package storage

import (
	"strconv"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// ID names a log. A topic that is deleted and created again has a new TopicID.
type ID struct {
	Topic     string
	Partition int32
	TopicID   [16]byte
}

// String returns the name of the log's directory.
func (id ID) String() string { return id.Topic + "-" + strconv.Itoa(int(id.Partition)) }

// Identity says whose data a directory holds.
type Identity struct {
	ClusterID   string // empty until set
	NodeID      int32
	DirectoryID [16]byte
	FormatLevel format.Level
}

// Origin says who built a batch.
type Origin int8

const (
	// Client batches have their sequence numbers checked.
	Client Origin = iota
	// Coordinator batches have no sequence numbers, and may be markers.
	Coordinator
	// Schedule batches are a schedule's control records or deliveries. What they
	// hold was accepted earlier, so no size is refused.
	Schedule
)

// Guard ties an append to the check, made with the transaction coordinator,
// that came before it. A marker in between voids it. The zero Guard is never valid.
type Guard uint64

// Append is one batch for a leader to write, and the outcome.
type Append struct {
	Batch  batch.Batch
	Origin Origin
	// Guard comes from BeginVerification. A transaction's first batch without
	// the current guard gets ErrUnverified.
	Guard Guard
	// TxnVersion is 2 for a marker that bumps the producer's epoch.
	TxnVersion int16
	// Decision is the offset of the coordinator's Prepare record for a marker,
	// or -1. A marker with the same or an older coordinator epoch and decision
	// than the producer's last is a Duplicate.
	Decision int64
	// Preface, if set, has the last word on a batch that is no duplicate and would go to offset. It may return a
	// control batch, which is written just before it. The log is locked meanwhile.
	Preface func(leaderEpoch int32, offset int64) (batch.Batch, error)

	PreviousEnd   int64 // FirstOffset, or the offset of its preface; only if it was written
	FirstOffset   int64 // -1 on error
	EndOffset     int64 // exclusive; -1 on error
	LogAppendTime int64 // -1 if the topic keeps the producer's times; as in Kafka, a Duplicate has its earlier copy's time
	Duplicate     bool  // nothing was written; the offsets are those of the earlier copy
	Err           error
}

// Offsets are a log's bounds at one moment. All but Start are exclusive ends.
type Offsets struct {
	Start, End, HighWatermark, LastStable, Synced int64
}

// AbortedTransaction is a transaction whose records a read_committed consumer drops.
type AbortedTransaction struct {
	ProducerID, FirstOffset int64
}

// TimeOffset is a record found by its timestamp.
type TimeOffset struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// ProducerState is what a log knows of one producer.
type ProducerState struct {
	ProducerID       int64
	ProducerEpoch    int16
	LastSequence     int32 // -1 if it has no batch in this epoch
	LastTimestamp    int64
	CoordinatorEpoch int32 // -1 before its first marker
	TxnFirstOffset   int64 // -1 if it has no open transaction
}
