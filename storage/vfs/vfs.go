package vfs

import (
	"errors"
	"io"
	"net"
	"path/filepath"
	"syscall"
)

// ErrLocked means that another holder has the lock.
var ErrLocked = errors.New("locked by another process")

// FS is a file system. A missing path gives an error that matches fs.ErrNotExist.
type FS interface {
	// Open opens an existing file for reading and writing.
	Open(path string) (File, error)
	// Create opens a file for reading and writing, emptying it if it exists.
	Create(path string) (File, error)
	// MkdirAll makes a directory and its parents, unless they exist.
	MkdirAll(path string) error
	// ReadDir lists a directory, sorted by name.
	ReadDir(path string) ([]Entry, error)
	// Size returns the length of a file.
	Size(path string) (int64, error)
	// Links returns how many names a file has.
	Links(path string) (int, error)
	// Rename gives a file or directory a new name in the same directory. It replaces a file of that name atomically.
	Rename(from, to string) error
	// RemoveAll removes a file or a tree. A missing path is not an error.
	RemoveAll(path string) error
	// Sync makes files and directories of one file system durable, in no
	// particular order. Paths that no longer exist are passed over.
	Sync(paths ...string) error
	// Lock takes an exclusive lock on a directory, or fails with ErrLocked.
	Lock(dir string) (io.Closer, error)
	// Space returns the size of the file system that holds dir, and the bytes free.
	Space(dir string) (total, free int64, err error)
}

// Entry is one name in a directory.
type Entry struct {
	Name string
	Dir  bool
}

// File is an open file. It has no position, so goroutines can share it, and it
// stays usable after its name is removed or replaced.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Allocate gives a file at least size bytes, all of which take real space. Its content is then undefined.
	Allocate(size int64) error
	Sync() error
	// DropCache forgets cached pages, so that reads show what the disk holds.
	DropCache() error
	// SendTo writes exactly n bytes from off to c, or fails.
	SendTo(c net.Conn, off, n int64) error
}

// IsFull reports whether err means that the disk or the quota is used up.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// ReadFile returns a file's whole content.
func ReadFile(fsys FS, path string) ([]byte, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()

	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	if _, err := f.ReadAt(data, 0); err != nil {
		return nil, err
	}
	return data, nil
}

// WriteFile creates or overwrites a file, and does not sync it.
func WriteFile(fsys FS, path string, data []byte) error {
	f, err := fsys.Create(path)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	return errors.Join(err, f.Close())
}

// TempSuffix ends the name of a file that ReplaceFile has not finished.
const TempSuffix = ".tmp"

// ReplaceFile replaces a file durably: a crash leaves the old content or the new.
func ReplaceFile(fsys FS, path string, data []byte) error {
	temp := path + TempSuffix
	err := WriteFile(fsys, temp, data)
	if err == nil {
		err = fsys.Sync(temp)
	}
	if err == nil {
		err = fsys.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, fsys.RemoveAll(temp))
	}

	// The rename is a change to the directory, and is not durable until that is synced.
	return fsys.Sync(filepath.Dir(path))
}

// copyRange is File.SendTo without sendfile.
func copyRange(w io.Writer, f io.ReaderAt, off, n int64) error {
	_, err := io.CopyN(w, io.NewSectionReader(f, off, n), n)
	return err
}
