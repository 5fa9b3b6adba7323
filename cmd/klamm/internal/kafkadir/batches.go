package kafkadir

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	// runBytes is how much one read asks for. It fits the processor's cache, so the CRCs are checked without a second trip to memory.
	runBytes = 256 << 10
	// maxBatchBytes keeps a damaged length from causing a huge allocation. By default Kafka takes no request of even half as much.
	maxBatchBytes = 256 << 20
	// magicEnd is the length of the part of a header that every format has in common.
	magicEnd = 17
)

var errOldFormat = errors.New("it has records in a format from before Kafka 0.11, which Klamm does not store; " +
	"delete those records, or copy the topic with MirrorMaker 2, which rewrites them")

// Reader reads files of record batches. The zero value is ready. It is not safe for concurrent use.
type Reader struct{ buffer []byte }

// Read passes all of a file to f, in runs of whole batches whose CRCs it has checked. A run is valid during the call only.
func (r *Reader) Read(path string, f func(batches []byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.readFrom(file, f)
}

func (r *Reader) readFrom(source io.Reader, f func(batches []byte) error) error {
	if r.buffer == nil {
		r.buffer = make([]byte, runBytes)
	}

	var position int64 // It is where the buffer begins in the file.
	for held := 0; ; {
		n, readErr := io.ReadFull(source, r.buffer[held:])
		atEnd := errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF)
		if readErr != nil && !atEnd {
			return readErr
		}
		held += n

		whole, err := checkBatches(r.buffer[:held])
		if err == nil && atEnd && whole < held {
			err = damaged(batch.ErrShort)
		}
		if err != nil {
			return fmt.Errorf("at byte %d: %w", position+int64(whole), err)
		}
		if whole > 0 {
			if err := f(r.buffer[:whole]); err != nil {
				return err
			}
		}
		if atEnd {
			return nil
		}

		position, held = position+int64(whole), copy(r.buffer, r.buffer[whole:held])
		if whole == 0 { // One batch is larger than the buffer, which grows only as far as the file proves to go.
			r.buffer = append(r.buffer, make([]byte, len(r.buffer))...)
		}
	}
}

// checkBatches returns the length of the sound batches with which data begins, and what is wrong with the next, unless it is
// merely cut off.
func checkBatches(data []byte) (whole int, err error) {
	for rest := data; len(rest) >= magicEnd; whole = len(data) - len(rest) {
		if isOldFormat(rest) {
			return whole, errOldFormat
		}
		if size := batch.Batch(rest).Size(); size > maxBatchBytes {
			return whole, damaged(fmt.Errorf("a batch claims %d bytes", size))
		}

		var b batch.Batch
		b, rest, err = batch.Next(rest)
		if errors.Is(err, batch.ErrShort) {
			return whole, nil
		}
		if err == nil {
			err = b.CheckCRC()
		}
		if err != nil {
			return whole, damaged(err)
		}
	}
	return whole, nil
}

// isOldFormat takes a stretch of zeros for damage, although it too has the magic 0.
func isOldFormat(header batch.Batch) bool {
	return (header.Magic() == 0 || header.Magic() == 1) && header.Size() > batch.LogOverhead
}

func damaged(cause error) error {
	return fmt.Errorf("the file is damaged (%w); restore it, or have Kafka fetch this replica again from another", cause)
}

// CheckFormat fails if the segment begins in an old format. It reads only a header, so a plan can afford it for every segment.
func (s Segment) CheckFormat() error {
	if s.Size < magicEnd {
		return nil
	}
	file, err := os.Open(s.Path)
	if err != nil {
		return err
	}
	defer file.Close()

	var header [magicEnd]byte
	if _, err := io.ReadFull(file, header[:]); err != nil {
		return fmt.Errorf("%s: %w", s.Path, err)
	}
	if isOldFormat(header[:]) {
		return fmt.Errorf("%s: %w", s.Path, errOldFormat)
	}
	return nil
}

// eachBatch passes a file's batches to f, and names the file in any error.
func (r *Reader) eachBatch(path string, f func(batch.Batch) error) error {
	err := r.Read(path, func(batches []byte) error {
		for len(batches) > 0 {
			size := batch.Batch(batches).Size()
			if err := f(batches[:size]); err != nil {
				return err
			}
			batches = batches[size:]
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
