package schedule

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	pageEntries = 4096
	pageBytes   = pageEntries * int(unsafe.Sizeof(entry{}))
)

// page holds up to pageEntries entries. Full-sized pages lie outside Go's heap if they can. The collector lets garbage grow to the
// size of all that is live, which would double the cost of a pending record. This is safe because an entry holds no pointer.
type page struct {
	entries []entry
	mapping []byte // It is the memory under entries, or nil if that is on the heap.
}

// newPage returns an empty, full-sized page. It falls back on the heap if the kernel refuses another mapping.
func newPage() page {
	mapping, err := unix.Mmap(-1, 0, pageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return page{entries: make([]entry, 0, pageEntries)}
	}
	entries := unsafe.Slice((*entry)(unsafe.Pointer(&mapping[0])), pageEntries)
	return page{entries: entries[:0], mapping: mapping}
}

// free ends the life of every pointer into p.
func (p page) free() {
	if p.mapping != nil {
		_ = unix.Munmap(p.mapping) // A failure only leaves it mapped.
	}
}
