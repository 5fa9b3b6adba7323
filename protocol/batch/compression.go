package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
)

// These pools keep compressors and decompressors, which are costly to make. Writers are pooled by their level. A pooled one
// must own no channel and no goroutine, because it may be made inside a testing/synctest bubble and reused outside it.
var (
	gzipReaders sync.Pool

	gzipWriters [gzip.BestCompression + 1]sync.Pool
	lz4Writers  [10]sync.Pool
	zstdWriters [zstd.SpeedBestCompression + 1]sync.Pool
)

// zstdDecoder does own a channel, so it is made before any test runs. It serves
// as many callers at once as there are processors, and allocates on first use.
var zstdDecoder = must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(0),
	zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(MaxDecompressedSize)))

// must and check are for calls that fail only on a programming error: fixed
// options, and writes to memory.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

// compressStream appends the compressed form of src to dst, with a writer from the pool or else from create.
func compressStream(dst, src []byte, pool *sync.Pool, create func() streamWriter) []byte {
	w, ok := pool.Get().(streamWriter)
	if !ok {
		w = create()
	}
	out := bytes.NewBuffer(dst)
	w.Reset(out)
	must(w.Write(src))
	check(w.Close())
	dst = out.Bytes()

	// The writer still points to out, and must not keep dst alive from the pool.
	*out = bytes.Buffer{}
	pool.Put(w)
	return dst
}

// readStream reads r to its end, into dst. It fails with errNoRoom if there is more.
func readStream(dst []byte, r io.Reader) ([]byte, error) {
	for n := 0; n < len(dst); {
		read, err := r.Read(dst[n:])
		n += read
		if err == io.EOF {
			return dst[:n], nil
		}
		if err != nil {
			return nil, err
		}
	}

	// The buffer is full. Reading one more byte tells whether the stream ends here.
	_, err := io.ReadFull(r, make([]byte, 1))
	switch {
	case err == nil:
		return nil, errNoRoom
	case errors.Is(err, io.EOF):
		return dst, nil
	default:
		return nil, err
	}
}

func compressGzip(dst, src []byte, level int) []byte {
	if level < gzip.BestSpeed || level > gzip.BestCompression {
		level = 6
	}
	return compressStream(dst, src, &gzipWriters[level], func() streamWriter {
		return must(gzip.NewWriterLevel(nil, level))
	})
}

type gzipReader struct {
	src    bytes.Reader
	stream gzip.Reader
}

func decompressGzip(dst, src []byte) ([]byte, error) {
	r, ok := gzipReaders.Get().(*gzipReader)
	if !ok {
		r = new(gzipReader)
	}
	defer gzipReaders.Put(r)
	defer r.src.Reset(nil)
	r.src.Reset(src)
	if err := r.stream.Reset(&r.src); err != nil {
		return nil, err
	}
	return readStream(dst, &r.stream)
}

// Java frames snappy blocks in the xerial format; other clients send one raw block.
const (
	xerialMagic     = "\x82SNAPPY\x00"
	xerialHeader    = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialBlockSize = 32 << 10
)

// compressSnappy writes the xerial format, in which each block follows its four-byte length.
func compressSnappy(dst, src []byte) []byte {
	dst = append(dst, xerialHeader...)
	for block := range slices.Chunk(src, xerialBlockSize) {
		dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(block)))
		size := len(s2.EncodeSnappy(dst[len(dst)+4:cap(dst)], block))
		dst = binary.BigEndian.AppendUint32(dst, uint32(size))
		dst = dst[:len(dst)+size]
	}
	return dst
}

// decompressSnappy reads either the xerial format or one raw block.
func decompressSnappy(dst, src []byte) ([]byte, error) {
	if len(src) < len(xerialHeader) || string(src[:len(xerialMagic)]) != xerialMagic {
		return decompressSnappyBlock(dst, src)
	}

	n := 0
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		block, err := decompressSnappyBlock(dst[n:], src[4:end])
		if err != nil {
			return nil, err
		}
		n, src = n+len(block), src[end:]
	}
	return dst[:n], nil
}

func decompressSnappyBlock(dst, src []byte) ([]byte, error) {
	size, err := snappy.DecodedLen(src)
	if err != nil {
		return nil, err
	}
	if size > len(dst) {
		return nil, errNoRoom
	}
	// Decode would also take S2's extensions, which no consumer can read.
	return snappy.DecodeStrict(dst, src)
}

func compressZstd(dst, src []byte, level int) []byte {
	speed := zstd.SpeedDefault
	if level != 0 {
		speed = zstd.EncoderLevelFromZstd(level)
	}
	// This uses the stream interface because EncodeAll would give the pooled encoder a channel.
	return compressStream(dst, src, &zstdWriters[speed], func() streamWriter {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(256<<10), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false)))
	})
}

func decompressZstd(dst, src []byte) ([]byte, error) {
	out, err := zstdDecoder.DecodeAll(src, dst[:0:len(dst)])

	// The library can report a block that overflows dst as corrupt. Any error near the end of dst therefore counts as a lack
	// of room. A block that really is corrupt fails again in the larger buffer.
	const maxBlockSize = 128 << 10
	mayHaveOverflowed := err != nil && len(dst)-len(out) <= maxBlockSize
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || mayHaveOverflowed {
		return nil, errNoRoom
	}
	return out, err
}
