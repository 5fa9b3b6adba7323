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

	// largeSize is the expansion above which clients' batches take turns, so that
	// many small requests cannot each claim MaxDecompressedSize at once.
	largeSize = 4 << 20
)

// A client's batch holds one of these while it is decompressed, so that the buffers
// in use do not grow with the number of connections.
var (
	smallTurns = make(chan struct{}, 4*runtime.GOMAXPROCS(0))
	largeTurn  = make(chan struct{}, 1)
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

// plainRecords is a batch's encoded records, decompressed if need be.
type plainRecords struct {
	bytes    []byte
	buffer   *bufpool.Buffer
	turn     chan struct{}
	expanded int // Roughly the bytes decompressed; set after an error too.
}

func (p *plainRecords) close() {
	p.buffer.Release()
	if p.turn != nil {
		<-p.turn
	}
	p.buffer, p.turn = nil, nil
}

// takeTurn waits with nothing in hand.
func (p *plainRecords) takeTurn(size int) {
	turn := smallTurns
	if size > largeSize {
		turn = largeTurn
	}
	if p.turn != turn {
		p.close()
		turn <- struct{}{}
		p.turn = turn
	}
}

// open returns b's records. A caller that sets takeTurns must not block before
// it closes them.
func (b Batch) open(takeTurns bool) (plainRecords, error) {
	if len(b) < HeaderSize || b.Size() < HeaderSize || b.Size() > len(b) {
		return plainRecords{}, ErrShort
	}
	src := b[HeaderSize:b.Size()]
	if b.Codec() == None || len(src) == 0 {
		return plainRecords{bytes: src}, nil
	}
	// Most formats do not state their size. Starting over with four times the room
	// costs a third more at worst, and lets every decoder write straight to its place.
	var p plainRecords
	for size := min(max(256<<10, 8*len(src)), largeSize); ; size = min(4*size, MaxDecompressedSize) {
		if takeTurns {
			p.takeTurn(size)
		}
		size = bufpool.Capacity(size)
		p.buffer.Release()
		p.buffer = bufpool.Get(size)
		var err error
		if p.bytes, err = b.Codec().decompress(p.buffer.B, src); err == nil {
			p.expanded = max(p.expanded, len(p.bytes))
			return p, nil
		}
		p.expanded = size
		if !errors.Is(err, errNoRoom) {
			p.close()
			return p, protocol.Errorf(kerr.InvalidRecord, "record batch cannot be decompressed as %v: %w", b.Codec(), err)
		}
		if size >= MaxDecompressedSize {
			p.close()
			return p, protocol.Errorf(kerr.MessageTooLarge, "record batch expands to more than %d bytes", MaxDecompressedSize)
		}
	}
}
