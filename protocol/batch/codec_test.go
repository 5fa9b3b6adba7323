package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// withPayload gives b other bytes after its header, under a good CRC.
func withPayload(b Batch, codec Codec, payload []byte) Batch {
	b = assemble(b, payload, b.Count(), None, 0)
	b.setFlags(b.flags() | byte(codec))
	b.updateCRC()
	return b
}

func TestReadsWhatAClientCompressed(t *testing.T) {
	plain := sample(None, 3, 100_000) // Larger than the first buffer that is tried.
	for codec, theirs := range map[Codec]kgo.CompressionCodec{
		Gzip: kgo.GzipCompression(), Snappy: kgo.SnappyCompression(), LZ4: kgo.Lz4Compression(), Zstd: kgo.ZstdCompression(),
	} {
		compressor, err := kgo.DefaultCompressor(theirs)
		if err != nil {
			t.Fatal(err)
		}
		payload, _ := compressor.Compress(new(bytes.Buffer), plain[HeaderSize:])
		rules := lenient()
		rules.Recompress = true
		if got, err := Validate(withPayload(plain, codec, payload), rules); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%v: %d bytes, %v", codec, len(got), err)
		}
	}
}

func TestOutputThatJustFits(t *testing.T) {
	plain := bytes.Repeat([]byte("0123456789"), 7000)
	for _, codec := range codecs()[1:] {
		for _, level := range []int{0, 1, 5} {
			packed := codec.compress(nil, plain, level)
			if got, err := codec.decompress(make([]byte, len(plain)), packed); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("%v level %d with exact room: %v", codec, level, err)
			}
			if _, err := codec.decompress(make([]byte, len(plain)-1), packed); !errors.Is(err, errNoRoom) {
				t.Errorf("%v level %d with a byte too little: %v", codec, level, err)
			}
		}
	}
}

// Java's zstd frames, like ours, do not state their size.
func TestZstdAsksForRoomWhereverItRunsOut(t *testing.T) {
	plain := sample(None, 6000, 100)[HeaderSize:]
	packed, room := Zstd.compress(nil, plain, 0), make([]byte, len(plain))
	for size := 1000; size < len(plain); size += 32_000 {
		if _, err := Zstd.decompress(room[:size], packed); !errors.Is(err, errNoRoom) {
			t.Errorf("with room for %d bytes of %d: %v", size, len(plain), err)
		}
	}
}

func TestExpansionIsLimited(t *testing.T) {
	bomb := withPayload(sample(None, 1, 1), Snappy, binary.AppendUvarint(nil, MaxDecompressedSize+1))
	if _, err := Validate(bomb, lenient()); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("got %v", err)
	}
	// This one needs the turn that the refused one took.
	if _, err := Validate(sample(Snappy, 1, largeSize), lenient()); err != nil {
		t.Error(err)
	}
}

func TestLZ4FramesThatJavaCannotRead(t *testing.T) {
	plain := sample(None, 2, 50)
	payload := plain[HeaderSize:]
	twoFrames := slices.Concat(LZ4.compress(nil, payload[:20], 0), LZ4.compress(nil, payload[20:], 0))
	if _, err := Validate(withPayload(plain, LZ4, twoFrames), lenient()); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("got %v", err)
	}
}

// A pooled coder that held a channel would end the process in the second bubble.
func TestCodersOutliveABubble(t *testing.T) {
	for range 3 {
		synctest.Test(t, func(t *testing.T) {
			for _, codec := range codecs() {
				for _, size := range []int{10, 70_000} {
					if got := recordsOf(t, sample(codec, 2, size)); len(got) != 2 {
						t.Errorf("%v: %d records", codec, len(got))
					}
				}
			}
		})
	}
}

func FuzzCodecs(f *testing.F) {
	for _, codec := range codecs()[1:] {
		f.Add(uint8(codec-1), codec.compress(nil, []byte("abcabcabcabcabcabcabc"), 0))
	}
	room := make([]byte, 64<<10)
	f.Fuzz(func(t *testing.T, n uint8, data []byte) {
		codec := Codec(n%4 + 1)
		if out, err := codec.decompress(room, data); err == nil && len(out) > len(room) {
			t.Fatalf("%v wrote %d bytes", codec, len(out))
		}
		if len(data) == 0 || len(data) > len(room) {
			return
		}
		if out, err := codec.decompress(room, codec.compress(nil, data, 0)); err != nil || !bytes.Equal(out, data) {
			t.Fatalf("%v does not give back what it compressed: %v", codec, err)
		}
	})
}
