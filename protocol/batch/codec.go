package batch

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/bufpool"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec int8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

const (
	// MaxDecompressedSize is the most that one compressed batch may expand to.
	MaxDecompressedSize = 128 << 20

	// largeSize is the expansion above which clients' batches are decompressed one at a time, so that many small requests
	// cannot each claim MaxDecompressedSize at once.
	largeSize = 4 << 20
)

// A client's batch holds a slot in one of these semaphores for as long as its decompressed records are in memory. The buffers
// in use therefore do not grow with the number of connections. The slots for a first try are apart from those for further ones, so
// that batches which expand a thousandfold do not hold up those that expand as most do.
var (
	smallSlots = make(chan struct{}, 4*runtime.GOMAXPROCS(0))
	retrySlots = make(chan struct{}, runtime.GOMAXPROCS(0))
	largeSlot  = make(chan struct{}, 1)
)

// errNoRoom means that the output does not fit the buffer given to a decoder.
var errNoRoom = errors.New("no room for the decompressed records")

// String gives the name used by the compression.type setting of a producer.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// compress appends the compressed form of src to dst. Level 0 is the default.
func (c Codec) compress(dst, src []byte, level int) []byte {
	switch c {
	case None:
		return append(dst, src...)
	case Gzip:
		return compressGzip(dst, src, level)
	case Snappy:
		return compressSnappy(dst, src)
	case LZ4:
		return compressLZ4(dst, src, level)
	case Zstd:
		return compressZstd(dst, src, level)
	}
	panic(fmt.Sprintf("batch: cannot compress with %v", c))
}

// decompress fills a prefix of dst, or fails with errNoRoom.
func (c Codec) decompress(dst, src []byte) ([]byte, error) {
	switch c {
	case Gzip:
		return decompressGzip(dst, src)
	case Snappy:
		return decompressSnappy(dst, src)
	case LZ4:
		return decompressLZ4(dst, src)
	case Zstd:
		return decompressZstd(dst, src)
	default:
		return nil, errors.New("there is no such codec")
	}
}

// plainRecords is a batch's encoded records, decompressed if need be. It must be closed.
type plainRecords struct {
	bytes    []byte
	buffer   *bufpool.Buffer // the memory behind bytes, or nil if the batch is not compressed
	slot     chan struct{}   // the semaphore in which a slot is held, or nil
	expanded int             // It is roughly the number of bytes decompressed, and is set after an error too.
}

func (p *plainRecords) close() {
	p.buffer.Release()
	if p.slot != nil {
		<-p.slot
	}
	p.buffer, p.slot = nil, nil
}

// acquire takes a slot for a buffer of this size. It gives up the buffer and the slot that it has before it waits, so that
// those who wait for the large slot do not keep small batches out.
func (p *plainRecords) acquire(size int) {
	slot := smallSlots
	if size > largeSize {
		slot = largeSlot
	} else if p.expanded > 0 {
		slot = retrySlots
	}
	if p.slot != slot {
		p.close()
		slot <- struct{}{}
		p.slot = slot
	}
}

// openRecords returns b's encoded records. With limitMemory it holds a semaphore's slot until they are closed, so that
// caller must not block in between.
func (b Batch) openRecords(limitMemory bool) (plainRecords, error) {
	if !b.isWhole() {
		return plainRecords{}, ErrShort
	}

	src := b[HeaderSize:b.Size()]
	if b.Codec() == None || len(src) == 0 {
		return plainRecords{bytes: src}, nil
	}

	// Most formats do not state their decompressed size, so this guesses, and starts over with four times the room if the guess
	// is too small. The failed tries cost a third more at worst, and every decoder can write straight into one buffer.
	var plain plainRecords
	for size := min(max(256<<10, 8*len(src)), largeSize); ; size = min(4*size, MaxDecompressedSize) {
		if limitMemory {
			plain.acquire(size)
		}
		size = bufpool.Capacity(size)
		plain.buffer.Release()
		plain.buffer = bufpool.Get(size)

		var err error
		plain.bytes, err = b.Codec().decompress(plain.buffer.B, src)
		if err == nil {
			plain.expanded = max(plain.expanded, len(plain.bytes))
			return plain, nil
		}

		plain.expanded = size
		if !errors.Is(err, errNoRoom) {
			plain.close()
			return plain, protocol.Errorf(kerr.InvalidRecord, "record batch cannot be decompressed as %v: %w", b.Codec(), err)
		}
		if size >= MaxDecompressedSize {
			plain.close()
			return plain, protocol.Errorf(kerr.MessageTooLarge, "record batch expands to more than %d bytes", MaxDecompressedSize)
		}
	}
}
