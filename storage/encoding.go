package storage

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

var errMalformed = errors.New("content is cut off, outdated or fails its checksum")

func checksum(seed uint32, data []byte) uint32 {
	return crc32.Update(seed, crc32.MakeTable(crc32.Castagnoli), data)
}

// frameHeader is a length, the length's checksum and the payload's checksum.
const frameHeader = 12

func frame(payload []byte) []byte {
	out := binary.BigEndian.AppendUint32(make([]byte, 0, frameHeader+len(payload)), uint32(len(payload)))
	out = binary.BigEndian.AppendUint32(out, checksum(0, out))
	out = binary.BigEndian.AppendUint32(out, checksum(0, payload))
	return append(out, payload...)
}

func unframe(data []byte) (payload, rest []byte, err error) {
	if len(data) < frameHeader || checksum(0, data[:4]) != binary.BigEndian.Uint32(data[4:]) {
		return nil, nil, errMalformed
	}
	end := frameHeader + int64(binary.BigEndian.Uint32(data))
	if end > int64(len(data)) || checksum(0, data[frameHeader:end]) != binary.BigEndian.Uint32(data[8:]) {
		return nil, nil, errMalformed
	}
	return data[frameHeader:end], data[end:], nil
}

// encoder writes every number as a zigzag varint.
type encoder []byte

func (e *encoder) ints(values ...int64) {
	for _, v := range values {
		*e = binary.AppendVarint(*e, v)
	}
}

func (e *encoder) count(n int) { e.ints(int64(n)) }

func (e *encoder) flag(set bool) {
	if set {
		e.ints(1)
	} else {
		e.ints(0)
	}
}

func (e *encoder) bytes(b []byte) {
	e.count(len(b))
	*e = append(*e, b...)
}

// decoder gives zeros after its first fault, which finish reports.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.bad = nil, true
	}
}

func (d *decoder) int() int64 {
	v, n := binary.Varint(d.rest)
	if d.require(n > 0); d.bad {
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) ints(into ...*int64) {
	for _, p := range into {
		*p = d.int()
	}
}

// count reads the length of a list, whose items take at least a byte each.
func (d *decoder) count() int {
	n := d.int()
	if d.require(n >= 0 && n <= int64(len(d.rest))); d.bad {
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.count()
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) finish() error {
	if d.bad || len(d.rest) > 0 {
		return errMalformed
	}
	return nil
}
