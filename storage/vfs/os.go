package vfs

import (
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
	for {
		fd, err := unix.Open(path, flags|unix.O_RDWR|unix.O_CLOEXEC, 0o640)
		if err == nil {
			return &osFile{File: os.NewFile(uintptr(fd), path), fd: fd}, nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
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
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(st.Blocks * uint64(st.Bsize)), int64(st.Bavail * uint64(st.Bsize)), nil
}

type osFile struct {
	*os.File
	fd int
}

func (f *osFile) Size() (int64, error) { return f.Seek(0, io.SeekEnd) }

// SendTo calls sendfile itself, because io.Copy would use the shared position.
func (f *osFile) SendTo(c net.Conn, off, n int64) error {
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
			sent, err := unix.Sendfile(int(fd), f.fd, &at, int(n))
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
	return errors.Join(err, failed)
}
