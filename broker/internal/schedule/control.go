package schedule

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// A schedule keeps its progress in its own log, as control records, which clients
// can neither write nor see. docs/storage-format.md has the layouts.
const (
	firingType  = 10_000
	copyType    = 10_001
	orderType   = 10_002 // the order of the batch, or the copy, at the next offset
	noticesType = 10_003 // other partitions' notices that supersede records here
	sentType    = 10_004 // the offset below which every other partition has this one's notices
)

var errBadControl = errors.New("a schedule's control record is malformed, or from a newer release")

func controlKey(kind uint16) []byte { return binary.BigEndian.AppendUint16([]byte{0, 0}, kind) }

// controlType fails for our types in a version that is not known.
func controlType(key []byte) (uint16, error) {
	if len(key) < 4 {
		return 0, errBadControl
	}
	kind := binary.BigEndian.Uint16(key[2:])
	if firingType <= kind && kind <= sentType && binary.BigEndian.Uint16(key) != 0 {
		return 0, errBadControl
	}
	return kind, nil
}

// firing decides on one delivery, whose number is the firing's own offset. It
// also says that the delivery before is complete; one without offsets says only that.
type firing struct {
	producerID int64
	target     [16]byte
	offsets    []int64
}

func (f firing) batch(nowMs int64) batch.Batch {
	value := kbin.AppendUuid(kbin.AppendInt64(nil, f.producerID), f.target)
	var previous int64
	for _, offset := range f.offsets {
		value, previous = kbin.AppendVarlong(value, offset-previous), offset
	}
	return batch.BuildControl([]batch.Record{{Timestamp: nowMs, Key: controlKey(firingType), Value: value}})
}

func decodeFiring(value []byte) (firing, error) {
	r := kbin.Reader{Src: value}
	f := firing{producerID: r.Int64(), target: r.Uuid()}
	for offset := int64(0); r.Ok() && len(r.Src) > 0; {
		offset += r.Varlong()
		f.offsets = append(f.offsets, offset)
	}
	if !r.Ok() {
		return f, errBadControl
	}
	return f, nil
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

// recordCopy takes the place of the pending record at from, further on in the log.
type recordCopy struct {
	from, dueMs int64
	rank        uint32
	batch.Record
}

func (c recordCopy) encode(nowMs int64) batch.Record {
	value := kbin.AppendUint32(kbin.AppendVarlong(kbin.AppendVarlong(nil, c.from), c.dueMs), c.rank)
	value = kbin.AppendVarintBytes(kbin.AppendVarintBytes(value, c.Key), c.Value)
	return batch.Record{Timestamp: nowMs, Key: controlKey(copyType), Value: value, Headers: c.Headers}
}

func decodeCopy(stored batch.Record) (recordCopy, error) {
	r := kbin.Reader{Src: stored.Value}
	c := recordCopy{from: r.Varlong(), dueMs: r.Varlong(), rank: r.Uint32()}
	c.Key, c.Value, c.Headers = r.VarintBytes(), r.VarintBytes(), stored.Headers
	if !r.Ok() || len(r.Src) > 0 {
		return c, errBadControl
	}
	return c, nil
}
