package batch

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

// Record is one record. A nil Key or Value is null, which differs from empty.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	// Headers is the encoded list, count included; nil means none.
	Headers []byte
}

// Each calls f for each record in order, and stops at f's first error. The
// Record's bytes are valid during the call only. Each does not check the CRC.
func (b Batch) Each(f func(Record) error) error {
	plain, err := b.open(false)
	if err != nil {
		return err
	}
	defer plain.close()
	return b.walk(plain.bytes, func(r Record) error {
		if b.LogAppendTime() {
			r.Timestamp = b.MaxTimestamp()
		}
		return f(r)
	})
}

// walk visits the records encoded in plain, with their producer's timestamps.
func (b Batch) walk(plain []byte, f func(Record) error) error {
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
		return protocol.Errorf(kerr.InvalidRecord, "record batch has %d bytes left after the %d records that it declares", len(plain), count)
	}
	return nil
}

// parse reads the record at the start of p, leaving deltas in Offset and
// Timestamp. It returns the record's size, or a negative number if it is malformed.
func (r *Record) parse(p []byte) int {
	length, at := varint(p, 0)
	if at < 0 || length < 0 || length > int64(len(p)-at) {
		return -1
	}
	p = p[:at+int(length)]
	r.Timestamp, at = varlong(p, at+1) // One unused byte of attributes comes first.
	r.Offset, at = varint(p, at)
	r.Key, at = varbytes(p, at)
	r.Value, at = varbytes(p, at)

	headersAt := at
	headers, at := varint(p, at)
	if at < 0 || headers < 0 {
		return -1
	}
	r.Headers = nil
	if headers > 0 {
		r.Headers = p[headersAt:]
	}
	for range headers {
		var key []byte
		if key, at = varbytes(p, at); key == nil {
			return -1
		}
		_, at = varbytes(p, at)
	}
	if at != len(p) {
		return -1
	}
	return at
}

// varlong, varint and varbytes read one field at p[at:] and return the position
// after it. A negative position means failure, and carries through later calls.
func varlong(p []byte, at int) (v int64, next int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(p)) && shift < 64; shift += 7 {
		c := p[at]
		at++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

func varint(p []byte, at int) (v int64, next int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(p)) && shift < 32; shift += 7 {
		c := p[at]
		at++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 && u <= math.MaxUint32 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

func varbytes(p []byte, at int) (field []byte, next int) {
	length, at := varint(p, at)
	if at < 0 || length > int64(len(p)-at) {
		return nil, -1
	}
	if length < 0 {
		return nil, at
	}
	end := at + int(length)
	return p[at:end:end], end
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

func (r *Record) maxSize() int {
	return maxRecordOverhead + len(r.Key) + len(r.Value) + len(r.Headers)
}

func varintLen(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

func varbytesLen(p []byte) int { return varintLen(int64(len(p))) + len(p) }

func appendVarbytes(dst, p []byte) []byte {
	if p == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(p))), p...)
}
