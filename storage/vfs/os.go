package vfs

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// OS returns the real file system.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Open(path string) (File, error) { return openFile(path, 0) }

func (osFS) Create(path string) (File, error) { return openFile(path, unix.O_CREAT|unix.O_TRUNC) }

func openFile(path string, flags int) (File, error) {
	fd, err := openDescriptor(path, flags|unix.O_RDWR)
	if err != nil {
		return nil, err
	}
	return &osFile{File: os.NewFile(uintptr(fd), path), fd: fd}, nil
}

// openDescriptor avoids os.OpenFile, which spends five more system calls on finding that a regular file cannot be polled. It
// asks that reads leave the access time alone, or a start would have to write back the inode of all that it looks at.
func openDescriptor(path string, flags int) (fd int, err error) {
	open := func(flags int) error {
		return ignoringEINTR(func() (err error) {
			fd, err = unix.Open(path, flags|unix.O_CLOEXEC, 0o640)
			return err
		})
	}
	err = open(flags | keepAccessTime)
	if errors.Is(err, unix.EPERM) {
		err = open(flags) // Only a file's owner may ask for that.
	}
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// ignoringEINTR repeats a system call that a signal interrupted, as package os does for its own.
func ignoringEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// MkdirAll first tries the usual case, for which package os would search the parent directory twice.
func (osFS) MkdirAll(path string) error {
	if unix.Mkdir(path, 0o750) == nil {
		return nil
	}
	return os.MkdirAll(path, 0o750)
}

func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (osFS) RemoveAll(path string) error  { return os.RemoveAll(path) }

func (osFS) ReadDir(path string) ([]Entry, error) {
	fd, err := openDescriptor(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()

	list, err := dir.ReadDir(-1)
	entries := make([]Entry, len(list))
	for i, e := range list {
		entries[i] = Entry{Name: e.Name(), Dir: e.IsDir()}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

func (osFS) Size(path string) (int64, error) {
	var st unix.Stat_t
	if err := ignoringEINTR(func() error { return unix.Stat(path, &st) }); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return st.Size, nil
}

func (osFS) Links(path string) (int, error) {
	var st unix.Stat_t
	if err := ignoringEINTR(func() error { return unix.Stat(path, &st) }); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return int(st.Nlink), nil
}

// syncEach is FS.Sync with one fsync for each path. It has one file open at a time, however many there are.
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

// Lock uses flock on the directory itself. The kernel releases that when the process ends, so a crash leaves no stale lock.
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

// Space counts as free only what a process without privileges may use.
func (osFS) Space(dir string) (total, free int64, err error) {
	var st unix.Statfs_t
	if err := ignoringEINTR(func() error { return unix.Statfs(dir, &st) }); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(st.Blocks * blockSize(&st)), int64(st.Bavail * blockSize(&st)), nil
}

type osFile struct {
	*os.File
	fd int // It is kept for the system calls that package os lacks.
}

// Size seeks, which is cheaper than a stat. No other method uses the position.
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
	return f.fillWithRandomBytes(size)
}

// fillWithRandomBytes does not write zeros, since a file system may store those in no space at all.
func (f *osFile) fillWithRandomBytes(size int64) error {
	_, err := io.CopyN(io.NewOffsetWriter(f, 0), rand.Reader, size)
	return err
}

// sendfileFunc is the system call. Tests replace it, to play a kernel that lacks it.
type sendfileFunc func(socket, file int, off *int64, n int) (sent int, err error)

// SendTo calls sendfile itself, because io.Copy would use the file's position, which concurrent readers share.
func (f *osFile) SendTo(c net.Conn, off, n int64) error { return f.sendWith(unix.Sendfile, c, off, n) }

func (f *osFile) sendWith(sendfile sendfileFunc, c net.Conn, off, n int64) error {
	// A TLS connection has no socket to offer, since its bytes have to be encrypted on the way.
	socket, isSocket := c.(syscall.Conn)
	if !isSocket {
		return copyRange(c, f, off, n)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}

	// When the callback returns false, the runtime waits until the socket has room, and calls it again.
	var sendErr error
	err = raw.Write(func(fd uintptr) (done bool) {
		for n > 0 && sendErr == nil {
			position := off // Linux advances its argument and Darwin does not, so it gets a copy.
			sent, err := sendfile(int(fd), f.fd, &position, int(n))
			if sent > 0 {
				off, n = off+int64(sent), n-int64(sent)
			}

			switch {
			case errors.Is(err, unix.EAGAIN):
				return n == 0
			case errors.Is(err, unix.EINTR):
				continue
			case err != nil:
				sendErr = os.NewSyscallError("sendfile", err)
			case sent == 0:
				sendErr = io.ErrUnexpectedEOF
			}
		}
		return true
	})

	// sendfile(2) says to fall back on read and write after these. ErrUnsupported matches ENOSYS and EOPNOTSUPP.
	unsupported := errors.Is(sendErr, unix.EINVAL) || errors.Is(sendErr, errors.ErrUnsupported)
	if err == nil && unsupported {
		return copyRange(c, f, off, n)
	}
	return errors.Join(err, sendErr)
}
