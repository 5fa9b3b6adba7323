package storage

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// Offline is a data directory that no broker is using. It may be on a read-only disk. Only Renew writes to it.
type Offline struct {
	Identity Identity
	dir      string
	lock     io.Closer
}

// OpenOffline locks a data directory against brokers. The error is vfs.ErrLocked if one has it.
func OpenOffline(dir string) (*Offline, error) {
	data, err := os.ReadFile(filepath.Join(dir, identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a Klamm data directory: it has no %s", dir, identityFile)
	}
	o := &Offline{dir: dir}
	if err == nil {
		o.Identity, err = parseIdentity(data)
	}
	if err == nil {
		o.lock, err = vfs.OS().Lock(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use data directory %s: %w", dir, err)
	}
	return o, nil
}

// Close unlocks the directory.
func (o *Offline) Close() error { return o.lock.Close() }

// Renew gives the directory a new ID, so that its cluster trusts nothing that it holds.
func (o *Offline) Renew() error {
	rand.Read(o.Identity.DirectoryID[:])
	return vfs.ReplaceFile(vfs.OS(), filepath.Join(o.dir, identityFile), o.Identity.encode())
}

// SegmentFiles returns the log files in a partition's directory, in order.
func SegmentFiles(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if _, suffix, ok := parseSegmentName(e.Name()); ok && suffix == logSuffix {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths, err
}

// BadBatch is the place in a file from which ReadSegment could not go on.
type BadBatch struct {
	File     string
	Position int64
	Reason   error
}

func (e *BadBatch) Error() string {
	return fmt.Sprintf("%s, at byte %d: %v", e.File, e.Position, e.Reason)
}

// ReadSegment yields a file's batches, each valid during the call only. It checks their framing and not their CRCs.
func ReadSegment(path string, yield func(position int64, b batch.Batch) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	in := bufio.NewReaderSize(f, int(min(info.Size(), scanChunk))+batch.HeaderSize)
	var buf []byte
	for position := int64(0); position < info.Size(); position += int64(len(buf)) {
		header, err := in.Peek(batch.HeaderSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if _, _, err = batch.Next(header); err != nil && !errors.Is(err, batch.ErrShort) {
			return &BadBatch{path, position, err}
		}
		if len(header) < batch.HeaderSize || int64(batch.Batch(header).Size()) > info.Size()-position {
			return &BadBatch{path, position, batch.ErrShort}
		}
		size := batch.Batch(header).Size()
		buf = slices.Grow(buf[:0], size)[:size]
		if _, err := io.ReadFull(in, buf); err != nil {
			return err
		}
		b, _, err := batch.Next(buf)
		if err != nil {
			return &BadBatch{path, position, err}
		}
		if err := yield(position, b); err != nil {
			return err
		}
	}
	return nil
}
