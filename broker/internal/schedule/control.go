package schedule

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// A schedule keeps its progress in its own log, as control records. Kafka's message format has them for transaction markers
// (KIP-98): clients cannot write them, and consumers skip them. Their key is an int16 version and an int16 type. These types lie far
// above Kafka's own, and docs/storage-format.md has their layouts.
const (
	firingType  = 10_000 // The value is a firing.
	copyType    = 10_001 // The value is a recordCopy.
	orderType   = 10_002 // The value is the order of the batch, or the copy, at the next offset.
	noticesType = 10_003 // The value is other partitions' notices that supersede records here.
	sentType    = 10_004 // The value is the offset below which every other partition has this one's notices.
)

// repeatVersion is the version of a firing that has next times.
const repeatVersion = 1

var errBadControl = errors.New("a schedule's control record is malformed, or from a newer release")

// controlKey returns the key of a type in version 0.
func controlKey(kind uint16) []byte { return binary.BigEndian.AppendUint16([]byte{0, 0}, kind) }

// controlType fails for one of the types above in a version that it does not know. To skip such a record could repeat a delivery.
func controlType(key []byte) (uint16, error) {
	if len(key) < 4 {
		return 0, errBadControl
	}
	version := binary.BigEndian.Uint16(key)
	kind := binary.BigEndian.Uint16(key[2:])

	ours := firingType <= kind && kind <= sentType
	known := version == 0 || kind == firingType && version == repeatVersion
	if ours && !known {
		return 0, errBadControl
	}
	return kind, nil
}

// firing decides on one delivery, whose number is the firing's own offset. It also says that the delivery before is complete, and
// one without offsets says only that.
type firing struct {
	// The producer ID and the target's topic ID are stored so that a later leader repeats the very same delivery, even if they have
	// changed. Only then can the target recognise it.
	producerID int64
	target     [16]byte
	offsets    []int64 // They are in the order of delivery.
	// nextDueMs has an element for each offset: a repeating timer's next time, or 0. It is nil if no record repeats. The times are
	// stored so that a replay needs no clock, and does not depend on a broker's time zone rules.
	nextDueMs []int64
}

func (f firing) batch(nowMs int64) batch.Batch {
	value := kbin.AppendInt64(nil, f.producerID)
	value = kbin.AppendUuid(value, f.target)
	var previous int64
	for i, offset := range f.offsets {
		value = kbin.AppendVarlong(value, offset-previous)
		previous = offset
		if f.nextDueMs != nil {
			value = kbin.AppendVarlong(value, f.nextDueMs[i])
		}
	}

	key := controlKey(firingType)
	if f.nextDueMs != nil {
		binary.BigEndian.PutUint16(key, repeatVersion)
	}
	return batch.BuildControl([]batch.Record{{Timestamp: nowMs, Key: key, Value: value}})
}

func decodeFiring(stored batch.Record) (firing, error) {
	r := kbin.Reader{Src: stored.Value}
	f := firing{producerID: r.Int64(), target: r.Uuid()}
	var offset int64
	for r.Ok() && len(r.Src) > 0 {
		offset += r.Varlong()
		f.offsets = append(f.offsets, offset)
		if binary.BigEndian.Uint16(stored.Key) == repeatVersion {
			f.nextDueMs = append(f.nextDueMs, r.Varlong())
		}
	}

	if !r.Ok() {
		return f, errBadControl
	}
	return f, nil
}

// recordCopy takes the place of a pending record, further on in the log.
type recordCopy struct {
	from  int64  // It is the offset of the record, or of the earlier copy, that this one replaces.
	dueMs int64  // It is stored because deliver-after counts from the original's timestamp, which the copy lacks.
	rank  uint32 // It is the original's entry.rank.
	batch.Record
}

// encode wraps the client's key and value, since a control record needs the key for its type. The headers stay where they are.
func (c recordCopy) encode(nowMs int64) batch.Record {
	value := kbin.AppendVarlong(nil, c.from)
	value = kbin.AppendVarlong(value, c.dueMs)
	value = kbin.AppendUint32(value, c.rank)
	value = kbin.AppendVarintBytes(value, c.Key)
	value = kbin.AppendVarintBytes(value, c.Value)
	return batch.Record{Timestamp: nowMs, Key: controlKey(copyType), Value: value, Headers: c.Headers}
}

func decodeCopy(stored batch.Record) (recordCopy, error) {
	r := kbin.Reader{Src: stored.Value}
	c := recordCopy{from: r.Varlong(), dueMs: r.Varlong(), rank: r.Uint32()}
	c.Key = r.VarintBytes()
	c.Value = r.VarintBytes()
	c.Headers = stored.Headers

	if !r.Ok() || len(r.Src) > 0 {
		return c, errBadControl
	}
	return c, nil
}

func orderRecord(o order, nowMs int64) batch.Record {
	return batch.Record{Timestamp: nowMs, Key: controlKey(orderType), Value: o.appendTo(nil)}
}

func noticesBatch(notices []notice) batch.Batch {
	return batch.BuildControl([]batch.Record{{Key: controlKey(noticesType), Value: appendNotices(nil, notices)}})
}

func sentBatch(offset int64) batch.Batch {
	return batch.BuildControl([]batch.Record{{Key: controlKey(sentType), Value: kbin.AppendInt64(nil, offset)}})
}

// decodeValue fails unless read takes exactly the whole value.
func decodeValue[T any](value []byte, read func(*kbin.Reader) T) (T, error) {
	r := kbin.Reader{Src: value}
	decoded := read(&r)
	if !r.Ok() || len(r.Src) > 0 {
		return decoded, errBadControl
	}
	return decoded, nil
}
