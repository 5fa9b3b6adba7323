package schedule

import "golang.org/x/sys/unix"

// hugePageBytes is the size of a transparent huge page on the usual processors.
const hugePageBytes = 2 << 20

// mapMemory spares the caller a fault for each 4 KiB, which would hold up deliveries whenever a large table grows.
func mapMemory(size int) ([]byte, error) {
	const protection, private = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_ANON | unix.MAP_PRIVATE
	if size < hugePageBytes {
		return unix.Mmap(-1, 0, size, protection, private|unix.MAP_POPULATE)
	}
	mapping, err := unix.Mmap(-1, 0, size, protection, private)
	if err == nil {
		// Both are only advice, and a kernel that lacks them gives ordinary pages as they are touched.
		_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
		_ = unix.Madvise(mapping, unix.MADV_POPULATE_WRITE)
	}
	return mapping, err
}
