package batch

import "encoding/binary"

// EachHeader yields the key and value of each header, in order. It stops where
// the list is malformed, which it is not in a validated batch.
func (r Record) EachHeader(yield func(key, value []byte) bool) {
	count, at := varint(r.Headers, 0)
	for ; count > 0; count-- {
		var key, value []byte
		key, at = varbytes(r.Headers, at)
		value, at = varbytes(r.Headers, at)
		if at < 0 || !yield(key, value) {
			return
		}
	}
}

// HeadersWithout returns a copy of the encoded header list without the headers whose keys drop picks, or nil if none is
// left.
func (r Record) HeadersWithout(drop func(key []byte) bool) []byte {
	var count int64
	var kept []byte
	for key, value := range r.EachHeader {
		if !drop(key) {
			count++
			kept = appendVarbytes(appendVarbytes(kept, key), value)
		}
	}

	if count == 0 {
		return nil
	}
	return append(binary.AppendVarint(nil, count), kept...)
}

// WithHeaders returns a copy of an encoded header list, which may be nil, with more headers at its end. They are given as key,
// value, key, value.
func WithHeaders(list []byte, pairs ...string) []byte {
	var count int64
	if len(list) > 0 {
		var size int
		count, size = binary.Varint(list)
		list = list[size:]
	}
	longer := append(binary.AppendVarint(nil, count+int64(len(pairs)/2)), list...)
	for _, text := range pairs {
		longer = append(binary.AppendVarint(longer, int64(len(text))), text...)
	}
	return longer
}
