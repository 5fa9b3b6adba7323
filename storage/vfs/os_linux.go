package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// syncfsThreshold is the number of paths above which one flush of the whole
// file system is cheaper than a device flush for each.
const syncfsThreshold = 128

func (osFS) Sync(paths ...string) error {
	if len(paths) <= syncfsThreshold {
		return syncEach(paths)
	}
	for _, path := range paths {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))), f.Close())
	}
	return nil
}

func (f *osFile) Sync() error {
	if err := unix.Fdatasync(f.fd); err != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}

func (f *osFile) DropCache() error {
	return os.NewSyscallError("fadvise", unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED))
}
