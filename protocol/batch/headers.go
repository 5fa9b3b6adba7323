package batch

// EachHeader yields the key and value of each header, in order. It stops where
// the list is malformed, which it is not in a validated batch.
func (r Record) EachHeader(yield func(key, value []byte) bool) {
	count, at := varint(r.Headers, 0)
	for ; count > 0; count-- {
		var key, value []byte
		key, at = varbytes(r.Headers, at)
		if value, at = varbytes(r.Headers, at); at < 0 || !yield(key, value) {
			return
		}
	}
}
