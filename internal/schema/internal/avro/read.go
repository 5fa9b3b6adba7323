package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

var errCutOff = errors.New("the data ends too early")

// reader walks binary data. Checking allocates nothing unless it fails.
type reader struct {
	data   []byte
	at     int
	budget limit.Budget
}

// Check reports whether payload is exactly one value of the schema.
func (s *Schema) Check(payload []byte, budget *limit.Budget) error {
	r := reader{data: payload, budget: *budget}
	err := r.skip(s.root, 0)
	*budget = r.budget
	if err != nil {
		return err
	}
	return r.end()
}

func (r *reader) end() error {
	if r.at < len(r.data) {
		return fmt.Errorf("%d bytes follow the end of the value", len(r.data)-r.at)
	}
	return nil
}

func (r *reader) long() (int64, error) {
	if r.at < len(r.data) && r.data[r.at] < 0x80 {
		b := int64(r.data[r.at])
		r.at++
		return b>>1 ^ -(b & 1), nil
	}
	value, n := binary.Varint(r.data[r.at:])
	if n == 0 {
		return 0, errCutOff
	} else if n < 0 {
		return 0, errors.New("a number has more than 64 bits")
	}
	r.at += n
	return value, nil
}

func (r *reader) integer(k kind) (int64, error) {
	start := r.at
	value, err := r.long()
	if k == kindInt && (value != int64(int32(value)) || r.at-start > binary.MaxVarintLen32) {
		return 0, errors.New("an int has more than 32 bits")
	}
	return value, err
}

func (r *reader) take(n int64) ([]byte, error) {
	if n < 0 {
		return nil, fmt.Errorf("a length is %d", n)
	}
	if n > int64(len(r.data)-r.at) {
		return nil, errCutOff
	}
	r.at += int(n)
	return r.data[r.at-int(n) : r.at], nil
}

// bytes reads a string or a value of type bytes.
func (r *reader) bytes(k kind) ([]byte, error) {
	n, err := r.long()
	if err != nil {
		return nil, err
	}
	b, err := r.take(n)
	if k == kindString && !utf8.Valid(b) {
		return nil, errors.New("a string is not UTF-8")
	}
	return b, err
}

func (r *reader) boolean() (bool, error) {
	b, err := r.take(1)
	if err != nil {
		return false, err
	}
	if b[0] > 1 {
		return false, fmt.Errorf("a boolean is %d", b[0])
	}
	return b[0] == 1, nil
}

// choice reads the number of a union's branch or of an enum's symbol.
func (r *reader) choice(count int, what string) (int, error) {
	i, err := r.integer(kindInt)
	if err == nil && (i < 0 || i >= int64(count)) {
		err = fmt.Errorf("there is no %s number %d", what, i)
	}
	return int(i), err
}

// block reads the head of an array's or map's next block. If it states the block's size, end is where that ends, and otherwise -1.
func (r *reader) block() (count int64, end int, err error) {
	count, err = r.long()
	if count > math.MaxInt32 || count < -math.MaxInt32 {
		return 0, 0, fmt.Errorf("a block has %d items", count)
	}
	if count >= 0 {
		return count, -1, err
	}
	size, err := r.long()
	if err == nil && (size < 0 || size > int64(len(r.data)-r.at)) {
		err = fmt.Errorf("a block's size is %d", size)
	}
	return -count, r.at + int(size), err
}

func (r *reader) endBlock(end int) error {
	if end >= 0 && end != r.at {
		return errors.New("a block does not have the size that it states")
	}
	return nil
}

func (r *reader) skip(n *node, depth int) (err error) {
	switch n.kind {
	case kindNull:
	case kindBoolean:
		_, err = r.boolean()
	case kindInt, kindLong:
		_, err = r.integer(n.kind)
	case kindFloat:
		_, err = r.take(4)
	case kindDouble:
		_, err = r.take(8)
	case kindBytes, kindString:
		_, err = r.bytes(n.kind)
	case kindFixed:
		_, err = r.take(int64(n.size))
	case kindEnum:
		_, err = r.choice(len(n.symbols), "symbol")
	case kindUnion:
		branch, err := r.choice(len(n.branches), "branch")
		if err != nil {
			return err
		}
		return r.skip(n.branches[branch], depth)
	case kindRecord:
		return r.skipRecord(n, depth+1)
	case kindArray, kindMap:
		return r.skipBlocks(n, depth+1)
	}
	return err
}

func (r *reader) skipRecord(n *node, depth int) error {
	if depth > limit.Depth {
		return limit.TooDeep()
	}
	// Every other type takes a byte at least, so only records can make the work grow faster than the data.
	if !r.budget.Spend(1) {
		return limit.TooMuchWork()
	}
	for _, f := range n.stored {
		if err := r.skip(f.typ, depth); err != nil {
			return limit.InField(f.name, err)
		}
	}
	return nil
}

func (r *reader) skipBlocks(n *node, depth int) error {
	if depth > limit.Depth {
		return limit.TooDeep()
	}
	for {
		count, end, err := r.block()
		if count == 0 || err != nil {
			return err
		}
		if n.kind == kindArray && n.element.empty {
			count = 0
		}
		for range count {
			if n.kind == kindMap {
				if _, err := r.bytes(kindString); err != nil {
					return err
				}
			}
			if err := r.skip(n.element, depth); err != nil {
				return err
			}
		}
		if err := r.endBlock(end); err != nil {
			return err
		}
	}
}
