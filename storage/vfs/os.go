package vfs

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// OS returns the real file system.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Open(path string) (File, error) { return openFile(path, 0) }

func (osFS) Create(path string) (File, error) { return openFile(path, unix.O_CREAT|unix.O_TRUNC) }

// openFile avoids os.OpenFile, which spends five more system calls on finding
// that a regular file cannot be polled.
func openFile(path string, flags int) (File, error) {
	var fd int
	err := ignoringEINTR(func() (err error) {
		fd, err = unix.Open(path, flags|unix.O_RDWR|unix.O_CLOEXEC, 0o640)
		return err
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &osFile{File: os.NewFile(uintptr(fd), path), fd: fd}, nil
}

// ignoringEINTR repeats a system call that a signal interrupted, as package os does for its own.
func ignoringEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (osFS) MkdirAll(path string) error   { return os.MkdirAll(path, 0o750) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (osFS) RemoveAll(path string) error  { return os.RemoveAll(path) }

func (osFS) ReadDir(path string) ([]Entry, error) {
	list, err := os.ReadDir(path)
	entries := make([]Entry, len(list))
	for i, e := range list {
		entries[i] = Entry{Name: e.Name(), Dir: e.IsDir()}
	}
	return entries, err
}

func (osFS) Size(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func syncEach(paths []string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (osFS) Lock(dir string) (io.Closer, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return f, nil
}

func (osFS) Space(dir string) (total, free int64, err error) {
	var st unix.Statfs_t
	if err := ignoringEINTR(func() error { return unix.Statfs(dir, &st) }); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(st.Blocks * blockSize(&st)), int64(st.Bavail * blockSize(&st)), nil
}

type osFile struct {
	*os.File
	fd int
}

func (f *osFile) Size() (int64, error) { return f.Seek(0, io.SeekEnd) }

func (f *osFile) Allocate(size int64) error {
	err := ignoringEINTR(func() error { return f.preallocate(size) })
	if IsFull(err) {
		return &fs.PathError{Op: "allocate", Path: f.Name(), Err: err}
	}
	// Some file systems have no such call, and ZFS answers it without taking any space.
	const statBlock = 512
	var st unix.Stat_t
	if unix.Fstat(f.fd, &st) == nil && st.Size >= size && st.Blocks*statBlock >= size {
		return nil
	}
	return f.fill(size)
}

// fill writes random bytes, since a file system may store zeros in no space at all.
func (f *osFile) fill(size int64) error {
	_, err := io.CopyN(io.NewOffsetWriter(f, 0), rand.Reader, size)
	return err
}

// SendTo calls sendfile itself, because io.Copy would use the shared position.
func (f *osFile) SendTo(c net.Conn, off, n int64) error { return f.sendWith(unix.Sendfile, c, off, n) }

func (f *osFile) sendWith(sendfile func(to, from int, off *int64, n int) (int, error), c net.Conn, off, n int64) error {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return copyRange(c, f, off, n)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	err = raw.Write(func(fd uintptr) bool {
		for n > 0 && failed == nil {
			at := off // Linux advances it and Darwin does not
			sent, err := sendfile(int(fd), f.fd, &at, int(n))
			if sent > 0 {
				off, n = off+int64(sent), n-int64(sent)
			}
			switch {
			case errors.Is(err, unix.EAGAIN):
				return n == 0
			case errors.Is(err, unix.EINTR):
			case err != nil:
				failed = os.NewSyscallError("sendfile", err)
			case sent == 0:
				failed = io.ErrUnexpectedEOF
			}
		}
		return true
	})
	// These mean that the file system or the kernel has no sendfile. The last also matches ENOSYS and EOPNOTSUPP.
	if err == nil && (errors.Is(failed, unix.EINVAL) || errors.Is(failed, errors.ErrUnsupported)) {
		return copyRange(c, f, off, n)
	}
	return errors.Join(err, failed)
}
