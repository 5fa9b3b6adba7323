package codec

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"
)

var errCorrupt = errors.New("corrupt")

type sample struct {
	small    int8
	from, to int64
	name     string
	nested   []byte
	id       [16]byte
	set      bool
	list     []int32
	settings map[string]string
}

func (s *sample) fields(c *Codec) {
	Number(c, &s.small)
	c.Int64s(&s.from, &s.to)
	c.Require(s.from <= s.to, "bad range")
	Text(c, &s.name)
	c.Nested(&s.nested)
	c.ID(&s.id)
	c.Flag(&s.set)
	List(c, &s.list, Number)
	c.StringMap(&s.settings)
}

func golden() (sample, []byte) {
	value := sample{-1, 1, 300, "ab", []byte{7}, [16]byte{9}, true, []int32{2, -2}, map[string]string{"b": "", "a": "x"}}
	return value, slices.Concat(
		[]byte{1, 2, 0xd8, 4, 4, 'a', 'b', 2, 7}, value.id[:], []byte{2, 4, 4, 3, 4, 2, 'a', 2, 'x', 2, 'b', 0},
	)
}

func TestStoredBytesStayTheSame(t *testing.T) {
	want, stored := golden()
	if got := Encode(want.fields); !bytes.Equal(got, stored) {
		t.Fatalf("wrote %v, want %v", got, stored)
	}
	var got sample
	if err := Decode(stored, errCorrupt, got.fields); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("read %+v and %v, want %+v", got, err, want)
	}
}

func TestMalformedInputIsCorrupt(t *testing.T) {
	_, stored := golden()
	inputs := [][]byte{
		append(slices.Clone(stored), 0),                  // A byte is left over.
		slices.Concat([]byte{0xd8, 4}, stored[1:]),       // 300 does not fit an int8.
		slices.Concat([]byte{1, 4, 2}, stored[4:]),       // The range runs backwards.
		slices.Concat(stored[:4], []byte{1}, stored[5:]), // A length is negative.
	}
	for n := range stored {
		inputs = append(inputs, stored[:n])
	}
	for _, input := range inputs {
		if err := Decode(input, errCorrupt, new(sample).fields); !errors.Is(err, errCorrupt) {
			t.Errorf("reading %v gave %v", input, err)
		}
	}
}

func TestTheFirstFailureIsKept(t *testing.T) {
	errUnknown := errors.New("unknown")
	err := Decode([]byte{2}, errCorrupt, func(c *Codec) {
		c.Fail(errUnknown)
		c.Int64s(new(int64))
	})
	if !errors.Is(err, errUnknown) {
		t.Fatalf("error = %v", err)
	}
}
