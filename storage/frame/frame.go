// Package frame wraps the records of storage's own files in a length and checksums. The checkpoint, the mark of a clean
// stop and producer snapshots consist of frames. It is not a supported API.
//
// A frame is the payload's length, the checksum of that length, the checksum of the payload, and the payload. The length
// has a checksum of its own so that a reader can search damaged bytes for a frame without summing a payload at each one.
package frame

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// ErrMalformed means that stored bytes cannot be what was written, or were written for an earlier state of the log.
var ErrMalformed = errors.New("content is cut off, outdated or fails its checksum")

// The positions of a frame's fields, each a big-endian uint32 except for the payload.
const (
	lengthChecksumAt  = 4
	payloadChecksumAt = 8
	payloadAt         = 12
)

// Checksum continues the CRC-32C seed with data. A new checksum has the seed 0.
func Checksum(seed uint32, data []byte) uint32 {
	return crc32.Update(seed, crc32.MakeTable(crc32.Castagnoli), data)
}

// Encode returns the frame that holds payload.
func Encode(payload []byte) []byte {
	out := make([]byte, 0, payloadAt+len(payload))
	out = binary.BigEndian.AppendUint32(out, uint32(len(payload)))
	out = binary.BigEndian.AppendUint32(out, Checksum(0, out))
	out = binary.BigEndian.AppendUint32(out, Checksum(0, payload))
	return append(out, payload...)
}

// Decode splits data into the payload of its first frame and what follows that frame. It fails with ErrMalformed.
func Decode(data []byte) (payload, rest []byte, err error) {
	if len(data) < payloadAt || Checksum(0, data[:lengthChecksumAt]) != binary.BigEndian.Uint32(data[lengthChecksumAt:]) {
		return nil, nil, ErrMalformed
	}

	end := payloadAt + int64(binary.BigEndian.Uint32(data))
	if end > int64(len(data)) || Checksum(0, data[payloadAt:end]) != binary.BigEndian.Uint32(data[payloadChecksumAt:]) {
		return nil, nil, ErrMalformed
	}
	return data[payloadAt:end], data[end:], nil
}

// Contains reports whether a whole frame begins anywhere in data.
func Contains(data []byte) bool {
	for i := range data {
		if _, _, err := Decode(data[i:]); err == nil {
			return true
		}
	}
	return false
}
