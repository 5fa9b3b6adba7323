package vfs

import "golang.org/x/sys/unix"

// keepAccessTime is no flag, since Darwin has none for it.
const keepAccessTime = 0

func (osFS) Sync(paths ...string) error { return syncEach(paths) }

// DropCache does nothing: Darwin has no call that evicts one file's pages.
func (f *osFile) DropCache() error { return nil }

func (f *osFile) preallocate(size int64) error {
	length, err := f.Size()
	if err != nil || length >= size {
		return err
	}
	request := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: size - length}
	if err := unix.FcntlFstore(uintptr(f.fd), unix.F_PREALLOCATE, &request); err != nil {
		return err
	}
	return f.Truncate(size)
}

// blockSize is the unit of the counts in st.
func blockSize(st *unix.Statfs_t) uint64 { return uint64(st.Bsize) }
