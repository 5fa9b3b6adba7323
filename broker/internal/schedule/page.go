package schedule

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const pageEntries = 4096

// page holds up to pageEntries entries. Full-sized pages lie outside Go's heap
// if they can: the collector lets garbage grow to the size of all that is
// live, which would double the cost of a pending record.
type page struct {
	entries []entry
	mapping []byte // nil if entries is on the heap
}

func newPage() page {
	mapping, err := unix.Mmap(-1, 0, pageEntries*int(unsafe.Sizeof(entry{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return page{entries: make([]entry, 0, pageEntries)}
	}
	return page{unsafe.Slice((*entry)(unsafe.Pointer(&mapping[0])), pageEntries)[:0], mapping}
}

// free ends the life of every pointer into p.
func (p page) free() {
	if p.mapping != nil {
		_ = unix.Munmap(p.mapping) // a failure only leaves it mapped
	}
}
