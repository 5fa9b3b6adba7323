package batch

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/pierrec/lz4/v4"
)

// These are the parts of a frame, by https://github.com/lz4/lz4/blob/dev/doc/lz4_Frame_format.md.
const (
	lz4Magic = "\x04\x22\x4d\x18"

	// The descriptor's first byte has these options. Its other bits must say version 1, independent blocks and no dictionary.
	lz4BlockChecksums  = 0x10
	lz4ContentSize     = 0x08
	lz4ContentChecksum = 0x04
	lz4RequiredFlags   = 0x60

	// lz4StoredBlock is set in the size of a block that is not compressed.
	lz4StoredBlock = 1 << 31
	// lz4MaxExpansion is the most bytes that one byte of a block stands for.
	lz4MaxExpansion = 255

	// By lz4_Block_format.md, a block with a match ends in at least lz4LastLiterals literals. No match begins in the last
	// lz4LastMatchMargin bytes of the decoder's room, which in Java is the frame's size of blocks.
	lz4LastLiterals    = 5
	lz4LastMatchMargin = 12
	lz4MinMatch        = 4
)

func compressLZ4(dst, src []byte, level int) []byte {
	// Kafka's levels run from 1 to 17, and its default, 9, means the fast compressor.
	depth, option := 0, lz4.Fast
	if level > 0 && level != 9 {
		depth = min((level+1)/2, 9)
		option = lz4.Level1 << (depth - 1)
	}

	return compressStream(dst, src, &lz4Writers[depth], func() streamWriter {
		w := lz4.NewWriter(nil)
		check(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(option)))
		return w
	})
}

// lz4Frame is a frame whose descriptor has been checked.
type lz4Frame struct {
	flags        byte
	maxBlockSize int
	contentSize  uint64 // It is only set with the flag lz4ContentSize.
	rest         []byte // It is what has not been read yet.
}

// decompressLZ4 accepts only what Java consumers can read, which is one complete frame of independent blocks. A stored batch that
// Java cannot read would stop its consumers for good.
//
// The library only decodes the blocks. Its reader of frames accepts more than Java does, and takes two buffers of the largest
// block that a frame allows, which for franz-go's is 4 MiB however small the batch.
func decompressLZ4(dst, src []byte) ([]byte, error) {
	frame, err := openLZ4Frame(src)
	if err != nil {
		return nil, err
	}

	for n := 0; ; {
		header, err := frame.take(4)
		if err != nil {
			return nil, err
		}
		size := binary.LittleEndian.Uint32(header)
		if size == 0 {
			return dst[:n], frame.checkEnd(dst[:n])
		}
		written, err := frame.readBlock(dst[n:], int(size&^lz4StoredBlock), size&lz4StoredBlock != 0)
		if err != nil {
			return nil, err
		}
		n += written
	}
}

func openLZ4Frame(src []byte) (lz4Frame, error) {
	const options = lz4BlockChecksums | lz4ContentSize | lz4ContentChecksum
	if len(src) <= len(lz4Magic) || string(src[:len(lz4Magic)]) != lz4Magic || src[len(lz4Magic)]&^options != lz4RequiredFlags {
		return lz4Frame{}, errors.New("not a frame of independent blocks")
	}

	f := lz4Frame{flags: src[len(lz4Magic)], rest: src[len(lz4Magic):]}
	length := 2
	if f.flags&lz4ContentSize != 0 {
		length += 8
	}
	descriptor, err := f.take(length + 1)
	if err != nil {
		return lz4Frame{}, err
	}
	if descriptor[length] != byte(xxh32(descriptor[:length])>>8) {
		return lz4Frame{}, errors.New("the frame's descriptor does not match its checksum")
	}

	// The codes 4 to 7 in the upper half of the second byte stand for 64 KiB, 256 KiB, 1 MiB and 4 MiB.
	if descriptor[1]&^0x30 != 0x40 {
		return lz4Frame{}, errors.New("the frame's size of blocks is unknown")
	}
	f.maxBlockSize = 1 << (8 + 2*(descriptor[1]>>4))
	if f.flags&lz4ContentSize != 0 {
		f.contentSize = binary.LittleEndian.Uint64(descriptor[2:])
	}
	return f, nil
}

// readBlock writes the content of the next block, which has size bytes, to the start of room, and returns its length.
func (f *lz4Frame) readBlock(room []byte, size int, stored bool) (int, error) {
	// Java takes an empty stored block for the frame's end, and other readers do not.
	if size == 0 || size > f.maxBlockSize {
		return 0, errors.New("a block is empty, or larger than its frame allows")
	}
	block, err := f.take(size)
	if err == nil && f.flags&lz4BlockChecksums != 0 {
		err = f.checkSum(block)
	}
	if err != nil {
		return 0, err
	}

	if stored {
		if size > len(room) {
			return 0, errNoRoom
		}
		return copy(room, block), nil
	}
	// The library has one error for a damaged block and for too little room. Only a try with enough room tells them apart.
	enough := min(f.maxBlockSize, size*lz4MaxExpansion)
	written, err := lz4.UncompressBlock(block, room[:min(len(room), enough)])
	if err != nil && len(room) < enough {
		return 0, errNoRoom
	}
	if err == nil && !lz4EndsProperly(block, f.maxBlockSize-written) {
		return 0, errors.New("a block has a match too close to its end")
	}
	return written, err
}

// lz4EndsProperly reports whether a block keeps the rules for its last sequences, which Java's decoder enforces and the library
// does not. Its content leaves spare bytes of the frame's size of blocks unused.
func lz4EndsProperly(block []byte, spare int) bool {
	lastMatch := 0
	for i := 0; i < len(block); {
		token := block[i]
		literals, match := int(token>>4), int(token&0x0f)
		literals, i = lz4Length(block, i+1, literals)
		i += literals
		if i == len(block) {
			return lastMatch == 0 || literals >= lz4LastLiterals && lastMatch+literals+spare >= lz4LastMatchMargin
		}
		match, i = lz4Length(block, i+2, match)
		lastMatch = match + lz4MinMatch
	}
	return false
}

// lz4Length completes a length from a token with the bytes from block[i] on, and returns the index after them.
func lz4Length(block []byte, i, length int) (total, next int) {
	for more := length == 0x0f; more && i < len(block); i++ {
		length += int(block[i])
		more = block[i] == 0xff
	}
	return length, i
}

// checkEnd checks what follows the last block.
func (f *lz4Frame) checkEnd(content []byte) error {
	if f.flags&lz4ContentSize != 0 && f.contentSize != uint64(len(content)) {
		return errors.New("the frame's content is not of the size that it states")
	}
	if f.flags&lz4ContentChecksum != 0 {
		if err := f.checkSum(content); err != nil {
			return err
		}
	}
	if len(f.rest) > 0 {
		return errors.New("the frame does not end where the batch does")
	}
	return nil
}

// checkSum reads the next checksum, which must be that of data.
func (f *lz4Frame) checkSum(data []byte) error {
	sum, err := f.take(4)
	if err == nil && binary.LittleEndian.Uint32(sum) != xxh32(data) {
		return errors.New("the frame does not match its checksum")
	}
	return err
}

func (f *lz4Frame) take(n int) ([]byte, error) {
	if n > len(f.rest) {
		return nil, io.ErrUnexpectedEOF
	}
	taken := f.rest[:n]
	f.rest = f.rest[n:]
	return taken, nil
}
