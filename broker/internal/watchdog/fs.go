package watchdog

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// FS returns the file system, watched.
func (w *Watchdog) FS() vfs.FS { return watchedFS{w.fs, w} }

// blameless are the errors that tell of one name or one call, and nothing of the disk.
var blameless = []error{
	io.EOF, io.ErrUnexpectedEOF, fs.ErrNotExist, fs.ErrExist, fs.ErrClosed, errors.ErrUnsupported,
	syscall.ENAMETOOLONG, syscall.ENOTDIR, syscall.EISDIR, syscall.EINVAL, syscall.EINTR,
}

func sicknessOf(err error) image.Sickness {
	switch {
	case slices.ContainsFunc(blameless, func(target error) bool { return errors.Is(err, target) }):
		return image.Well
	case vfs.IsFull(err):
		return image.DiskFull
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return image.OutOfFiles
	}
	return image.DiskFailing
}

func (w *Watchdog) begin(s *stopwatch) *lap {
	l := s.start()
	if !w.ticking.Load() {
		signal(w.wakeJudge)
	}
	return l
}

// note takes the outcome of an operation, and returns it.
func (w *Watchdog) note(err error, op suspect) error {
	if err == nil {
		return nil
	}
	if s := sicknessOf(err); s != image.Well {
		w.record(s, err, op)
	}
	return err
}

type watchedFS struct {
	vfs.FS
	w *Watchdog
}

func (f watchedFS) Open(path string) (vfs.File, error) {
	defer f.w.begin(&f.w.foreground).stop()
	file, err := f.FS.Open(path)
	if err != nil {
		return nil, f.w.note(err, suspect{kind: vfs.OpOpen, path: path})
	}
	return &watchedFile{file, f.w, path}, nil
}

func (f watchedFS) Create(path string) (vfs.File, error) {
	defer f.w.begin(&f.w.foreground).stop()
	file, err := f.FS.Create(path)
	if err != nil {
		return nil, f.w.note(err, suspect{})
	}
	return &watchedFile{file, f.w, path}, nil
}

func (f watchedFS) MkdirAll(path string) error {
	defer f.w.begin(&f.w.foreground).stop()
	return f.w.note(f.FS.MkdirAll(path), suspect{})
}

func (f watchedFS) Rename(from, to string) error {
	defer f.w.begin(&f.w.syncing).stop()
	return f.w.note(f.FS.Rename(from, to), suspect{})
}

// RemoveAll may fail without making the broker sick, since that keeps no record from being written or read.
func (f watchedFS) RemoveAll(path string) error {
	defer f.w.begin(&f.w.syncing).stop()
	return f.FS.RemoveAll(path)
}

func (f watchedFS) Sync(paths ...string) error {
	defer f.w.begin(&f.w.syncing).stop()
	return f.w.note(f.FS.Sync(paths...), suspect{})
}

func (f watchedFS) Space(dir string) (total, free int64, err error) {
	defer f.w.begin(&f.w.foreground).stop()
	total, free, err = f.FS.Space(dir)
	return total, free, f.w.note(err, suspect{})
}

type watchedFile struct {
	vfs.File
	w    *Watchdog
	path string
}

func (f *watchedFile) ReadAt(p []byte, off int64) (int, error) {
	defer f.w.begin(&f.w.foreground).stop()
	n, err := f.File.ReadAt(p, off)
	return n, f.w.note(err, suspect{vfs.OpRead, f.path, off, int64(len(p))})
}

func (f *watchedFile) WriteAt(p []byte, off int64) (int, error) {
	defer f.w.begin(&f.w.foreground).stop()
	n, err := f.File.WriteAt(p, off)
	return n, f.w.note(err, suspect{vfs.OpWrite, f.path, off, int64(len(p))})
}

func (f *watchedFile) Truncate(size int64) error {
	defer f.w.begin(&f.w.syncing).stop()
	return f.w.note(f.File.Truncate(size), suspect{})
}

// Sync of a segment is what flush.messages makes producers wait for. The store ends the broker if any sync fails.
func (f *watchedFile) Sync() error {
	s := &f.w.syncing
	if strings.HasSuffix(f.path, ".log") {
		s = &f.w.foreground
	}
	defer f.w.begin(s).stop()
	return f.File.Sync()
}

// SendTo waits for the client and fails with it, so it is not timed, and only EIO is the disk's doing.
func (f *watchedFile) SendTo(c net.Conn, off, n int64) error {
	err := f.File.SendTo(c, off, n)
	if errors.Is(err, syscall.EIO) {
		return f.w.note(err, suspect{vfs.OpRead, f.path, off, n})
	}
	return err
}
