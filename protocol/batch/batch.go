package batch

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// The positions of the header's fields, in bytes from the start of the batch. All the fields are big-endian.
const (
	baseOffsetAt      = 0
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21 // The CRC covers everything from here on.
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	// HeaderSize is the size of a batch with no records.
	HeaderSize = 61
	// LogOverhead is the part of a batch that its length field does not count.
	LogOverhead = 12
	// ChecksumFrom is the position from which the CRC covers a batch.
	ChecksumFrom = attributesAt
	// Magic is the only record format that is stored or served.
	Magic = 2
)

// Bits of the attributes field.
const (
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40
)

const noTimestamp = -1

// ErrShort means that a buffer ends inside a batch.
var ErrShort = errors.New("record batch is cut off")

// Batch is one record batch. The accessors need only its first HeaderSize bytes.
type Batch []byte

// Next splits the first batch off buf. It checks the length and the magic, but
// not the CRC. The error is ErrShort, or else wraps kerr.CorruptMessage.
func Next(buf []byte) (b Batch, rest []byte, err error) {
	if len(buf) < LogOverhead {
		return nil, buf, ErrShort
	}

	size := Batch(buf).Size()
	switch {
	case size < HeaderSize:
		return nil, buf, protocol.Errorf(kerr.CorruptMessage, "record batch of %d bytes is smaller than its header", size)
	case len(buf) > magicAt && buf[magicAt] != Magic:
		return nil, buf, protocol.Errorf(kerr.CorruptMessage, "record batch has magic %d, not %d", buf[magicAt], Magic)
	case size > len(buf):
		return nil, buf, ErrShort
	}
	return buf[:size:size], buf[size:], nil
}

// HasOldFormat reports whether buf begins with a message set of Kafka before 0.11. Those have their magic in the same place.
func HasOldFormat(buf []byte) bool { return len(buf) > magicAt && buf[magicAt] < Magic }

func (b Batch) int32At(at int) int32     { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64     { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b Batch) putInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) putInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }

// flags is the low byte of the attributes; the high byte is unused.
func (b Batch) flags() byte         { return b[attributesAt+1] }
func (b Batch) setFlags(flags byte) { b[attributesAt+1] = flags }

// BaseOffset is the offset that the batch's first record had when it was written.
func (b Batch) BaseOffset() int64 { return b.int64At(baseOffsetAt) }

// LastOffset is the offset that the batch's last record had when it was written.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.LastOffsetDelta()) }

// LastOffsetDelta is LastOffset less BaseOffset.
func (b Batch) LastOffsetDelta() int32 { return b.int32At(lastOffsetDeltaAt) }

// Size is the whole batch's size in bytes, going by its header.
func (b Batch) Size() int { return LogOverhead + int(b.int32At(lengthAt)) }

// LeaderEpoch is the epoch of the leader that appended the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// Magic is the record format's version.
func (b Batch) Magic() int8 { return int8(b[magicAt]) }

// CRC is the checksum that the header carries.
func (b Batch) CRC() uint32 { return uint32(b.int32At(crcAt)) }

// Codec is the compression of the records.
func (b Batch) Codec() Codec { return Codec(b.flags() & codecMask) }

// LogAppendTime reports whether MaxTimestamp stands for every record's time.
func (b Batch) LogAppendTime() bool { return b.flags()&logAppendTimeBit != 0 }

// Transactional reports whether the batch is part of a transaction.
func (b Batch) Transactional() bool { return b.flags()&transactionalBit != 0 }

// Control reports whether the batch holds a marker and not data.
func (b Batch) Control() bool { return b.flags()&controlBit != 0 }

// DeleteHorizon is the time after which compaction may drop the batch's tombstones or marker, if one has been set. It is
// stored in the place of the base timestamp (KIP-534).
func (b Batch) DeleteHorizon() (ms int64, ok bool) {
	if b.flags()&deleteHorizonBit == 0 {
		return noTimestamp, false
	}
	return b.BaseTimestamp(), true
}

// BaseTimestamp is what the records' timestamps are relative to.
func (b Batch) BaseTimestamp() int64 { return b.int64At(baseTimestampAt) }

// MaxTimestamp is the highest timestamp of the records.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// ProducerID is -1 unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch is -1 unless the producer is idempotent.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[producerEpochAt:])) }

// BaseSequence is the first record's sequence number, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// LastSequence is the last record's sequence number, or -1. Sequences wrap to 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.LastOffsetDelta()) & math.MaxInt32
}

// Count is the number of records, which compaction may have lowered to 0.
func (b Batch) Count() int32 { return b.int32At(countAt) }

// SetBaseOffset moves the batch. The CRC does not cover this field.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(baseOffsetAt, offset) }

// SetLeaderEpoch stamps the batch. The CRC does not cover this field.
func (b Batch) SetLeaderEpoch(epoch int32) { b.putInt32(leaderEpochAt, epoch) }

// SetLogAppendTime gives every record the time ms, and repairs the CRC.
func (b Batch) SetLogAppendTime(ms int64) {
	b.setFlags(b.flags() | logAppendTimeBit)
	b.putInt64(maxTimestampAt, ms)
	b.updateCRC()
}

// CheckCRC needs the whole batch. Its error wraps kerr.CorruptMessage.
func (b Batch) CheckCRC() error {
	if !b.isWhole() {
		return protocol.Errorf(kerr.CorruptMessage, "record batch's length does not fit its %d bytes", len(b))
	}
	if sum := b.checksum(); sum != b.CRC() {
		return protocol.Errorf(kerr.CorruptMessage, "record batch is corrupt: its CRC is %d, its bytes give %d", b.CRC(), sum)
	}
	return nil
}

// isWhole reports whether b holds a header, and all the bytes that the header announces.
func (b Batch) isWhole() bool {
	return len(b) >= HeaderSize && b.Size() >= HeaderSize && b.Size() <= len(b)
}

func (b Batch) checksum() uint32 {
	// MakeTable returns one shared table, built on first use.
	return crc32.Checksum(b[attributesAt:b.Size()], crc32.MakeTable(crc32.Castagnoli))
}

// updateCRC must follow every change to a field that the CRC covers.
func (b Batch) updateCRC() { b.putInt32(crcAt, int32(b.checksum())) }
