package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/protocol/bufpool"
)

// Header holds the fields of a new batch that its records do not decide.
type Header struct {
	ProducerID    int64
	ProducerEpoch int16
	BaseSequence  int32
	Transactional bool
	Codec         Codec
}

// NoProducer is the Header of a plain batch that is not idempotent.
func NoProducer() Header { return Header{ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1} }

// Build encodes records at offsets 0 to n-1, whatever their Offset fields say.
// It panics if there are none.
func Build(h Header, records []Record) Batch {
	builder := newRecordsBuilder()
	defer builder.plain.Release()
	for i, r := range records {
		r.Offset = int64(i)
		builder.add(r, 0, records[0].Timestamp)
	}

	var space [HeaderSize]byte
	header := Batch(space[:])
	header.SetLeaderEpoch(-1)
	header[magicAt] = Magic
	if h.Transactional {
		header.setFlags(transactionalBit)
	}

	header.putInt32(lastOffsetDeltaAt, int32(len(records)-1))
	header.putInt64(baseTimestampAt, records[0].Timestamp)
	header.putInt64(producerIDAt, h.ProducerID)
	binary.BigEndian.PutUint16(header[producerEpochAt:], uint16(h.ProducerEpoch))
	header.putInt32(baseSequenceAt, h.BaseSequence)
	header.putInt64(maxTimestampAt, builder.maxTimestamp)
	return assemble(header, builder.plain.B, builder.count, h.Codec, 0)
}

// recordsBuilder gathers encoded records in pooled memory, which its user must release.
type recordsBuilder struct {
	plain        *bufpool.Buffer
	count        int32
	maxTimestamp int64
}

func newRecordsBuilder() recordsBuilder {
	return recordsBuilder{plain: bufpool.Get(0), maxTimestamp: noTimestamp}
}

func (w *recordsBuilder) add(r Record, baseOffset, baseTimestamp int64) {
	w.plain.Grow(r.MaxSize())
	w.plain.B = r.appendTo(w.plain.B, baseOffset, baseTimestamp)
	w.count++
	w.maxTimestamp = max(w.maxTimestamp, r.Timestamp)
}

// assemble returns a new batch: a copy of header, with the count, codec, length
// and CRC that go with the encoded records in plain.
func assemble(header Batch, plain []byte, count int32, codec Codec, level int) Batch {
	return assembleInto(new([]byte), header, plain, count, codec, level)
}

// assembleInto is assemble in the given memory, which it replaces if that is too small.
func assembleInto(memory *[]byte, header Batch, plain []byte, count int32, codec Codec, level int) Batch {
	room := len(plain)
	if codec != None {
		// This is only a guess at the compressed size. The slice grows if it is wrong.
		room /= 2
	}

	b := Batch(append(slices.Grow((*memory)[:0], HeaderSize+room), header[:HeaderSize]...))
	b = codec.compress(b, plain, level)
	*memory = b
	b.setFlags(b.flags()&^codecMask | byte(codec))
	b.putInt32(countAt, count)
	b.putInt32(lengthAt, int32(len(b)-LogOverhead))
	b.updateCRC()
	return b
}

// The types of control record that end a transaction. The type is the second int16 of the record's key.
const (
	abortMarker  = 0
	commitMarker = 1
)

// ErrNotMarker means that a batch does not end a transaction: it holds data or
// another kind of control record, or compaction has emptied it.
var ErrNotMarker = errors.New("record batch holds no transaction marker")

// BuildMarker returns the control batch that ends a transaction.
func BuildMarker(pid int64, epoch int16, coordinatorEpoch int32, commit bool, timestampMs int64) Batch {
	// Key and value each begin with a two-byte version, 0.
	key := []byte{0, 0, 0, abortMarker}
	if commit {
		key[3] = commitMarker
	}

	value := binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(coordinatorEpoch))
	b := Build(Header{ProducerID: pid, ProducerEpoch: epoch, BaseSequence: -1, Transactional: true},
		[]Record{{Timestamp: timestampMs, Key: key, Value: value}})
	b.setFlags(b.flags() | controlBit)
	b.updateCRC()
	return b
}

// Marker reads the transaction marker in a control batch.
func (b Batch) Marker() (commit bool, coordinatorEpoch int32, err error) {
	if !b.Control() || b.Count() != 1 {
		return false, 0, ErrNotMarker
	}

	err = b.Each(func(r Record) error {
		if len(r.Key) < 4 || len(r.Value) < 6 {
			return fmt.Errorf("%w: its key has %d bytes and its value %d", ErrNotMarker, len(r.Key), len(r.Value))
		}
		kind := binary.BigEndian.Uint16(r.Key[2:])
		if kind != abortMarker && kind != commitMarker {
			return fmt.Errorf("%w: its control record has type %d", ErrNotMarker, kind)
		}
		commit, coordinatorEpoch = kind == commitMarker, int32(binary.BigEndian.Uint32(r.Value[2:]))
		return nil
	})
	return commit, coordinatorEpoch, err
}

// Filter returns b without the records that keep refuses, for compaction. It
// calls keep once for each record, in order. Base and last offset, producer
// fields, leader epoch and codec stay, so that replicas and producers see no
// change; but a batch left with no records is a bare header, with no codec.
// A deleteHorizonMs of 0 or more becomes the batch's delete horizon.
// If nothing changes the result is b itself.
func (b Batch) Filter(keep func(Record) bool, deleteHorizonMs int64) (Batch, error) {
	return b.FilterInto(new([]byte), keep, deleteHorizonMs)
}

// FilterInto is Filter for a caller that filters many batches. It builds the result in memory, which it grows as needed, and
// which must not hold b.
func (b Batch) FilterInto(memory *[]byte, keep func(Record) bool, deleteHorizonMs int64) (Batch, error) {
	baseTimestamp, flags := b.BaseTimestamp(), b.flags()
	if deleteHorizonMs >= 0 {
		baseTimestamp, flags = deleteHorizonMs, flags|deleteHorizonBit
	}

	builder := newRecordsBuilder()
	defer builder.plain.Release()
	err := b.Each(func(r Record) error {
		if keep(r) {
			builder.add(r, b.BaseOffset(), baseTimestamp)
		}
		return nil
	})

	if err != nil {
		return nil, err
	}
	sameHorizon := baseTimestamp == b.BaseTimestamp() && flags == b.flags()
	if builder.count == b.Count() && sameHorizon {
		return b, nil
	}

	space := [HeaderSize]byte(b)
	header := Batch(space[:])
	header.setFlags(flags)
	header.putInt64(baseTimestampAt, baseTimestamp)
	if builder.count == 0 {
		// The old MaxTimestamp stays, since producer state expires by it.
		return assembleInto(memory, header, nil, 0, None, 0), nil
	}

	header.putInt64(maxTimestampAt, builder.maxTimestamp)
	return assembleInto(memory, header, builder.plain.B, builder.count, b.Codec(), 0), nil
}
