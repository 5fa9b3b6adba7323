package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// keepAccessTime is the flag of open that keeps reads from changing the inode.
const keepAccessTime = unix.O_NOATIME

// syncfsThreshold is the number of paths above which one flush of the whole
// file system is cheaper than a device flush for each.
const syncfsThreshold = 128

// syncfsIsReliable asks the kernel for its version once.
var syncfsIsReliable = sync.OnceValue(func() bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && syncfsReportsErrors(unix.ByteSliceToString(name.Release[:]))
})

// syncfsReportsErrors reports whether a kernel is Linux 5.8 or later. Before that, syncfs succeeds after a failed write.
func syncfsReportsErrors(release string) bool {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return false
	}
	return major > 5 || major == 5 && minor >= 8
}

func (osFS) Sync(paths ...string) error {
	if len(paths) <= syncfsThreshold || !syncfsIsReliable() {
		return syncEach(paths)
	}

	// All paths are on one file system, so the first that exists stands for them all.
	for _, path := range paths {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		err = ignoringEINTR(func() error { return unix.Syncfs(int(f.Fd())) })
		return errors.Join(os.NewSyscallError("syncfs", err), f.Close())
	}
	return nil
}

// Sync uses fdatasync, which covers the bytes and the length, and saves writing the time of the change.
func (f *osFile) Sync() error {
	if err := ignoringEINTR(func() error { return unix.Fdatasync(f.fd) }); err != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}

func (f *osFile) DropCache() error {
	return os.NewSyscallError("fadvise", unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED))
}

func (f *osFile) preallocate(size int64) error { return unix.Fallocate(f.fd, 0, 0, size) }

// blockSize is the unit of the counts in st. Bsize is only the best size for a transfer, which on virtiofs is far larger.
func blockSize(st *unix.Statfs_t) uint64 {
	if st.Frsize > 0 {
		return uint64(st.Frsize)
	}
	return uint64(st.Bsize)
}
