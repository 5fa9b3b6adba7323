package remotelog

import (
	"encoding/binary"

	"github.com/klamm-mq/klamm/internal/codec"
)

const (
	// MaxObjectBytes bounds the batches of an object, and maxBlockBytes those of a block, unless a single batch is larger.
	MaxObjectBytes = 64 << 20
	maxBlockBytes  = 4 << 20
)

// blockRow describes a run of whole batches, which is downloaded and cached as one. Its fields have a fixed width when stored, so
// that an object's size is known before its batches have been read.
type blockRow struct {
	End, Position, Bytes, MaxTimestamp int64
	Checksum                           uint32
}

// footer ends an object.
type footer struct {
	blocks []blockRow
	aborts []Abort
}

func (f *footer) fields(c *codec.Codec) {
	codec.List(c, &f.blocks, func(c *codec.Codec, row *blockRow) {
		stored, _ := binary.Append(nil, binary.BigEndian, row) // Only a type without a fixed size can fail.
		c.Nested(&stored)
		if c.Reading() {
			_, err := binary.Decode(stored, binary.BigEndian, row)
			c.Require(err == nil && row.Position >= 0 && row.Bytes > 0, "a block is empty")
		}
	})
	codec.List(c, &f.aborts, abortFields)
}
