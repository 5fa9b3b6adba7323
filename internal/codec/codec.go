// Package codec encodes the records that Klamm stores in formats of its own: the metadata log, the checkpoint and
// producer snapshots. It is not a supported API.
//
// A record lists its fields once, in a function that takes a Codec and pointers to the fields. The same function writes
// and reads, so the two directions cannot drift apart:
//
//	func (p *point) fields(c *codec.Codec) {
//		codec.Number(c, &p.x)
//		codec.Text(c, &p.label)
//	}
//
// Every number is a zigzag varint. Lists and byte strings begin with their length. Nothing names a field or its type, so
// the order of the calls is the format.
//
// Writing never stores through a field's pointer, so a record that other goroutines are reading can be written. Reading
// never allocates much more than its input's length, whatever that input is. A Codec is for one goroutine.
package codec

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// Codec either appends fields to a buffer or reads them from one. After a reader's first failure, it has no input left
// and every further field fails too, so a caller needs to check only once, at the end.
type Codec struct {
	// Version is the version of the record that is being coded, for records whose fields depend on it. The caller sets it.
	Version int16

	buf     []byte // It holds what a writer has written, or what a reader has yet to read.
	reading bool
	corrupt error // A reader's own failures wrap it.
	err     error
}

// NewWriter returns a Codec that appends to prefix, which may be nil.
func NewWriter(prefix []byte) *Codec { return &Codec{buf: prefix} }

// NewReader returns a Codec that reads data. If the data is malformed, its error wraps corrupt.
func NewReader(data []byte, corrupt error) *Codec {
	return &Codec{buf: data, reading: true, corrupt: corrupt}
}

// Encode returns the bytes of the fields that the function lists.
func Encode(fields func(*Codec)) []byte {
	c := NewWriter(nil)
	fields(c)
	return c.Bytes()
}

// Decode fills the fields that the function lists, which must use up the data. Its error wraps corrupt, unless the
// function gave another to Fail.
func Decode(data []byte, corrupt error, fields func(*Codec)) error {
	c := NewReader(data, corrupt)
	fields(c)
	return c.Finish()
}

// Reading reports whether c is a reader.
func (c *Codec) Reading() bool { return c.reading }

// Bytes returns what a writer has written, or what a reader has not read yet.
func (c *Codec) Bytes() []byte { return c.buf }

// Err returns the first failure so far.
func (c *Codec) Err() error { return c.err }

// Finish returns a reader's first failure, or an error if input is left over.
func (c *Codec) Finish() error {
	if len(c.buf) > 0 {
		c.Fail(fmt.Errorf("%w: %d bytes after the last record", c.corrupt, len(c.buf)))
	}
	return c.err
}

// Fail ends a reader with err, unless it has failed before.
func (c *Codec) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.buf = nil
}

// Require fails a reader as corrupt unless the fields read so far are valid. A writer ignores it.
func (c *Codec) Require(valid bool, problem string) {
	if c.reading && !valid {
		c.Fail(fmt.Errorf("%w: %s", c.corrupt, problem))
	}
}

// Number codes an integer. A reader fails if the stored one does not fit T.
func Number[T ~int8 | ~int16 | ~int32 | ~int64 | ~int | ~uint64](c *Codec, v *T) {
	if !c.reading {
		c.buf = binary.AppendVarint(c.buf, int64(*v))
		return
	}

	stored, size := binary.Varint(c.buf)
	if size <= 0 || int64(T(stored)) != stored {
		c.Require(false, "bad number")
		return
	}
	*v, c.buf = T(stored), c.buf[size:]
}

// Int64s codes several numbers, one after the other.
func (c *Codec) Int64s(fields ...*int64) {
	for _, v := range fields {
		Number(c, v)
	}
}

// Length codes a count of items that each take at least one byte. A writer returns n, and a reader the stored count, which
// is therefore never more than the input that is left.
func (c *Codec) Length(n int) int {
	Number(c, &n)
	if c.reading && (n < 0 || n > len(c.buf)) {
		c.Fail(fmt.Errorf("%w: length %d with %d bytes left", c.corrupt, n, len(c.buf)))
		return 0
	}
	return n
}

// Text codes a string or a byte string. What a reader returns is a copy, and does not keep the input alive.
func Text[T string | []byte](c *Codec, v *T) {
	n := c.Length(len(*v))
	if !c.reading {
		c.buf = append(c.buf, *v...)
		return
	}
	*v, c.buf = T(string(c.buf[:n])), c.buf[n:]
}

// Nested codes a byte string as Text does, but a reader returns a part of its input. It is for bytes that are decoded in turn.
func (c *Codec) Nested(v *[]byte) {
	n := c.Length(len(*v))
	if !c.reading {
		c.buf = append(c.buf, *v...)
		return
	}
	*v, c.buf = c.buf[:n:n], c.buf[n:]
}

// ID codes a UUID as its 16 bytes, with no length.
func (c *Codec) ID(v *[16]byte) {
	switch {
	case !c.reading:
		c.buf = append(c.buf, v[:]...)
	case len(c.buf) < len(v):
		c.Require(false, "cut-off ID")
	default:
		c.buf = c.buf[copy(v[:], c.buf):]
	}
}

// Flag codes a boolean as the number 0 or 1.
func (c *Codec) Flag(v *bool) {
	var n int8
	if *v {
		n = 1
	}
	Number(c, &n)
	if c.reading {
		*v = n != 0
	}
}

// List codes a slice, with item for each element. A reader must be given an empty slice.
func List[S ~[]T, T any](c *Codec, v *S, item func(*Codec, *T)) {
	n := c.Length(len(*v))
	for i := 0; i < n && c.err == nil; i++ {
		if c.reading {
			*v = append(*v, *new(T))
		}
		item(c, &(*v)[i])
	}

	// Without spare capacity, an append by one holder of the slice cannot overwrite another's.
	if c.reading {
		*v = slices.Clip(*v)
	}
}

// StringMap codes a map as a list of pairs. They are sorted by key, so that equal maps give equal bytes. A reader leaves
// the map nil if it is empty.
func (c *Codec) StringMap(v *map[string]string) {
	pairs := make([][2]string, 0, len(*v))
	for _, key := range slices.Sorted(maps.Keys(*v)) {
		pairs = append(pairs, [2]string{key, (*v)[key]})
	}
	List(c, &pairs, func(c *Codec, pair *[2]string) {
		Text(c, &pair[0])
		Text(c, &pair[1])
	})

	if c.reading && len(pairs) > 0 {
		*v = make(map[string]string, len(pairs))
		for _, pair := range pairs {
			(*v)[pair[0]] = pair[1]
		}
	}
}
