package offline

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const readBufferBytes = 128 << 10

// SegmentFiles returns the paths of the .log files in a partition's directory, in order of offset.
func SegmentFiles(dir string) ([]string, error) {
	listing, err := vfs.OS().ReadDir(dir)
	var paths []string
	for _, base := range segment.OffsetsOf(listing, segment.LogSuffix) {
		paths = append(paths, segment.Path(dir, base, segment.LogSuffix))
	}
	return paths, err
}

// BadBatch is the place in a file from which it cannot be read on.
type BadBatch struct {
	File     string
	Position int64
	Reason   error
}

func (e *BadBatch) Error() string {
	return fmt.Sprintf("%s, at byte %d: %v", e.File, e.Position, e.Reason)
}

// ReadSegment yields the batches of a .log file, each valid only during the call. It checks their lengths and format but not
// their CRCs, so that a dump can show a damaged batch.
func ReadSegment(path string, yield func(position int64, b batch.Batch) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}

	r := batchReader{path: path, size: info.Size()}
	r.in = bufio.NewReaderSize(file, int(min(r.size, readBufferBytes))+batch.HeaderSize)
	for position := int64(0); position < r.size; {
		b, err := r.next(position)
		if err != nil {
			return err
		}
		if err := yield(position, b); err != nil {
			return err
		}
		position += int64(len(b))
	}
	return nil
}

type batchReader struct {
	path   string
	size   int64
	in     *bufio.Reader
	buffer []byte
}

// next reads the batch at position, which is where the last one ended.
func (r *batchReader) next(position int64) (batch.Batch, error) {
	// The header is checked first, so that a damaged length cannot cause a huge allocation.
	header, err := r.in.Peek(batch.HeaderSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if _, _, err := batch.Next(header); err != nil && !errors.Is(err, batch.ErrShort) {
		return nil, &BadBatch{r.path, position, err}
	}
	if len(header) < batch.HeaderSize || int64(batch.Batch(header).Size()) > r.size-position {
		return nil, &BadBatch{r.path, position, batch.ErrShort}
	}

	size := batch.Batch(header).Size()
	r.buffer = slices.Grow(r.buffer[:0], size)[:size]
	if _, err := io.ReadFull(r.in, r.buffer); err != nil {
		return nil, err
	}
	b, _, err := batch.Next(r.buffer)
	if err != nil {
		return nil, &BadBatch{r.path, position, err}
	}
	return b, nil
}
