package watchdog

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// FS returns the file system, wrapped so that every operation is timed and every failure is recorded.
func (w *Watchdog) FS() vfs.FS { return watchedFS{w.fs, w} }

// notDiskErrors are about one name or one call, and say nothing of the disk.
var notDiskErrors = []error{
	io.EOF, io.ErrUnexpectedEOF, fs.ErrNotExist, fs.ErrExist, fs.ErrClosed, errors.ErrUnsupported,
	syscall.ENAMETOOLONG, syscall.ENOTDIR, syscall.EISDIR, syscall.EINVAL, syscall.EINTR,
}

// sicknessOf says what an error shows of the disk. One that is not known to be harmless counts as a failure.
func sicknessOf(err error) image.Sickness {
	switch {
	case slices.ContainsFunc(notDiskErrors, func(target error) bool { return errors.Is(err, target) }):
		return image.Well
	case vfs.IsFull(err):
		return image.DiskFull
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return image.OutOfFiles
	}
	return image.DiskFailing
}

// startTiming counts an operation in, and wakes the monitor if that sleeps. The caller stops the lap when the operation ends.
func (w *Watchdog) startTiming(s *stopwatch) *lap {
	l := s.start()
	if !w.ticking.Load() {
		wake(w.wakeMonitor)
	}
	return l
}

// noteResult records the error of an operation if it is the disk's fault, and returns it unchanged.
func (w *Watchdog) noteResult(err error, op failedOp) error {
	if err == nil {
		return nil
	}
	if sickness := sicknessOf(err); sickness != image.Well {
		w.recordFault(sickness, err, op)
	}
	return err
}

type watchedFS struct {
	vfs.FS
	w *Watchdog
}

func (f watchedFS) Open(path string) (vfs.File, error) {
	defer f.w.startTiming(&f.w.foreground).stop()
	file, err := f.FS.Open(path)
	if err != nil {
		return nil, f.w.noteResult(err, failedOp{kind: vfs.OpOpen, path: path})
	}
	return &watchedFile{file, f.w, path}, nil
}

func (f watchedFS) Create(path string) (vfs.File, error) {
	defer f.w.startTiming(&f.w.foreground).stop()
	file, err := f.FS.Create(path)
	if err != nil {
		return nil, f.w.noteResult(err, failedOp{})
	}
	return &watchedFile{file, f.w, path}, nil
}

func (f watchedFS) MkdirAll(path string) error {
	defer f.w.startTiming(&f.w.foreground).stop()
	return f.w.noteResult(f.FS.MkdirAll(path), failedOp{})
}

func (f watchedFS) Rename(from, to string) error {
	defer f.w.startTiming(&f.w.background).stop()
	return f.w.noteResult(f.FS.Rename(from, to), failedOp{})
}

// RemoveAll may fail without making the broker sick, since that keeps no record from being written or read.
func (f watchedFS) RemoveAll(path string) error {
	defer f.w.startTiming(&f.w.background).stop()
	return f.FS.RemoveAll(path)
}

func (f watchedFS) Sync(paths ...string) error {
	if len(paths) == 0 {
		return nil // Timing this would wake an idle broker, and count as a quick fsync.
	}
	defer f.w.startTiming(&f.w.background).stop()
	defer f.w.syncTimes.countSince(time.Now())
	return f.w.noteResult(f.FS.Sync(paths...), failedOp{})
}

func (f watchedFS) Space(dir string) (total, free int64, err error) {
	defer f.w.startTiming(&f.w.foreground).stop()
	total, free, err = f.FS.Space(dir)
	return total, free, f.w.noteResult(err, failedOp{})
}

type watchedFile struct {
	vfs.File
	w    *Watchdog
	path string
}

func (f *watchedFile) ReadAt(p []byte, off int64) (int, error) {
	defer f.w.startTiming(&f.w.foreground).stop()
	n, err := f.File.ReadAt(p, off)
	return n, f.w.noteResult(err, failedOp{vfs.OpRead, f.path, off, int64(len(p))})
}

func (f *watchedFile) WriteAt(p []byte, off int64) (int, error) {
	defer f.w.startTiming(&f.w.foreground).stop()
	n, err := f.File.WriteAt(p, off)
	return n, f.w.noteResult(err, failedOp{vfs.OpWrite, f.path, off, int64(len(p))})
}

func (f *watchedFile) Truncate(size int64) error {
	defer f.w.startTiming(&f.w.background).stop()
	return f.w.noteResult(f.File.Truncate(size), failedOp{})
}

// Sync of a segment has the shorter limit, because flush.messages makes producers wait for it. Its error is not recorded,
// because the store ends the broker if any sync fails.
func (f *watchedFile) Sync() error {
	timer := &f.w.background
	if strings.HasSuffix(f.path, ".log") {
		timer = &f.w.foreground
	}
	defer f.w.startTiming(timer).stop()
	defer f.w.syncTimes.countSince(time.Now())
	return f.File.Sync()
}

// SendTo waits for the client and fails with it, so it is not timed, and only EIO is the disk's doing.
func (f *watchedFile) SendTo(c net.Conn, off, n int64) error {
	err := f.File.SendTo(c, off, n)
	if errors.Is(err, syscall.EIO) {
		return f.w.noteResult(err, failedOp{vfs.OpRead, f.path, off, n})
	}
	return err
}
