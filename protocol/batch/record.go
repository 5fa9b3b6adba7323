package batch

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// Record is one record. A nil Key or Value is null, which differs from empty.
//
// Encoded, a record is its length, a byte of attributes, its timestamp and offset as differences from the batch's base, its key,
// its value and its headers. Every number and length in it is a zigzag varint.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	// Headers is the encoded list, count included; nil means none.
	Headers []byte
}

// Each calls f for each record in order, and stops at f's first error. The
// Record's bytes are valid during the call only. Each does not check the CRC.
func (b Batch) Each(f func(Record) error) error {
	plain, err := b.openRecords(false)
	if err != nil {
		return err
	}
	defer plain.close()
	if !b.LogAppendTime() {
		return b.walkRecords(plain.bytes, f)
	}
	return b.walkRecords(plain.bytes, func(r Record) error {
		r.Timestamp = b.MaxTimestamp()
		return f(r)
	})
}

// walkRecords visits the records encoded in plain, with their producer's timestamps. It fails unless plain holds exactly as
// many records as the header declares.
func (b Batch) walkRecords(plain []byte, f func(Record) error) error {
	baseOffset, baseTimestamp, count := b.BaseOffset(), b.BaseTimestamp(), b.Count()
	if count < 0 {
		return protocol.Errorf(kerr.InvalidRecord, "record batch has a negative record count, %d", count)
	}

	var r Record
	for i := range count {
		if len(plain) == 0 {
			return protocol.Errorf(kerr.InvalidRecord, "record batch declares %d records but holds %d", count, i)
		}
		size := r.parse(plain)
		if size < 0 {
			return protocol.Errorf(kerr.InvalidRecord, "record %d of the batch is malformed: its lengths do not add up", i)
		}
		plain = plain[size:]
		r.Offset += baseOffset
		r.Timestamp += baseTimestamp
		if err := f(r); err != nil {
			return err
		}
	}

	if len(plain) > 0 {
		return protocol.Errorf(kerr.InvalidRecord,
			"record batch has %d bytes left after the %d records that it declares", len(plain), count)
	}
	return nil
}

// parse reads the record at the start of buf, leaving deltas in Offset and
// Timestamp. It returns the record's size, or a negative number if it is malformed.
func (r *Record) parse(buf []byte) int {
	length, at := varint(buf, 0)
	if at < 0 || length < 0 || length > int64(len(buf)-at) {
		return -1
	}
	buf = buf[:at+int(length)]
	r.Timestamp, at = varlong(buf, at+1) // One unused byte of attributes comes first.
	r.Offset, at = varint(buf, at)
	r.Key, at = varbytes(buf, at)
	r.Value, at = varbytes(buf, at)

	headersAt := at
	headers, at := varint(buf, at)
	if at < 0 || headers < 0 {
		return -1
	}
	r.Headers = nil
	if headers > 0 {
		r.Headers = buf[headersAt:]
	}

	// A header's key cannot be null, so a nil key means a malformed list.
	for range headers {
		var key []byte
		key, at = varbytes(buf, at)
		if key == nil {
			return -1
		}
		_, at = varbytes(buf, at)
	}
	if at != len(buf) {
		return -1
	}
	return at
}

// varlong reads a 64-bit varint at buf[at:], and returns the position after it. A negative position means failure. It
// carries through later calls to varlong, varint and varbytes, so a caller can read several fields and check once.
func varlong(buf []byte, at int) (v int64, next int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(buf)) && shift < 64; shift += 7 {
		c := buf[at]
		at++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

// varint is varlong for a field of 32 bits, and refuses a longer one.
func varint(buf []byte, at int) (v int64, next int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(buf)) && shift < 32; shift += 7 {
		c := buf[at]
		at++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 && u <= math.MaxUint32 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

// varbytes reads a length and that many bytes, which it does not copy. A negative length is null.
func varbytes(buf []byte, at int) (field []byte, next int) {
	length, at := varint(buf, at)
	if at < 0 || length > int64(len(buf)-at) {
		return nil, -1
	}
	if length < 0 {
		return nil, at
	}
	end := at + int(length)
	return buf[at:end:end], end
}

// appendTo encodes r relative to a batch's base offset and timestamp.
func (r *Record) appendTo(dst []byte, baseOffset, baseTimestamp int64) []byte {
	dst = append(binary.AppendVarint(dst, int64(r.bodySize(baseOffset, baseTimestamp))), 0)
	dst = binary.AppendVarint(dst, r.Timestamp-baseTimestamp)
	dst = binary.AppendVarint(dst, r.Offset-baseOffset)
	dst = appendVarbytes(appendVarbytes(dst, r.Key), r.Value)
	if len(r.Headers) == 0 {
		return append(dst, 0)
	}
	return append(dst, r.Headers...)
}

// bodySize is the length that starts an encoded record.
func (r *Record) bodySize(baseOffset, baseTimestamp int64) int {
	return 1 + varintLen(r.Timestamp-baseTimestamp) + varintLen(r.Offset-baseOffset) +
		varbytesLen(r.Key) + varbytesLen(r.Value) + max(1, len(r.Headers))
}

// maxRecordOverhead bounds what appendTo writes besides key, value and headers.
const maxRecordOverhead = 2 + 4*binary.MaxVarintLen32 + binary.MaxVarintLen64

// MaxSize is at least the number of bytes that the record takes in an uncompressed batch.
func (r *Record) MaxSize() int {
	return maxRecordOverhead + len(r.Key) + len(r.Value) + len(r.Headers)
}

// varintLen is the encoded size of v: its zigzag form at seven bits to a byte.
func varintLen(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

func varbytesLen(buf []byte) int { return varintLen(int64(len(buf))) + len(buf) }

func appendVarbytes(dst, buf []byte) []byte {
	if buf == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(buf))), buf...)
}
