package image

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// codec either appends fields to buf or reads them from it. Each record lists its fields once, for both
// directions, so the two cannot drift apart. Writing never stores through a field's pointer: images are shared.
type codec struct {
	buf     []byte
	reading bool
	version int16 // of the record being coded
	err     error
}

func (c *codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.buf = nil
}

func number[T ~int8 | ~int16 | ~int32 | ~int64 | ~int | ~uint64](c *codec, v *T) {
	if !c.reading {
		c.buf = binary.AppendVarint(c.buf, int64(*v))
		return
	}
	x, n := binary.Varint(c.buf)
	if n <= 0 || int64(T(x)) != x {
		c.fail(fmt.Errorf("%w: bad number", ErrCorrupt))
		return
	}
	*v, c.buf = T(x), c.buf[n:]
}

// length codes a count of items that each take at least one byte.
func (c *codec) length(n int) int {
	number(c, &n)
	if c.reading && (n < 0 || n > len(c.buf)) {
		c.fail(fmt.Errorf("%w: length %d with %d bytes left", ErrCorrupt, n, len(c.buf)))
		return 0
	}
	return n
}

func text[T string | []byte](c *codec, v *T) {
	n := c.length(len(*v))
	if !c.reading {
		c.buf = append(c.buf, *v...)
		return
	}
	*v, c.buf = T(string(c.buf[:n])), c.buf[n:]
}

func (c *codec) id(v *[16]byte) {
	switch {
	case !c.reading:
		c.buf = append(c.buf, v[:]...)
	case len(c.buf) < len(v):
		c.fail(fmt.Errorf("%w: cut-off ID", ErrCorrupt))
	default:
		c.buf = c.buf[copy(v[:], c.buf):]
	}
}

func (c *codec) flag(v *bool) {
	var n int8
	if *v {
		n = 1
	}
	number(c, &n)
	if c.reading {
		*v = n != 0
	}
}

func list[T any](c *codec, v *[]T, item func(*codec, *T)) {
	n := c.length(len(*v))
	for i := 0; i < n && c.err == nil; i++ {
		if c.reading {
			*v = append(*v, *new(T))
		}
		item(c, &(*v)[i])
	}
	if c.reading {
		*v = slices.Clip(*v)
	}
}

func (c *codec) settings(v *map[string]string) {
	pairs := make([][2]string, 0, len(*v))
	for _, key := range slices.Sorted(maps.Keys(*v)) {
		pairs = append(pairs, [2]string{key, (*v)[key]})
	}
	list(c, &pairs, func(c *codec, p *[2]string) {
		text(c, &p[0])
		text(c, &p[1])
	})
	if c.reading && len(pairs) > 0 {
		*v = make(map[string]string, len(pairs))
		for _, p := range pairs {
			(*v)[p[0]] = p[1]
		}
	}
}
