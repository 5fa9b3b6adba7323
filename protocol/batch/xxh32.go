package batch

import (
	"encoding/binary"
	"math/bits"
)

// xxh32 is the checksum of LZ4's frames, which the LZ4 library does not export: XXH32 with the seed 0, by
// https://github.com/Cyan4973/xxHash/blob/dev/doc/xxhash_spec.md.
func xxh32(data []byte) uint32 {
	const prime1, prime2, prime3, prime4, prime5 = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1
	const stripe = 16
	round := func(lane uint32, word []byte) uint32 {
		return bits.RotateLeft32(lane+binary.LittleEndian.Uint32(word)*prime2, 13) * prime1
	}

	sum, length := uint32(prime5), uint32(len(data))
	if len(data) >= stripe {
		var a, b, c, d uint32 = (prime1 + prime2) % (1 << 32), prime2, 0, 1<<32 - prime1
		for ; len(data) >= stripe; data = data[stripe:] {
			a, b, c, d = round(a, data[0:4]), round(b, data[4:8]), round(c, data[8:12]), round(d, data[12:16])
		}
		sum = bits.RotateLeft32(a, 1) + bits.RotateLeft32(b, 7) + bits.RotateLeft32(c, 12) + bits.RotateLeft32(d, 18)
	}

	sum += length
	for ; len(data) >= 4; data = data[4:] {
		sum = bits.RotateLeft32(sum+binary.LittleEndian.Uint32(data)*prime3, 17) * prime4
	}
	for _, b := range data {
		sum = bits.RotateLeft32(sum+uint32(b)*prime5, 11) * prime1
	}

	sum = (sum ^ sum>>15) * prime2
	sum = (sum ^ sum>>13) * prime3
	return sum ^ sum>>16
}
