package segment

import (
	"sync"

	"github.com/klamm-mq/klamm/storage/filecache"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// A reader reads ahead as far as its buffer goes, so one that needs only a few headers takes a small buffer.
const (
	smallBufferBytes = 8 << 10
	largeBufferBytes = 128 << 10
)

// Disk is what all segments of a store share: the file system, the open files and the read buffers. It is safe for
// concurrent use.
type Disk struct {
	fs    vfs.FS
	files *filecache.Cache

	smallBuffers, largeBuffers sync.Pool // They hold *[]byte.
}

// NewDisk returns a Disk whose segments open their files through the given cache.
func NewDisk(fs vfs.FS, files *filecache.Cache) *Disk {
	d := &Disk{fs: fs, files: files}
	d.smallBuffers.New = func() any { return new(make([]byte, smallBufferBytes)) }
	d.largeBuffers.New = func() any { return new(make([]byte, largeBufferBytes)) }
	return d
}

// NewSegment returns an empty segment that begins at base, for a log file that exists already.
func (d *Disk) NewSegment(base int64, file *filecache.File) *Segment {
	return &Segment{description: description{
		disk: d, file: file, base: base, end: base, maxTimestamp: NoTimestamp, firstTimestamp: NoTimestamp,
	}}
}

// RemoveFiles removes the files of segments that have left their log. Some may be gone already.
func (d *Disk) RemoveFiles(segments []*Segment) error {
	for _, s := range segments {
		for _, suffix := range Suffixes() {
			if err := d.fs.RemoveAll(s.Path(suffix)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Retire closes the files of segments that have left their log. A read that has pinned one may finish, and any other gets
// filecache.ErrRetired. The log's mutex must not be held, since closing a file is I/O.
func Retire(segments ...*Segment) {
	for _, s := range segments {
		s.file.Retire()
		s.index.file.Retire()
		s.aborts.file.Retire()
	}
}
