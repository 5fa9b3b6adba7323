package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pierrec/lz4/v4"
)

// lz4Frames returns plain as the library writes it, with each combination of a frame's options.
func lz4Frames(plain []byte, blockSize lz4.BlockSize) (frames [][]byte) {
	for options := range 8 {
		var frame bytes.Buffer
		w := lz4.NewWriter(&frame)
		check(w.Apply(lz4.BlockSizeOption(blockSize), lz4.ChecksumOption(options&1 != 0), lz4.BlockChecksumOption(options&2 != 0),
			lz4.SizeOption(uint64(options>>2*len(plain)))))
		must(w.Write(plain))
		check(w.Close())
		frames = append(frames, frame.Bytes())
	}
	return frames
}

func noise(size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

// checkAgainstLZ4Library fails if a frame is accepted that the library's own reader refuses, or reads differently.
func checkAgainstLZ4Library(t *testing.T, room, frame []byte) {
	t.Helper()
	got, err := decompressLZ4(room, frame)
	if err != nil {
		return
	}
	if want, err := io.ReadAll(lz4.NewReader(bytes.NewReader(frame))); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%x gave %d bytes, and the library %d and %v", frame, len(got), len(want), err)
	}
}

func TestLZ4ReadsEveryKindOfFrame(t *testing.T) {
	// Noise is stored as it is, and zeros expand the most. The short ones end at each place in a stripe of the checksum.
	contents := [][]byte{noise(150_000), make([]byte, 300_000), slices.Concat(noise(70_000), make([]byte, 70_000))}
	for size := 1; size < 50; size++ {
		contents = append(contents, noise(size))
	}
	for _, plain := range contents {
		for _, blockSize := range []lz4.BlockSize{lz4.Block64Kb, lz4.Block256Kb, lz4.Block1Mb, lz4.Block4Mb} {
			for options, frame := range lz4Frames(plain, blockSize) {
				room := make([]byte, len(plain))
				if got, err := decompressLZ4(room, frame); err != nil || !bytes.Equal(got, plain) {
					t.Fatalf("%d bytes in blocks of %d, with the options %03b: %v", len(plain), blockSize, options, err)
				}
				if _, err := decompressLZ4(room[1:], frame); !errors.Is(err, errNoRoom) {
					t.Fatalf("%d bytes in blocks of %d, with the options %03b and too little room: %v", len(plain), blockSize, options, err)
				}
			}
		}
	}
}

func TestLZ4RefusesDamagedFrames(t *testing.T) {
	room := make([]byte, 64<<10)
	for _, frame := range lz4Frames(bytes.Repeat(noise(20), 5), lz4.Block64Kb) {
		for i := range frame {
			if _, err := decompressLZ4(room, frame[:i]); err == nil || errors.Is(err, errNoRoom) {
				t.Fatalf("the first %d bytes of %x gave %v", i, frame, err)
			}
			for bit := range 8 {
				damaged := slices.Clone(frame)
				damaged[i] ^= 1 << bit
				checkAgainstLZ4Library(t, room, damaged)
			}
		}
	}
}

// Each descriptor here has a good checksum, which a random change seldom leaves.
func TestLZ4AcceptsOnlyKnownDescriptors(t *testing.T) {
	block := lz4Frames(make([]byte, 100_000), lz4.Block256Kb)[0][len(lz4Magic)+3:]
	room := make([]byte, 100_000)
	var accepted []int
	for descriptor := range 1 << 16 {
		fields := []byte{byte(descriptor >> 8), byte(descriptor)}
		if _, err := decompressLZ4(room, slices.Concat([]byte(lz4Magic), fields, []byte{byte(xxh32(fields) >> 8)}, block)); err == nil {
			accepted = append(accepted, descriptor)
		}
	}
	// The block is too large for 0x6040.
	if !slices.Equal(accepted, []int{0x6050, 0x6060, 0x6070}) {
		t.Errorf("it accepts %x", accepted)
	}
}

// The verdicts are those of liblz4's LZ4_decompress_safe with room for 64 KiB, as Java calls it.
func TestLZ4RefusesAMatchAtABlocksEnd(t *testing.T) {
	// This is one literal, and then a match that ends the given number of bytes before 64 KiB.
	fill := func(before int) string {
		extra := 64<<10 - before - 1 - lz4MinMatch - 15
		return "\x1fa\x01\x00" + strings.Repeat("\xff", extra/255) + string([]byte{byte(extra % 255)})
	}
	for name, c := range map[string]struct {
		block    string
		readable bool
	}{
		"only literals":                 {"\x10a", true},
		"nothing after the match":       {"\x10a\x01\x00", false},
		"no literal after it":           {"\x10a\x01\x00\x00", false},
		"four literals after it":        {"\x10a\x01\x00\x40bcde", false},
		"five literals after it":        {"\x10a\x01\x00\x50bcdef", true},
		"12 bytes before the room ends": {fill(12) + "\x00\x01\x00\x80bcdefghi", true},
		"11 bytes before the room ends": {fill(11) + "\x00\x01\x00\x70bcdefgh", false},
	} {
		frame := []byte(lz4Magic + "\x60\x40\x82")
		frame = binary.LittleEndian.AppendUint32(frame, uint32(len(c.block)))
		frame = append(frame, c.block+"\x00\x00\x00\x00"...)
		if _, err := decompressLZ4(make([]byte, 64<<10), frame); (err == nil) != c.readable {
			t.Errorf("%s: got %v, though readable is %t", name, err, c.readable)
		}
	}
}

func FuzzLZ4Frame(f *testing.F) {
	for _, frame := range lz4Frames(bytes.Repeat(noise(20), 5), lz4.Block64Kb) {
		f.Add(frame)
	}
	room := make([]byte, 128<<10)
	f.Fuzz(func(t *testing.T, frame []byte) { checkAgainstLZ4Library(t, room, frame) })
}
